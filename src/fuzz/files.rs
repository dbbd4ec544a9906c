//! Segments, indexes, journals, checkpoints, the metadata log and all other files of a node. An input
//! replaces one of them. The node may refuse to start, but neither that nor any read may panic.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Buf;
use protocol::messages::fetch::*;
use protocol::messages::list_offsets::*;
use protocol::records::{BatchBuilder, crc32c};
use protocol::{BrokerId, Offset};

use super::batches;
use super::node::{Connection, NOW_MS, Node, produce};

/// What a node leaves that was stopped, started, written to and killed.
static FILES: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let (mut node, _) = Node::furnished();
    node.stop();
    let mut client = node.start().expect("it starts again").expect("and listens");
    for topic in ["t", "c", "t", "c"] {
        client.produce(topic, BatchBuilder::default(), None);
    }
    node.machine.kill();
    node.files()
});

pub(super) fn run(input: &[u8]) {
    let Some((&[place, flags], contents)) = input.split_first_chunk() else { return };
    let (path, mut contents) = (&FILES[usize::from(place) % FILES.len()].0, contents.to_vec());
    if flags & 1 == 0 {
        mend(&path.to_string_lossy(), &mut contents);
    }
    let mut node = Node::new();
    node.restore(FILES.iter().map(|(path, bytes)| (&**path, &**bytes)));
    node.restore([(&**path, &*contents)]);
    if let Ok(Some(mut client)) = node.start() {
        _ = ["t", "c"].into_iter().try_for_each(|topic| read_and_write(&mut client, topic));
        node.world.run_for(Duration::from_millis(400));
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(&*FILES).map(|(place, (_, bytes))| [&[place, 0], &bytes[..]].concat()).collect()
}

fn read_and_write(client: &mut Connection, topic: &str) -> Option<()> {
    for offset in [0, 5, 11].map(Offset) {
        let partition =
            FetchPartition { fetch_offset: offset, partition_max_bytes: 300, ..Default::default() };
        let topics = vec![FetchTopic {
            topic: topic.into(),
            partitions: vec![partition],
            ..Default::default()
        }];
        client.call(12, &FetchRequest { isolation_level: 1, topics, ..Default::default() })?;
    }
    for timestamp in [NOW_MS + 1, -3] {
        let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: topic.into(), partitions }];
        client.call(
            8,
            &ListOffsetsRequest { replica_id: BrokerId::NONE, topics, ..Default::default() },
        )?;
    }
    client.call(12, &produce(topic, BatchBuilder::default())).map(drop)
}

/// Each format is described where it is written.
fn mend(path: &str, contents: &mut [u8]) {
    if path.ends_with("quorum.log") {
        let frames = contents.get_mut(6..).unwrap_or_default();
        each_frame(frames, 8, 16, seal_end);
    } else if path.contains("journal") {
        each_frame(contents, 4, 10, |frame| {
            let crc = crc32c(&frame[4..]);
            frame[..4].copy_from_slice(&crc.to_be_bytes());
        });
    } else if path.ends_with(".log") {
        batches::mend(contents);
    } else if contents.starts_with(b"SL") {
        seal_end(contents);
    }
}

/// For frames that have their size at `size_at`, and `framing_bytes` that it does not count.
fn each_frame(mut rest: &mut [u8], size_at: usize, framing_bytes: usize, visit: fn(&mut [u8])) {
    while let Some(size) = rest.get(size_at..).and_then(|mut at| at.try_get_u32().ok())
        && let Some(frame) = rest.split_off_mut(..size as usize + framing_bytes)
    {
        visit(frame);
    }
}

fn seal_end(bytes: &mut [u8]) {
    if let Some((covered, crc)) = bytes.split_last_chunk_mut() {
        *crc = crc32c(covered).to_be_bytes();
    }
}
