//! Record batches and their codecs. A batch is refused, or else every reader makes the same of it.

use std::hash::DefaultHasher;

use bytes::Bytes;
use protocol::Offset;
use protocol::records::*;

use super::node::NOW_MS;

pub(super) fn run(input: &[u8]) {
    let Some((&choice, batch)) = input.split_first() else { return };
    let mut bytes = batch.to_vec();
    let length = bytes.len().saturating_sub(12) as i32;
    if let Some(field) = bytes.get_mut(8..12).filter(|_| choice < 128) {
        field.copy_from_slice(&length.to_be_bytes());
    }
    mend(&mut bytes);
    let rules = Rules {
        compression: Compression::ALL.get(usize::from(choice & 7)).copied(),
        compacted: choice & 8 > 0,
        timestamp_type: [TimestampType::CreateTime, TimestampType::LogAppendTime]
            [usize::from(choice >> 4 & 1)],
        max_decompressed_bytes: 1 << 20,
        ..Rules::default()
    };
    let bytes = Bytes::from(bytes);
    match admit(bytes.clone(), &rules) {
        Ok(batch) => check_admitted(&batch, &rules),
        // A follower or an import takes it on trust.
        Err(_) => Batch::parse(bytes).iter().for_each(|batch| _ = (batch.marker(), keys(batch))),
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let seed = |compression, choice| {
        let mut builder = BatchBuilder::new(compression);
        builder.push(NOW_MS, Some(b"key"), Some(&[7; 90]));
        builder.push(NOW_MS + 5, Some(b""), None);
        [&[choice], &builder.finish().to_bytes()[..]].concat()
    };
    Compression::ALL.into_iter().flat_map(|it| [seed(it, 7), seed(it, 0), seed(it, 19)]).collect()
}

/// Gives each batch in a row its right CRC.
pub(super) fn mend(mut rest: &mut [u8]) {
    while let Some(header) = BatchHeader::parse(rest)
        && let Some(batch) = rest.split_off_mut(..header.size_bytes())
    {
        let crc = crc32c(&batch[21..]);
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
    }
}

fn admit(bytes: Bytes, rules: &Rules) -> Result<Batch, Rejection> {
    let mut progress = Admission::begin(bytes, rules, 13, NOW_MS)?;
    loop {
        match progress {
            Progress::Done(batch) => return Ok(batch),
            Progress::More(admission) => progress = admission.step()?,
        }
    }
}

fn check_admitted(batch: &Batch, rules: &Rules) {
    assert!(batch.crc_is_valid());
    let records = batch.to_records().expect("what was admitted can be read");
    assert_eq!(records.len(), batch.header.record_count as usize);
    let times = Vec::from_iter(records.iter().map(|record| record.timestamp_ms));
    assert_eq!(keys(batch).as_ref(), Ok(&times));

    let mut search = TimestampSearch::new(batch.clone(), NOW_MS, Offset(i64::MIN));
    while search.step().expect("and searched") == Search::More {}

    let mut selection = Selection::default();
    (0..).zip(times).for_each(|(place, time)| selection.push(time, place % 2 == 0));
    let mut sieve = Sieve::new(batch, selection, Some(NOW_MS), rules).expect("and compacted");
    let mut kept = Vec::new();
    let header = loop {
        let sifted = sieve.step().expect("to its end");
        kept.extend(sifted.records);
        if let Some(header) = sifted.header {
            break header;
        }
    };
    let kept = Batch { header, records: kept.into() }.to_records();
    assert_eq!(kept, Ok(records.into_iter().step_by(2).collect()));
}

/// The records' timestamps, as the cleaner reads them. It gives up on a batch that swells.
fn keys(batch: &Batch) -> Result<Vec<i64>, Rejection> {
    let (mut walk, mut times) = (KeyWalk::new(batch, DefaultHasher::new())?, Vec::new());
    for _ in 0..1000 {
        if !walk.step(|keyed| times.push(keyed.timestamp_ms))? {
            break;
        }
    }
    Ok(times)
}
