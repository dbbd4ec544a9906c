//! The status page of a real broker, in headless Chromium.

use std::net::TcpStream;
use std::process::Command;

use harness::{Cluster, Metadata, Run, eventually, free_address};
use protocol::ErrorCode;
use protocol::messages::create_topics::CreatableTopic;
use serde_json::json;

use crate::browser::Browser;
use crate::reassignments::reassign;
use crate::topics::{self, TOPIC};
use crate::{BINARY, prepare};

const SECRET: &str = "hunter2-is-a-secret";
const RECORD: &str = "contents-of-a-record";
const CLIENT_ID: &str = "<script>alert('client')</script>";
/// Each group's name, and how it must look.
const HOSTILE_GROUPS: [(&str, &str); 3] = [
    ("\"'></a><b id=injected>&amp;#x=%", "\"'></a><b id=injected>&amp;#x=%"),
    ("<img src=x onerror=alert(1)>", "<img src=x onerror=alert(1)>"),
    ("right\u{202e}to\nleft", r"right\u{202e}to\u{a}left"),
];

#[test]
fn the_page_follows_a_broker_from_its_start_to_its_end() {
    let status = free_address();
    let settings = [
        ("group.initial.rebalance.delay.ms", "0"),
        ("offsets.topic.num.partitions", "1"),
        ("shard.balancer.mode", "paused"),
        ("ssl.keystore.password", SECRET),
    ];
    let mut cluster = prepare(3, Metadata::OnControllers(1), &settings);
    cluster.node_mut(1).set("status.listener", &status.to_string()).set("broker.rack", "<i>a</i>");
    cluster.node_mut(2).set("broker.rack", "b");
    cluster.node_mut(3).set("broker.rack", "c");
    cluster.spawn(1);
    eventually("the status port", || TcpStream::connect(status).is_ok());

    let mut browser = Browser::open(&format!("http://{status}/"));
    browser.expect_some("#problems li", "not ready: waiting for a controller");
    browser.expect("h2", &[]);
    cluster.node_mut(1).stop();
    cluster.start_all();
    browser.expect("#brokers .state", &["active"; 3]);
    browser.expect_some("#brokers td", "<i>a</i>");

    shows_traffic_and_hostile_groups(&mut browser, &cluster);
    pages_and_filters_by_keyboard(&mut browser, &cluster);
    shows_a_lost_broker_and_a_move(&mut browser, &mut cluster);

    browser.ask("resize", &["360"]);
    assert_eq!(browser.ask("overflows", &[]), false);
    let received = browser.ask("received", &[]).to_string();
    assert!(received.contains(TOPIC));
    assert!(!received.contains(SECRET) && !received.contains(RECORD));

    cluster.kill(&[1]);
    browser.expect_some("#problems li", "This node does not answer");
    browser.expect_some("#figures.stale #topics", TOPIC);
    assert_eq!(browser.ask("faults", &[]), json!([]));
    assert_eq!(browser.ask("takesMarkup", &[]), false);
}

fn shows_traffic_and_hostile_groups(browser: &mut Browser, cluster: &Cluster) {
    topics::create(cluster, &[&[3]], &[]);
    let orders = CreatableTopic { name: "orders".into(), ..topics::assigned(&[&[1, 2, 3]], &[]) };
    assert_eq!(topics::try_create(&mut cluster.connect(), orders), ErrorCode::NONE);
    let produce = |count| {
        let lines = format!("{RECORD}\n").repeat(count);
        run(cluster, &["produce", "orders", "--partition=0"]).run_with_input(&lines);
    };
    produce(3);
    for (name, _) in HOSTILE_GROUPS {
        let words = ["consume", "orders", "--from-beginning", "--until-end", "--group", name];
        run(cluster, &words).run();
    }
    produce(1_234);
    browser.expect("#groups td:first-child", &HOSTILE_GROUPS.map(|(_, shown)| shown));
    browser.expect("#groups td:last-child", &["1,234"; 3]);
    browser.ask("click", &["#groups tr:first-child a"]);
    browser.expect("#group h3", &[HOSTILE_GROUPS[0].1]);
    browser.expect_some("#group tr", "orders 0 3 1,234");
    assert_eq!(browser.ask("count", &["main :is(img, script, i, #injected)"]), 0);

    eventually("throughput and latency in the charts", || {
        produce(100);
        let figures = browser.texts("figure:not(:last-child) dl > :first-child dd");
        figures.iter().filter(|figure| figure.contains(|c| ('1'..='9').contains(&c))).count() == 3
    });
    browser.expect_some("figure:last-child dt", "replication");
    browser.expect_some("#cores td", "%");
    browser.expect_some("#disks td", "data");
}

fn pages_and_filters_by_keyboard(browser: &mut Browser, cluster: &Cluster) {
    run(cluster, &["topic", "create", "wide", "--partitions=40"]).run();
    browser.expect("#topics td:first-child", &[TOPIC, "orders", "wide", "__consumer_offsets"]);
    browser.ask("type", &["input[name=topics]", "WID"]);
    browser.expect("#topics td:first-child", &["wide"]);
    browser.ask("press", &["Tab", "Enter"]);
    browser.expect_some("#topic:focus .pager", "1–16 of 40");
    // Past Close, First and Previous. The focus must stay on Next as the table changes.
    browser.ask("press", &["Tab", "Tab", "Tab", "Tab", "Enter"]);
    browser.expect_some("#topic .pager", "17–32 of 40");
    browser.ask("press", &["Enter"]);
    browser.expect_some("#topic .pager", "33–40 of 40");
    assert_eq!(browser.texts("#topic tbody tr").len(), 8);
    run(cluster, &["topic", "delete", "wide"]).run();
    browser.expect("#topics, #topic h3", &["No topic matches."]);
    browser.ask("type", &["input[name=topics]", ""]);
}

fn shows_a_lost_broker_and_a_move(browser: &mut Browser, cluster: &mut Cluster) {
    cluster.kill(&[3]);
    browser.expect_some("#problems li:first-child", "1 partition has no leader");
    browser.expect_some("#problems li", "Broker 3 is fenced");
    browser.expect("#problems li:first-child a", &[TOPIC]);
    browser.ask("click", &["#problems a[title=orders]"]);
    browser.expect("#topic .state, #topic s", &["under-replicated", "3"]);

    // With no leader to copy from, it stays under way.
    reassign(cluster, 0, &[2]);
    browser.expect_some("#moves tr", "events 0 3 2 reassignment");
}

fn run(cluster: &Cluster, words: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(words).args(["--bootstrap-server", &cluster.bootstrap_servers()]);
    command.args(["--command-property", &format!("client.id={CLIENT_ID}")]);
    command
}
