//! `shardlog dump`, on the files of a real broker.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Run, eventually_some};
use serde_json::{Value, json};

use crate::commands::command;
use crate::launch::{BINARY, start};

const HOSTILE: &str = "\x1b]0;owned\x07\u{9b}2J";

/// The items, and whether the command succeeded.
fn dump(path: &Path) -> (Vec<Value>, bool) {
    let finished = Command::new(BINARY).args(["dump", "--json", "--records"]).arg(path).finish("");
    let items = finished.stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    (items.collect(), finished.status.success())
}

fn fields(items: &[Value], kind: &str, name: &str) -> Vec<Value> {
    items.iter().filter(|item| item["kind"] == kind).map(|item| item[name].clone()).collect()
}

/// Prints the file with the byte at `position` changed.
fn dump_damaged(path: &Path, position: &Value, shift: usize) -> Vec<Value> {
    let sound = fs::read(path).unwrap();
    let mut damaged = sound.clone();
    damaged[position.as_u64().unwrap() as usize + shift] ^= 0x40;
    fs::write(path, &damaged).unwrap();
    let (items, is_sound) = dump(path);
    assert!(!is_sound && fs::read(path).unwrap() == damaged);
    assert_eq!(fields(&items, "damage", "position"), std::slice::from_ref(position));
    fs::write(path, sound).unwrap();
    items
}

#[test]
fn it_prints_each_kind_of_file_and_goes_on_past_damage() {
    let mut broker = start(&[]);
    command(&broker, "topic create t --config index.interval.bytes=1").run();
    let values = ["first", HOSTILE, "third"];
    values.iter().for_each(|value| _ = command(&broker, "produce t").run_with_input(value));

    broker.stop();

    let (items, is_sound) = dump(&broker.partition_dir("t", 0));
    assert!(is_sound, "{items:?}");
    assert_eq!(fields(&items, "record", "value"), values);
    assert_eq!(fields(&items, "synced_segment", "next_offset"), [3]);
    let positions = fields(&items, "batch", "position");
    assert_eq!(fields(&items, "index", "position"), positions[1..]);

    let segment = &broker.segment_files("t", 0, "log")[0];
    let text = Command::new(BINARY).args(["dump", "--records"]).arg(segment).run();
    assert!(text.contains(r#"value="\u001b]0;owned\u0007\u009b2J""#), "{text}");
    // Its length, its magic byte and its records.
    for shift in [9, 16, 70] {
        let items = dump_damaged(segment, &positions[1], shift);
        assert_eq!(fields(&items, "record", "value"), ["first", "third"]);
    }
    dump_damaged(&broker.partition_dir("t", 0).join("checkpoint"), &json!(0), 20);

    let metadata = broker.log_dirs()[0].join("shardlog.metadata");
    let (items, is_sound) = dump(&metadata);
    assert!(is_sound && fields(&items, "topic", "name") == ["t"], "{items:?}");
    let writes = fields(&items, "write", "position");
    let items = dump_damaged(&metadata.join("quorum.log"), &writes[1], 14);
    assert_eq!(fields(&items, "write", "position").len(), writes.len() - 1);

    for wrong in ["server.properties", "missing"] {
        assert_eq!(dump(&broker.home().join(wrong)), (Vec::new(), false));
    }
}

#[test]
fn it_prints_what_a_journal_holds_for_each_log() {
    let mut broker = start(&[]);
    command(&broker, "topic create t").run();
    // The journal is emptied every few seconds, so a try may come too late.
    let (journal, items) = eventually_some("a journal with three writes", || {
        (0..3).for_each(|_| _ = command(&broker, "produce t").run_with_input("small"));
        broker.kill();
        let mut dumps =
            broker.journal_files().into_iter().map(|path| (path.clone(), dump(&path).0));
        let found = dumps.find(|(_, items)| fields(items, "write", "directory") == ["t-0"; 3]);
        found.or_else(|| {
            broker.restart();
            None
        })
    });
    assert_eq!(fields(&items, "record", "value"), ["small"; 3]);
    let items = dump_damaged(&journal, &fields(&items, "frame", "position")[1], 5);
    assert_eq!(fields(&items, "write", "directory"), ["t-0"; 2]);
}
