//! The list of aborted transactions, and gaps, without any cleaning.

use super::*;

const ABORTS: &str = "7:a=1 8:a=2 / 9:a=3 9:abort 8:commit / 7:abort 7:a=4 7:abort";

#[test]
fn the_list_has_all_that_overlap_in_the_order_of_their_markers() {
    let mut script = Script::new(0, ABORTS);
    for _ in 0..2 {
        assert_eq!(script.aborted(0, 8), [(2, 3), (0, 5), (6, 7)]);
        assert_eq!(script.aborted(0, 1), [(0, 5)]);
        assert_eq!(script.aborted(4, 6), [(0, 5)]);
        assert_eq!(script.aborted(8, 9), []);
        script.restart(Crash::Kill);
    }
    script.checkpoint();
    assert_eq!(script.rig.bases("txnindex"), [2, 5]);
    // A version, the producer, the first and the last offset, and the last stable one.
    let entry = [&[0, 0][..], &[9, 2, 3, 0].map(i64::to_be_bytes).concat()].concat();
    assert_eq!(script.rig.machine.read_file(file(2, "txnindex")).unwrap(), entry);
}

#[test]
fn a_lost_list_is_rebuilt_and_a_changed_one_is_noticed() {
    for (seed, calls) in (0..200).map(|seed| (seed, seed % 25)) {
        let mut script = Script::new(seed, &format!("{ABORTS} /"));
        let whole = script.rig.machine.read_file(file(5, "txnindex"));
        script.rig.restart(Crash::Kill);
        script.rig.machine.remove(file(5, "txnindex"));
        script.rig.machine.crash_after(calls, Crash::PowerCut);
        script.rig.host.block_on(script.rig.opening(&mut Open::default()));
        script.restart(Crash::PowerCut);
        assert_eq!(script.rig.machine.read_file(file(5, "txnindex")), whole);
        assert_eq!(script.aborted(0, 1), [(0, 5)]);

        script.rig.edit(file(5, "txnindex"), |bytes| bytes[9] ^= 1);
        script.restart(Crash::Kill);
        assert!(script.rig.run(script.log.aborted(Offset(0)..Offset(1))).is_err());
    }
}

#[test]
fn a_long_list_costs_only_the_pages_that_matter_and_nothing_near_its_end() {
    const PAGE_BYTES: u64 = 512 * 34;
    let mut script = Script::new(0, &format!("1:a=1 {} 1:abort", "7:a=1 7:abort ".repeat(3000)));
    script.checkpoint();
    let cost = |script: &Script, from, expected: &[_]| {
        let before = script.rig.machine.bytes_read();
        assert_eq!(script.aborted(from, from + 2), expected);
        script.rig.machine.bytes_read() - before
    };
    assert_eq!(cost(&script, 5991, &[(5991, 5992), (0, 6001)]), 0);
    assert!(cost(&script, 1201, &[(1201, 1202), (0, 6001)]) <= 2 * PAGE_BYTES);

    let limited = Span { bytes_max: 1000, ..span(Offset(100), Offset(6002)) };
    let fetched = script.rig.run(read(&script.log, limited)).unwrap();
    assert!((114..200).contains(&fetched.next_offset.0), "{}", fetched.next_offset);

    let mut rebuilt = Open::default();
    script.rig.run(script.log.replay_all(&mut rebuilt, Offset(2102))).unwrap();
    assert_eq!(Vec::from_iter(rebuilt.0.values().map(|it| it.0)), [0, 2101]);
    script.rig.run(script.log.truncate(Offset(2102), |_| rebuilt.to_bytes())).unwrap();
    script.restart(Crash::PowerCut);
    script.write("7:commit 1:commit");
    assert_eq!(script.aborted(2099, 9999), [(2099, 2100)]);
    assert_eq!(cost(&script, 2101, &[]), 0);
}

#[test]
fn a_gap_is_read_across_and_goes_with_a_truncation() {
    let mut script = Script::new(0, "a=1 +5 b=1 / +9999999999 c=1 d=1");
    script.restart(Crash::Kill);
    assert_eq!(script.shown(), "0@a=1 6@b=1 10000000006@c=1 10000000007@d=1");
    for (from, first) in [(1, 6), (6, 6), (7, 10_000_000_006), (5_000_000_000, 10_000_000_006)] {
        let fetched =
            script.rig.run(read(&script.log, span(Offset(from), script.log.end_offset())));
        let bytes = script.rig.run(contents(&script.rig.host, fetched.unwrap())).unwrap();
        assert_eq!(BatchHeader::parse(&bytes).unwrap().base_offset, Offset(first));
    }
    for (offset, end) in [(100, 7), (6, 1)] {
        script.rig.run(script.log.truncate(Offset(offset), |_| Bytes::new())).unwrap();
        assert_eq!(script.log.end_offset(), Offset(end));
    }
}

#[test]
fn a_lost_tail_does_not_pass_for_a_gap() {
    let mut script = Script::new(0, "a=1 +5 b=1 c=1");
    script.rig.run(script.log.roll()).unwrap();
    script.write("d=1");
    script.rig.edit(file(0, "log"), |bytes| bytes.truncate(bytes.len() / 3 * 2));
    script.restart(Crash::Kill);
    assert_eq!(script.shown(), "0@a=1 6@b=1");
}

#[test]
fn a_cleaned_log_can_be_opened_without_its_checkpoint() {
    let mut script = Script::new(0, "a=1 7:b=1 a=2 / a=3 7:b=2 / 7:abort a=4");
    script.rig.config.segment_bytes = 250;
    script.answers.producers_last.set(Offset(1));
    let cleaned = script.clean_after("");
    script.rig.machine.remove(format!("{DIRECTORY}/checkpoint"));
    script.restart(Crash::Kill);
    assert_eq!((script.shown(), script.aborted(0, 9)), (cleaned, vec![(1, 5)]));
}
