//! `shardlog tune` as a command. Here it only reads this host: it writes under a `--root`.

use std::fs;
use std::process::Command;

use harness::{Broker, Finished, Run};
use serde_json::Value;

use crate::launch::{BINARY, prepare};

#[test]
fn a_broker_starts_with_the_lines_that_the_plan_prints() {
    let mut broker = prepare(&[("shard.log.dir.cores", "gone:0")]);
    let plan = tune(&broker, &["plan"]).stdout;
    let (_, lines) = plan.rsplit_once("\n#").expect(&plan);
    for (key, value) in lines.lines().filter_map(|line| line.split_once('=')) {
        broker.set(key, value);
    }
    let (_, plan) = json(&broker, &["plan"]);
    let (_, checked) = json(&broker, &["check"]);
    assert_ne!(finding(&checked, "core layout")["status"], "failure", "{checked:#}");

    // Isolated cores would need a wider affinity than this test has.
    let cores = plan["cpus"]["usable"].as_array().unwrap().iter().map(Value::to_string);
    let start = broker.command();
    let mut command = Command::new("taskset");
    command.args(["-c", &cores.collect::<Vec<_>>().join(","), BINARY]).args(start.get_args());
    broker.spawn(command.current_dir(broker.home()));
    broker.wait_until_serving();
    broker.wait_for_line(&format!(
        "has {} shard",
        plan["layout"]["shards"].as_array().unwrap().len()
    ));
}

#[test]
fn check_tells_a_script_by_its_exit_code() {
    // More memory than any host has.
    let mut broker = prepare(&[("shard.memory.bytes", "9000000000000000")]);
    let (code, checked) = json(&broker, &["check", "--strict"]);
    assert_eq!((code, &finding(&checked, "memory")["status"]), (3, &"warning".into()));
    let expected = if checked["status"] == "failure" { 3 } else { 0 };
    assert_eq!(json(&broker, &["check"]).0, expected);

    let (code, checked) = json(broker.set("shard.cores", "8191"), &["check"]);
    assert_eq!((code, &finding(&checked, "core layout")["status"]), (3, &"failure".into()));
    assert_eq!(tune(broker.set("shard.cores", "x"), &["check"]).status.code(), Some(1));
}

#[test]
fn apply_and_undo_work_under_a_root() {
    let broker = prepare(&[("shard.cores", "0")]);
    let swappiness = broker.home().join("host/proc/sys/vm/swappiness");
    for (path, text) in [
        ("sys/devices/system/cpu/online", "0\n"),
        ("proc/sys/kernel/random/boot_id", "boot\n"),
        ("proc/sys/vm/swappiness", "60\n"),
    ] {
        let path = broker.home().join("host").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    for (args, printed, value) in [
        (&["apply", "--dry-run"][..], "1 to change", "60\n"),
        (&["apply", "--script"], "/host/proc/sys/vm/swappiness 1\n", "60\n"),
        (&["apply", "--json"], r#""outcome": "changed""#, "1\n"),
        (&["undo", "--dry-run"], "1 to change", "1\n"),
        (&["undo"], "1 changed", "60\n"),
        (&["undo"], "nothing to undo", "60\n"),
    ] {
        let Finished { status, stdout, stderr } = tune(&broker, &[args, &["--root=host"]].concat());
        assert!(status.success() && stdout.contains(printed), "{args:?}: {stdout}{stderr}");
        assert_eq!(fs::read_to_string(&swappiness).unwrap(), value, "{args:?}");
    }
}

#[test]
fn disks_keeps_off_a_running_broker_unless_told() {
    let mut broker = prepare(&[]);
    broker.restart();
    let args = ["disks", "--seconds=1", "--size=8", "--even-in-use"];
    let (code, measured) = json(&broker, &args[..3]);
    assert_eq!(code, 3, "{measured:#}");
    let (code, measured) = json(&broker, &args);
    assert_eq!((code, &measured["directories"][0]["written_bytes"]), (0, &(4 << 20).into()));
}

/// Runs a verb on the broker's properties file.
fn tune(broker: &Broker, args: &[&str]) -> Finished {
    let writes = ["apply", "undo"].contains(&args[0]);
    assert!(!writes || args.contains(&"--root=host"), "a test must not tune its own host");
    let file = broker.command().get_args().last().unwrap().to_owned();
    let mut command = Command::new(BINARY);
    command.arg("tune").args(args).arg(file).current_dir(broker.home()).env_clear().finish("")
}

fn json(broker: &Broker, args: &[&str]) -> (i32, Value) {
    let Finished { status, stdout, stderr } = tune(broker, &[args, &["--json"]].concat());
    (status.code().unwrap(), serde_json::from_str(&stdout).expect(&stderr))
}

fn finding<'a>(checked: &'a Value, name: &str) -> &'a Value {
    checked["findings"].as_array().unwrap().iter().find(|finding| finding["check"] == name).unwrap()
}
