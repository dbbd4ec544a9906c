//! What a partition shows to the metrics.

use protocol::Offset;
use status::Recorder;
use status::snapshot::Replica;

use super::Partition;
use crate::host::{Host, Stamp};

impl<H: Host> Partition<H> {
    pub(in crate::node) fn extent(&self, shard: usize) -> Replica {
        Replica {
            shard,
            disk: self.volume.directory,
            start_offset: self.log.start_offset().0,
            high_watermark: self.replica.borrow().high_watermark().0,
            end_offset: self.log.end_offset().0,
            size_bytes: self.log.size_bytes(),
        }
    }

    pub(in crate::node) fn led_high_watermark(&self) -> Option<Offset> {
        let replica = self.replica.borrow();
        replica.is_leader().then(|| replica.high_watermark())
    }

    /// Records an operation on the disk that has just ended, and returns its microseconds.
    pub(super) fn time(&self, recorder: &Recorder, began: Stamp) -> u32 {
        let micros = self.host.stamp().micros_since(began);
        recorder.record(micros);
        micros
    }
}
