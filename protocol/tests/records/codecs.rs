//! The framings of compressed records that are taken, and those that are not.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;

const UNDECODABLE: ErrorCode = ErrorCode::UNKNOWN_SERVER_ERROR;
const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
const COUNT: usize = 100;
const VALUE: [u8; 1000] = [7; 1000];

fn records(compression: Compression) -> Bytes {
    batch_of(compression, COUNT, &VALUE).records
}

#[track_caller]
fn check(compression: Compression, parts: &[&[u8]], expected: ErrorCode) {
    let batch = holding(compression, COUNT as i32, &parts.concat());
    assert_eq!(answer(&batch, &Rules::default()), expected, "{compression:?}");
}

fn lz4(frame: FrameInfo) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(&records(Compression::None)).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn garbage_and_streams_cut_short_are_undecodable() {
    for codec in CODECS {
        let whole = records(codec);
        check(codec, &[b"garbage garbage garbage"], UNDECODABLE);
        check(codec, &[&whole[..whole.len() - 3]], UNDECODABLE);
        check(codec, &[&whole], ErrorCode::NONE);
    }
}

#[test]
fn junk_may_follow_gzip_and_lz4_but_not_zstd() {
    check(Compression::Gzip, &[&records(Compression::Gzip), b"junk"], ErrorCode::NONE);
    check(Compression::Lz4, &[&records(Compression::Lz4), b"junk"], ErrorCode::NONE);
    check(Compression::Zstd, &[&records(Compression::Zstd), b"junk"], UNDECODABLE);
}

#[test]
fn gzip_members_and_zstd_frames_can_be_joined() {
    let plain = records(Compression::None);
    let gzip = |bytes| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |bytes| zstd::encode_all(bytes, 1).unwrap();
    let (front, back) = plain.split_at(50_001);
    check(Compression::Gzip, &[&gzip(front), &gzip(back)], ErrorCode::NONE);
    check(Compression::Zstd, &[&zstd(front), &zstd(back)], ErrorCode::NONE);
}

#[test]
fn snappy_comes_raw_or_in_xerial_blocks() {
    let block = snap::raw::Encoder::new().compress_vec(&records(Compression::None)).unwrap();
    let header = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
    let length = (block.len() as u32).to_be_bytes();
    check(Compression::Snappy, &[&block], ErrorCode::NONE);
    check(Compression::Snappy, &[header, &length, &block], ErrorCode::NONE);
    assert!(records(Compression::Snappy).starts_with(header));
}

#[test]
fn lz4_may_use_every_option_that_java_reads() {
    let frame = FrameInfo::new()
        .block_size(BlockSize::Max4MB)
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(records(Compression::None).len() as u64));
    check(Compression::Lz4, &[&lz4(frame)], ErrorCode::NONE);
}

#[test]
fn lz4_needs_independent_blocks_an_end_mark_and_true_checksums() {
    check(Compression::Lz4, &[&lz4(FrameInfo::new().block_mode(BlockMode::Linked))], UNDECODABLE);
    let frame = lz4(FrameInfo::new().block_checksums(true));
    let end_mark = frame.len() - 4;
    check(Compression::Lz4, &[&frame[..end_mark]], UNDECODABLE);
    for checksum in [6, end_mark - 1] {
        let mut frame = frame.clone();
        frame[checksum] ^= 1;
        check(Compression::Lz4, &[&frame], UNDECODABLE);
    }
}
