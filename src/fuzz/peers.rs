//! What a node says to a controller's listener: its greeting, and then its messages.

use std::time::Duration;

use super::node::Node;
use crate::sim::process::CONTROLLER_PORT;

const PINNED: &str = include_str!("../../tests/fixtures/peer-messages.txt");

/// The input is the purpose and one message, which is sent twice. Without a purpose, it is sent raw.
pub(super) fn run(input: &[u8]) {
    let Some((&purpose, message)) = input.split_first() else { return };
    let mut node = Node::new();
    node.start().expect("a new node starts");
    let mut peer = node.connect(CONTROLLER_PORT).expect("it listens");
    let part = sized(&[&[0], message].concat());
    let stream = match purpose {
        0..=2 => [greeting(purpose), part.clone(), part].concat(),
        _ => message.to_vec(),
    };
    peer.send(stream.into());
    for _ in 0..3 {
        if peer.receive().is_none() {
            break;
        }
    }
    node.world.run_for(Duration::from_millis(100));
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let seed = |line: &str| {
        let (name, hex) = line.split_once(' ')?;
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).expect("hexadecimal");
        let message = (0..hex.len()).step_by(2).map(byte);
        let purpose = ["Message", "Call"].iter().position(|it| *it == name)? as u8;
        Some([purpose].into_iter().chain(message).collect())
    };
    PINNED.lines().filter_map(seed).chain([[vec![3], greeting(1)].concat()]).collect()
}

/// Of node 2, which knows no cluster id yet.
fn greeting(purpose: u8) -> Vec<u8> {
    let hello = [&[purpose, 0, 0, 0, 2, 0][..], &[1; 32], &[0; 10]].concat();
    sized(&[&b"shardlog\0\0\0\0"[..], &hello].concat())
}

fn sized(contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32).to_be_bytes(), contents].concat()
}

#[test]
fn the_greeting_is_accepted() {
    let mut node = Node::new();
    node.start().unwrap();
    let mut peer = node.connect(CONTROLLER_PORT).unwrap();
    let barrier = sized(&[0, 0]);
    peer.send([greeting(1), barrier].concat().into());
    assert!(peer.receive().and_then(|_| peer.receive()).is_some());
}
