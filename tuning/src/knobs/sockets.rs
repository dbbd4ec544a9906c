//! The sizes of socket buffers, and of the queues of new connections and packets.

use super::{Knob, Situation, Topic};
use crate::text::MIB;

/// Enough for 10 Gbit/s over a round trip of about 10 ms.
const BUFFER_BYTES_MIN: u64 = 16 * MIB;
const BACKLOG_MIN: u64 = 4096;

impl Situation<'_> {
    pub(super) fn socket_buffers(&self) -> Topic {
        Topic {
            name: "socket buffers",
            why: "A connection moves at most one buffer in each round trip, so these ceilings cap \
                  a distant follower or consumer. The kernel cuts a larger request silently.",
            knobs: vec![
                self.buffer("wmem", self.broker.send_buffer_bytes),
                self.buffer("rmem", self.broker.receive_buffer_bytes),
            ],
        }
    }

    /// A size that the broker sets has one ceiling, and one that the kernel tunes another.
    fn buffer(&self, direction: &str, set_bytes: Option<u64>) -> Knob {
        match set_bytes {
            Some(bytes) => self.at_least(&format!("net.core.{direction}_max"), bytes),
            None => self.sysctl(&format!("net.ipv4.tcp_{direction}"), |now| {
                let (least_and_first, most) = now.rsplit_once(' ')?;
                let is_low = most.parse::<u64>().ok()? < BUFFER_BYTES_MIN;
                is_low.then(|| format!("{least_and_first} {BUFFER_BYTES_MIN}"))
            }),
        }
    }

    pub(super) fn backlog(&self) -> Topic {
        let connections = self.broker.listen_backlog.unwrap_or(0).max(BACKLOG_MIN);
        Topic {
            name: "backlog",
            why: "After a restart or a failover all clients connect at once. What does not fit in \
                  these queues is dropped, and its sender waits up to a second to try again.",
            knobs: vec![
                self.at_least("net.core.somaxconn", connections),
                self.at_least("net.ipv4.tcp_max_syn_backlog", connections),
                self.at_least("net.core.netdev_max_backlog", BACKLOG_MIN),
            ],
        }
    }
}
