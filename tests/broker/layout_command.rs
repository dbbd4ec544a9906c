//! `shardlog layout` against a broker with two shards and two log directories.

use harness::{Run, eventually};
use serde_json::Value;

use crate::commands::{command, lines, report};
use crate::launch::{assert_refused, start};

#[test]
fn partitions_are_shown_moved_and_drained() {
    let broker = start(&[("log.dirs", "a,b")]);
    let run = |line: &str| command(&broker, line).run();
    let layout = || report(&broker, "layout --partitions");
    let first = |field: &str| layout()["partitions"][0][field].take();
    run("topic create t --partitions 4");
    command(&broker, "produce t").run_with_input(&lines(0..1000));

    let shown = layout();
    let count = |table: &str| -> u64 {
        shown[table].as_array().unwrap().iter().map(|it| it["partitions"].as_u64().unwrap()).sum()
    };
    assert_eq!([count("shards"), count("directories")], [4, 4]);
    let paths = [0, 1].map(|place| shown["directories"][place]["directory"].as_str().unwrap());
    assert!(run("layout").contains(paths[1]));

    for shard in [1, 0] {
        run(&format!("layout move t 0 --shard {shard}"));
        assert_eq!([first("shard"), first("pinned")], [Value::from(shard), true.into()]);
    }
    run("layout release t 0 --broker 1");
    assert_eq!(first("pinned"), false);
    for path in paths {
        run(&format!("layout move t 0 --dir {path}/"));
        assert_eq!(first("directory"), path);
    }

    let directory = |field: &str| layout()["directories"][1][field].take();
    run(&format!("layout drain {}", paths[1]));
    assert_eq!([directory("state"), directory("partitions")], [Value::from("drained"), 0.into()]);
    run(&format!("layout undrain {}", paths[1]));
    eventually("the directory's return", || directory("state") == "online");

    let mut read =
        Vec::from_iter(run("consume t --from-beginning --until-end").lines().map(String::from));
    read.sort();
    assert!(read.iter().eq(lines(0..1000).lines()));

    for (line, words) in [
        ("layout move t 0 --shard 2", "MOVE_TO_SHARD"),
        ("layout move t 4 --shard 0", "MOVE_TO_SHARD"),
        ("layout drain c", "no log directory \"c\""),
        ("layout --broker 2", "no running broker 2"),
    ] {
        assert_refused(&mut command(&broker, line), &[words]);
    }
}
