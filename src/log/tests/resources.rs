//! What logs cost in reads, descriptors and memory.

use std::sync::Arc;

use super::*;

#[test]
fn recovery_reads_only_what_the_checkpoint_does_not_cover() {
    let mut rig = Rig::with_log(95);
    let checkpoint_bytes = rig.machine.read_file(format!("{DIRECTORY}/checkpoint")).unwrap().len();
    for unvouched in [0, 12] {
        rig.fill(&rig.open(), unvouched);
        rig.restart(Crash::Kill);
        let (bytes_read, mutations) = (rig.machine.bytes_read(), rig.machine.mutations());
        assert_eq!(rig.open().end_offset(), Offset(95 + unvouched as i64));
        let expected = checkpoint_bytes + unvouched * BATCH_BYTES;
        assert_eq!(rig.machine.bytes_read() - bytes_read, expected as u64);
        assert_eq!(rig.machine.mutations(), mutations);
    }
}

#[test]
fn descriptors_are_bounded_and_an_idle_log_holds_none() {
    let rig = Rig::new(0);
    let logs = Vec::from_iter((0..12).map(|index| rig.create_at(&format!("/data/topic-{index}"))));
    for log in &logs {
        rig.fill(log, 25);
        rig.checkpoint(log);
        rig.assert_holds(log, 0..25);
        assert!((1..=OPEN_FILES_MAX).contains(&rig.machine.open_files()));
    }
    for _ in 0..2 {
        rig.fill(&logs[0], 1);
        rig.storage.sweep();
    }
    assert_eq!(rig.machine.open_files(), 1);
    rig.storage.sweep();
    assert_eq!(rig.machine.open_files(), 0);
    rig.assert_holds(&logs[0], 0..27);
}

const BUFFER_BYTES: usize = 32 * 1024;

/// Appends a batch that is a slice of a receive buffer, which keeps a clone of `buffers`.
fn append_borrowed(rig: &Rig, log: &Log<SimHost>, buffers: &Arc<()>) {
    struct Buffer((Bytes, Arc<()>));
    impl AsRef<[u8]> for Buffer {
        fn as_ref(&self) -> &[u8] {
            &self.0.0
        }
    }
    let mut batch = batch(log.end_offset(), LeaderEpoch(1), &[0], &[1; 5000]);
    batch.records = Bytes::from_owner(Buffer((batch.records, Arc::clone(buffers))));
    let batches = [Appended::new(batch, || Origin::new(BUFFER_BYTES))];
    rig.run(log.append(&batches, &rig.config)).unwrap();
}

fn read_last_from_memory(log: &Log<SimHost>) -> Option<usize> {
    let (end, mut allowance) = (log.end_offset(), Allowance::new(&log.storage, true, 0));
    log.read_memory(span(end + -1, end), &mut allowance).map(|_| allowance.held_bytes)
}

#[test]
fn tails_keep_within_their_budget_and_only_for_readers() {
    let (rig, buffers) = (Rig::new(0), Arc::new(()));
    let held_bytes = || (Arc::strong_count(&buffers) - 1) * BUFFER_BYTES;
    let logs = Vec::from_iter((0..3).map(|index| rig.create_at(&format!("/data/topic-{index}"))));
    for log in &logs {
        append_borrowed(&rig, log, &buffers);
        assert_eq!((held_bytes(), read_last_from_memory(log)), (0, None));
    }
    for log in logs.iter().cycle().take(30) {
        append_borrowed(&rig, log, &buffers);
        assert_eq!(read_last_from_memory(log), Some(BUFFER_BYTES));
        assert!(held_bytes() <= TAIL_BYTES_MAX);
    }
    assert!(held_bytes() >= TAIL_BYTES_MAX - BUFFER_BYTES);
    rig.storage.sweep();
    rig.storage.sweep();
    append_borrowed(&rig, &logs[0], &buffers);
    assert_eq!(held_bytes(), 0);
}

#[test]
fn a_reply_keeps_to_its_allowance() {
    let rig = Rig::with_log(5);
    let (log, all) = (rig.open(), span(Offset::ZERO, Offset(5)));
    let mut allowance = Allowance::new(&rig.storage, false, 1);
    assert!(log.read_memory(all, &mut allowance).is_none());
    let mut first = rig.run(log.read_files(all, &mut allowance)).unwrap();
    let second = rig.run(log.read_files(all, &mut allowance)).unwrap();
    assert_eq!((first.len, second.len, second.has_more), (5 * BATCH_BYTES, 0, true));
    rig.fill(&log, 1);
    assert!(log.read_memory(span(Offset(5), Offset(6)), &mut allowance).is_none());

    first.limit(BATCH_BYTES + 1);
    assert!(matches!(&first.pieces[..], [Piece::File(range)] if range.len == BATCH_BYTES + 1));
    first.limit(BATCH_BYTES - 1);
    assert!(first.pieces.is_empty() && first.has_more);
}
