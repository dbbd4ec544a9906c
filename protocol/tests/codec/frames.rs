//! Headers, gaps, and what a version cannot carry.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages as oracle;
use kafka_protocol::protocol::Decodable;
use protocol::messages::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use protocol::messages::fetch::{
    FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use protocol::{
    ApiKey, DecodeError, ErrorCode, Offset, Output, Records, Request, RequestHeader,
    decode_request, decode_response, encode_request, encode_response,
};

fn request_frame(version: i16, request: &impl Request) -> Bytes {
    let mut output = Output::default();
    encode_request(&mut output, version, 1, "me", request);
    output.bytes.freeze().slice(4..)
}

fn header<R: Request>(api_version: i16) -> RequestHeader {
    RequestHeader { api_key: R::KEY, api_version, correlation_id: 1 }
}

fn fetch_response(records: impl IntoIterator<Item = Records>) -> FetchResponse {
    let partition = |records| PartitionData {
        high_watermark: Offset(9),
        records: Some(records),
        ..Default::default()
    };
    let partitions = records.into_iter().map(partition).collect();
    let topic = FetchableTopicResponse { partitions, ..Default::default() };
    FetchResponse { responses: vec![topic], ..Default::default() }
}

fn metadata_request(name: Option<&str>) -> MetadataRequest {
    let topic = MetadataRequestTopic { name: name.map(Into::into), ..Default::default() };
    MetadataRequest { topics: Some(vec![topic]), ..Default::default() }
}

#[test]
fn filling_the_gaps_gives_the_bytes_of_whole_responses() {
    let contents = [vec![1; 3], vec![], vec![2; 70_000]].map(Bytes::from);
    let (mut whole, mut gapped) = (Output::default(), Output::default());
    for header in FetchRequest::VERSIONS.map(header::<FetchRequest>) {
        let gaps = contents.iter().map(|bytes| Records::Gap(bytes.len()));
        encode_response::<FetchRequest>(&mut gapped, header, &fetch_response(gaps));
        let bytes = contents.clone().map(Records::Bytes);
        encode_response::<FetchRequest>(&mut whole, header, &fetch_response(bytes));
    }

    let (mut sent, mut position) = (BytesMut::new(), 0);
    for (&gap, content) in gapped.gaps.iter().zip(contents.iter().cycle()) {
        sent.extend_from_slice(&gapped.bytes[position..gap]);
        sent.extend_from_slice(content);
        position = gap;
    }
    sent.extend_from_slice(&gapped.bytes[position..]);
    assert!(sent == whole.bytes);
    assert!(whole.gaps.is_empty());
}

#[test]
fn the_oracle_finds_values_and_defaults_under_the_same_names() {
    let mut output = Output::default();
    let response = fetch_response([Records::Bytes("batch".into())]);
    encode_response::<FetchRequest>(&mut output, header::<FetchRequest>(12), &response);
    let response = oracle::FetchResponse::decode(&mut &output.bytes[9..], 12).unwrap();
    let expected = oracle::fetch_response::PartitionData::default()
        .with_high_watermark(9)
        .with_records(Some("batch".into()));
    assert_eq!(response.responses[0].partitions, [expected]);
}

#[test]
fn decoding_a_produce_allocates_only_its_arrays() {
    let records = Some(Records::Bytes("batch".into()));
    let partition_data = vec![PartitionProduceData { records, ..Default::default() }];
    let topic = TopicProduceData { name: "orders".into(), partition_data, ..Default::default() };
    let frame = request_frame(9, &ProduceRequest { topic_data: vec![topic], ..Default::default() });

    let allocations = allocation_counter::measure(|| {
        let request = decode_request::<ProduceRequest>(&frame).unwrap();
        let Some(Records::Bytes(batch)) = &request.topic_data[0].partition_data[0].records else {
            panic!("no records in {request:?}");
        };
        assert!(frame.as_ptr_range().contains(&batch.as_ptr()));
    });
    assert_eq!(allocations.count_total, 2);
}

#[test]
fn a_null_client_id_header_tags_and_trailing_bytes_are_skipped() {
    let request = metadata_request(Some("t"));
    let frame = request_frame(12, &request);
    let (start, body) = (&frame[..8], &frame[13..]);
    let frame = [start, &[0xff, 0xff], &[1, 9, 2, 0xaa, 0xbb], body, b"trailing"].concat();
    assert_eq!(RequestHeader::peek(&frame), Ok(header::<MetadataRequest>(12)));
    assert_eq!(decode_request(&frame.into()), Ok(request));
}

#[test]
fn a_request_of_another_api_or_version_is_refused() {
    for version in [-1, 2, 14] {
        assert_eq!(
            decode_request::<ProduceRequest>(&request_frame(version, &ProduceRequest::default())),
            Err(DecodeError::UnsupportedVersion { api_key: ApiKey::PRODUCE, version })
        );
    }
    assert_eq!(
        decode_request::<FetchRequest>(&request_frame(9, &ProduceRequest::default())),
        Err(DecodeError::WrongApi { expected: ApiKey::FETCH, found: ApiKey::PRODUCE })
    );
}

#[test]
fn api_versions_at_an_unknown_version_is_answered_in_version_0() {
    let response = ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys: vec![ApiVersion { api_key: ApiKey(18), min_version: 0, max_version: 5 }],
        ..Default::default()
    };
    let mut output = Output::default();
    encode_response::<ApiVersionsRequest>(&mut output, header::<ApiVersionsRequest>(99), &response);
    let frame = output.bytes.freeze().slice(4..);
    assert_eq!(*frame, [0, 0, 0, 1, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 5]);
    assert_eq!(decode_response::<ApiVersionsRequest>(&frame, 4), Ok((1, response)));
}

#[test]
fn none_is_written_as_empty_where_null_is_not_allowed() {
    let sent = |version| decode_request(&request_frame(version, &metadata_request(None)));
    assert_eq!(sent(9), Ok(metadata_request(Some(""))));
    assert_eq!(sent(10), Ok(metadata_request(None)));
}

#[test]
fn a_long_string_is_cut_between_characters() {
    let request = metadata_request(Some(&"é".repeat(20_000)));
    let cut = metadata_request(Some(&"é".repeat(16_383)));
    for version in [8, 9] {
        assert!(decode_request(&request_frame(version, &request)) == Ok(cut.clone()));
    }
}
