//! What an admission may cost in memory and in steps, decompression bombs included.

use std::io::Write;

use allocation_counter::measure;

use super::*;

const MIB: usize = 1 << 20;
/// The start of a record whose value is 1 GiB long.
const HUGE_RECORD: &[u8] = b"\x94\x80\x80\x80\x08\0\0\0\x01\x80\x80\x80\x80\x08";

/// A batch whose one record goes on for `mib` MiB of zeros.
fn bomb(compression: Compression, mib: usize) -> Batch {
    let encode = |bytes: &[u8]| match compression {
        Compression::None => bytes.to_vec(),
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        Compression::Snappy => {
            let block = snap::raw::Encoder::new().compress_vec(bytes).unwrap();
            [&(block.len() as u32).to_be_bytes()[..], &block].concat()
        }
        Compression::Lz4 => {
            let block = lz4_flex::block::compress(bytes);
            [&(block.len() as u32).to_le_bytes()[..], &block].concat()
        }
        Compression::Zstd => zstd::encode_all(bytes, 1).unwrap(),
    };
    let header: &[u8] = match compression {
        Compression::Snappy => b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01",
        Compression::Lz4 => b"\x04\x22\x4d\x18\x60\x70\x73",
        _ => b"",
    };
    let zeros = encode(&vec![0; MIB]).repeat(mib);
    holding(compression, 1, &[header, &encode(HUGE_RECORD), &zeros].concat())
}

/// The rejection, the steps taken, and the most bytes held at once on Rust's heap.
fn defuse(bomb: &Batch, rules: Rules) -> (Rejection, usize, usize) {
    let (bytes, rules) = (bomb.to_bytes(), Rules { max_message_bytes: 16 * MIB, ..rules });
    let mut outcome = None;
    let heap = measure(|| outcome = Some(admit_counting(bytes, &rules)));
    let (result, steps) = outcome.unwrap();
    (result.unwrap_err(), steps, heap.bytes_max as usize)
}

fn check_bomb(compression: Compression) {
    let bomb = bomb(compression, 300);
    let (rejection, steps, heap_bytes) = defuse(&bomb, Rules::default());
    assert_eq!(rejection.code, ErrorCode::INVALID_RECORD);
    assert!(rejection.to_string().contains("256 MiB"), "{rejection}");
    assert!((4000..10_000).contains(&steps), "{steps} steps");
    assert!(heap_bytes < 2 * MIB, "{heap_bytes} bytes");

    let (rejection, steps, _) =
        defuse(&bomb, Rules { max_decompressed_bytes: MIB, ..Rules::default() });
    assert_eq!(rejection.code, ErrorCode::INVALID_RECORD);
    assert!(steps < 40, "{steps} steps");
}

#[test]
fn a_gzip_bomb_stops_at_the_ceiling() {
    check_bomb(Compression::Gzip);
}

#[test]
fn a_snappy_bomb_stops_at_the_ceiling() {
    check_bomb(Compression::Snappy);
}

#[test]
fn an_lz4_bomb_stops_at_the_ceiling() {
    check_bomb(Compression::Lz4);
}

#[test]
fn a_zstd_bomb_stops_at_the_ceiling() {
    check_bomb(Compression::Zstd);
}

#[test]
fn recompressing_a_bomb_stops_at_the_size_limit() {
    let rules = Rules { compression: Some(Compression::None), ..Rules::default() };
    let (rejection, steps, _) = defuse(&bomb(Compression::Zstd, 300), rules);
    assert_eq!(rejection.code, ErrorCode::MESSAGE_TOO_LARGE);
    assert!(steps < 300, "{steps} steps");
}

#[test]
fn a_snappy_block_gets_no_memory_for_what_it_only_claims() {
    for (claim, code) in [
        (&b"\xff\xff\xff\xff\x0f"[..], ErrorCode::INVALID_RECORD),
        (b"\x80\x80\x80\x10", ErrorCode::UNKNOWN_SERVER_ERROR),
    ] {
        let (rejection, _, heap_bytes) =
            defuse(&holding(Compression::Snappy, 1, claim), Rules::default());
        assert_eq!(rejection.code, code);
        assert!(heap_bytes < 10_000, "{heap_bytes} bytes");
    }
}

#[test]
fn a_huge_zstd_window_may_be_asked_for_but_not_filled() {
    let with_huge_window = |mib: usize| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(27).unwrap();
        encoder.write_all(&batch_of(Compression::None, mib, &vec![0; MIB]).records).unwrap();
        holding(Compression::Zstd, mib as i32, &encoder.finish().unwrap())
    };
    assert_eq!(answer(&with_huge_window(2), &Rules::default()), ErrorCode::NONE);
    let rejection = admit(&with_huge_window(17), &Rules::default()).unwrap_err();
    assert_eq!(rejection.code, ErrorCode::INVALID_RECORD);
    assert!(rejection.to_string().contains("zstd window"), "{rejection}");
}

#[test]
fn an_ordinary_batch_takes_no_step_and_no_allocation() {
    let batch = batch_of(Compression::None, 128, &[1; 1024]);
    // The first CRC of a process looks at the processor.
    admit(&batch, &Rules::default()).unwrap();
    let (bytes, mut outcome) = (batch.to_bytes(), None);
    let heap = measure(|| outcome = Some(admit_counting(bytes, &Rules::default())));
    assert_eq!(outcome, Some((Ok(batch), 0)));
    assert_eq!(heap.count_total, 0);
}

#[test]
fn a_large_batch_takes_steps_and_is_not_copied() {
    let sent = batch_of(Compression::None, 1000, &[1; 1000]).to_bytes();
    let (stored, steps) = admit_counting(sent.clone(), &Rules::default());
    assert!(steps >= 8, "{steps} steps");
    assert_eq!(stored.unwrap().records.as_ptr(), sent[BatchHeader::BYTES..].as_ptr());
}
