//! Well-formed requests with any values, to a running node. Each answer must be well formed, the
//! node must live, and what it has stored must open again.

use std::time::Duration;

use protocol::RequestHeader;

use super::draw::Draw;
use super::node::Node;
use crate::api::SUBJECTS;
use crate::sim::process::CLIENT_PORT;

pub(super) fn run(input: &[u8]) {
    let (mut node, known) = Node::furnished();
    let (mut draw, mut client) = (Draw::new(input, &known), None);
    while !draw.is_spent() {
        let subject = draw.pick(SUBJECTS);
        let frame = (subject.draw)(&mut draw);
        let version = RequestHeader::peek(&frame.slice(4..)).expect("it is whole").api_version;
        let Some(mut connection) = client.take().or_else(|| node.connect(CLIENT_PORT)) else {
            break;
        };
        connection.send(frame);
        if let Some(response) = connection.receive() {
            (subject.check_response)(&response, version);
            client = Some(connection);
        }
    }
    node.world.run_for(Duration::from_millis(400));
    assert!(node.failure().inspect(|fatal| eprintln!("{fatal}")).is_none());
    node.machine.kill();
    node.start().expect("it starts again");
    node.world.run_for(Duration::from_millis(100));
}

/// Each request in its most ordinary form, and then runs of them with a few odd values.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut run =
        || Vec::from_iter((0..1500).map(|_| if rng.u8(..3) == 0 { rng.u8(..) } else { 0 }));
    (0..SUBJECTS.len() as u8).flat_map(|subject| [vec![subject], run()]).collect()
}
