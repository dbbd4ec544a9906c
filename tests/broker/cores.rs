//! The core layout: where each thread runs, what is logged, and what is refused.

use std::fs;

use harness::Broker;

use crate::launch::{assert_refused, prepare, proc_field, start};
use crate::requests::Requests;
use crate::start::allowed_cores;

#[test]
fn every_thread_runs_where_the_layout_says_and_a_restart_changes_that() {
    let (first, last) = ends();
    let mut broker = prepare(&[("log.dirs", "a,b"), ("log.flush.interval.messages", "1")]);
    for (round, (own, other)) in [(&first, &last), (&last, &first)].into_iter().enumerate() {
        broker.set("shard.cores", own).set("shard.log.dir.cores", &format!("b:{own}"));
        broker.set("shard.control.cores", other).set("shard.worker.cores", other).restart();
        if round == 0 {
            broker.connect().create_topic("t", 1, &[]);
        }
        // The sync leaves a kernel worker behind.
        broker.connect().append(("t", 0), "a");
        assert_eq!(broker.connect().values(("t", 0)).len(), round + 1);

        let [shard] = &threads(&broker, "shard-0")[..] else { panic!("not one shard") };
        assert_eq!(cores_of(&broker, shard), *own);
        for name in ["control", "log", &format!("iou-wrk-{shard}")] {
            let threads = threads(&broker, name);
            assert!(!threads.is_empty(), "no thread is named {name}");
            threads.iter().for_each(|id| assert_eq!(cores_of(&broker, id), *other, "{name}"));
        }
        broker.wait_for_line(&format!("has 1 shard, and does control work on cores {other}"));
        let line = broker.wait_for_line(&format!("shards run on cores {own}"));
        assert!(line.ends_with(&format!("their kernel workers on {other}")), "{line}");
        broker.wait_for_line(&format!("the partitions in \"b\" go to the shards on cores {own}"));
        broker.stop();
    }
}

#[test]
fn a_shard_and_its_workers_prefer_the_memory_of_its_node() {
    let (_, core) = ends();
    let broker = start(&[("shard.cores", &core), ("log.flush.interval.messages", "1")]);
    broker.connect().create_topic("t", 1, &[]);
    broker.connect().append(("t", 0), "a");
    let policy = |name: &str| {
        let file = format!("/proc/{}/task/{}/numa_maps", broker.pid(), threads(&broker, name)[0]);
        Some(fs::read_to_string(file).ok()?.split(' ').nth(1)?.to_owned())
    };
    // A kernel without NUMA has neither nodes nor policies.
    let node = shards::node_of(core.parse().unwrap());
    assert_eq!(policy("shard-0"), node.map(|node| format!("prefer:{node}")));
    assert_eq!(policy(&format!("iou-wrk-{}", threads(&broker, "shard-0")[0])), policy("shard-0"));
    assert_eq!(policy("control"), node.map(|_| "default".into()));
}

#[test]
fn a_layout_that_names_what_is_missing_is_refused_before_anything_is_created() {
    let (first, _) = ends();
    let absent = (allowed_cores().last().unwrap() + 1).to_string();
    for (key, value, words) in [
        ("shard.control.cores", absent.clone(), format!("names core {absent}")),
        ("shard.worker.cores", absent.clone(), format!("names core {absent}")),
        ("shard.log.dir.cores", format!("data:{absent}"), format!("shards run only on {first}")),
        ("shard.log.dir.cores", format!("gone:{first}"), "'gone' is not in log.dirs".into()),
    ] {
        let broker = prepare(&[("shard.cores", &first), (key, &value)]);
        assert_refused(&mut broker.command(), &[key, &words]);
        assert!(!broker.log_dirs()[0].exists());
    }
}

/// The first and the last core that we may use.
fn ends() -> (String, String) {
    let allowed = allowed_cores();
    (allowed[0].to_string(), allowed[allowed.len() - 1].to_string())
}

/// The ids of the broker's threads that have this name.
fn threads(broker: &Broker, name: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap().flatten();
    let named = tasks.filter(|task| {
        fs::read_to_string(task.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
    });
    named.map(|task| task.file_name().into_string().unwrap()).collect()
}

fn cores_of(broker: &Broker, thread: &str) -> String {
    proc_field(&format!("/proc/{}/task/{thread}/status", broker.pid()), "Cpus_allowed_list")
}
