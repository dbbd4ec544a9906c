//! Records as text, and the thread that writes it: a slow reader must not hold up heartbeats.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use client::Partition;
use protocol::records::Record;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

/// How a record is spelled as a line.
#[derive(clap::Args)]
pub(super) struct Style {
    /// Print each record's key too, and this after it
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<String>,

    /// Print this for a key or a value that is absent
    #[arg(long, value_name = "TEXT", default_value = "null")]
    null_marker: String,

    /// Print all of each record, as one line of JSON
    #[arg(long, conflicts_with_all = ["key_separator", "null_marker"])]
    json: bool,
}

impl Style {
    pub(super) fn append(&self, text: &mut Vec<u8>, partition: &Partition, record: &Record) {
        let null = self.null_marker.as_bytes();
        if self.json {
            text.extend(to_json(partition, record).to_string().as_bytes());
        } else {
            if let Some(separator) = &self.key_separator {
                text.extend(record.key.as_deref().unwrap_or(null));
                text.extend(separator.as_bytes());
            }
            text.extend(record.value.as_deref().unwrap_or(null));
        }
        text.push(b'\n');
    }
}

fn to_json(partition: &Partition, record: &Record) -> Value {
    let show = |bytes: &Bytes| match str::from_utf8(bytes) {
        Ok(text) => json!(text),
        Err(_) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
    };
    let headers = record.headers.iter();
    json!({
        "topic": partition.topic.as_str(),
        "partition": partition.index.0,
        "offset": record.offset.0,
        "timestamp": record.timestamp_ms,
        "key": record.key.as_ref().map(show),
        "value": record.value.as_ref().map(show),
        "headers": Vec::from_iter(headers.map(|(name, value)| (show(name), value.as_ref().map(show)))),
    })
}

pub(super) struct Printer {
    texts: SyncSender<Vec<u8>>,
    outcomes: Receiver<io::Result<()>>,
}

impl Printer {
    pub(super) fn start() -> Self {
        let (texts, to_print) = mpsc::sync_channel::<Vec<u8>>(1);
        let (report, outcomes) = mpsc::sync_channel(1);
        thread::spawn(move || {
            let mut output = io::stdout();
            let mut print = |text: &[u8]| output.write_all(text).and_then(|()| output.flush());
            to_print.iter().try_for_each(|text| report.send(print(&text)))
        });
        Self { texts, outcomes }
    }

    /// The outcome must be awaited before the next text.
    pub(super) fn print(&self, text: Vec<u8>) {
        self.texts.send(text).expect("the thread outlives its printer");
    }

    pub(super) fn await_outcome(&self, timeout: Duration) -> Option<io::Result<()>> {
        self.outcomes.recv_timeout(timeout).ok()
    }

    /// Whether nobody reads any more, which shows even while there is nothing to print.
    pub(super) fn is_closed(&self) -> bool {
        let output = io::stdout();
        let mut watched = [PollFd::new(&output, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())) == Ok(1)
    }
}

#[cfg(test)]
mod tests {
    use protocol::{Offset, PartitionIndex};

    use super::*;

    #[test]
    fn json_keeps_what_is_absent_or_no_text() {
        let record = Record {
            offset: Offset(7),
            timestamp_ms: 9,
            key: None,
            value: Some(Bytes::from_static(b"\xff\x00")),
            headers: vec![("a".into(), Some("é".into())), ("a".into(), None)],
        };
        let expected = json!({
            "topic": "t", "partition": 1, "offset": 7, "timestamp": 9, "key": null,
            "value": { "base64": "/wA=" }, "headers": [["a", "é"], ["a", null]],
        });
        assert_eq!(to_json(&Partition::new(&"t".into(), PartitionIndex(1)), &record), expected);
    }
}
