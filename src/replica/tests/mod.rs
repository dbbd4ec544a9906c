//! The rules that keep acknowledged records safe, one by one.

mod epochs;
mod hand_off;
mod in_sync;
mod moves;
mod producers;
mod transactions;

use protocol::records::BatchBuilder;
use protocol::{BrokerEpoch, ProducerEpoch, ProducerId};

use super::*;
use crate::controller::Change;
use crate::log::EpochEnd;

const LAG_MAX: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(1);

/// Broker 1's replica of a partition that brokers 1, 2 and 3 hold, and a clock.
struct Rig {
    replica: Replica,
    now: Instant,
}

fn ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn header(records: i32) -> BatchHeader {
    let mut builder = BatchBuilder::default();
    (0..records).for_each(|_| builder.push(1000, None, None));
    builder.finish().header
}

/// Two records of producer 7.
fn sequenced(epoch: i16, base_sequence: i32) -> BatchHeader {
    let (producer_id, producer_epoch) = (ProducerId(7), ProducerEpoch(epoch));
    BatchHeader { producer_id, producer_epoch, base_sequence, ..header(2) }
}

fn placed(header: BatchHeader, offset: i64, epoch: i32) -> BatchHeader {
    BatchHeader { base_offset: Offset(offset), leader_epoch: LeaderEpoch(epoch), ..header }
}

fn duplicate_at(offset: i64) -> Result<Accepted, ErrorCode> {
    let (base_offset, next_offset) = (Offset(offset), Offset(offset + 2));
    Ok(Accepted::Duplicate { base_offset, next_offset, timestamp_ms: 1000 })
}

fn fetch_of(id: i32, end_offset: i64) -> FollowerFetch {
    let (id, end_offset) = (BrokerId(id), Offset(end_offset));
    let (epoch, start_offset) = (BrokerEpoch(10), Offset::ZERO);
    FollowerFetch {
        id,
        epoch,
        start_offset,
        end_offset,
        synced_offset: end_offset,
        is_eligible: true,
    }
}

fn admit(id: i32) -> Option<Change> {
    Some(Change::Admit((BrokerId(id), BrokerEpoch(10))))
}

impl Rig {
    /// In epoch 0.
    fn led_by(leader: i32, isr: &[i32]) -> Self {
        let mut rig = Self { replica: Replica::new(BrokerId(1)), now: Instant::now() };
        rig.change(|state| (state.replicas, state.isr) = (ids(&[1, 2, 3]), ids(isr)));
        rig.elect(leader);
        rig
    }

    /// A leader in epoch 1 that has 10 records of epoch 0, and knows 4 of them to be committed.
    fn promoted(isr: &[i32]) -> Self {
        let mut rig = Self::led_by(2, isr);
        assert!(rig.copy(placed(header(10), 0, 0)));
        rig.replica.follow_high_watermark(Offset(4));
        rig.elect(1);
        rig
    }

    /// A leader with 5 records, which has been asked to hand over to broker 2.
    fn handing_off() -> Self {
        let mut rig = Self::led_by(1, &[1, 2, 3]);
        rig.write(5);
        rig.change(|state| state.successor = BrokerId(2));
        rig
    }

    fn change(&mut self, change: impl FnOnce(&mut Partition)) -> bool {
        let mut state = self.replica.state().clone();
        state.partition_epoch += 1;
        change(&mut state);
        self.replica.update(state, self.now)
    }

    fn announce(&mut self, leader: i32) {
        assert!(self.change(|state| {
            (state.leader, state.successor) = (BrokerId(leader), BrokerId::NONE);
            state.leader_epoch.0 += 1;
        }));
    }

    fn elect(&mut self, leader: i32) {
        self.announce(leader);
        self.replica.take_role(self.now);
    }

    fn accept(&mut self, mut header: BatchHeader) -> Result<Accepted, ErrorCode> {
        self.replica.accept(&mut header, None)
    }

    fn survive(&mut self) {
        self.replica.survived(self.replica.next_offset(), self.now);
    }

    fn write(&mut self, records: i32) {
        assert_eq!(self.accept(header(records)), Ok(Accepted::New));
        self.survive();
    }

    fn copy(&mut self, header: BatchHeader) -> bool {
        let continues = self.replica.is_continued_by(&header, LeaderEpoch(0));
        if continues {
            self.replica.replay(&header, None);
        }
        self.survive();
        continues
    }

    fn fetch(&mut self, id: i32, end_offset: i64) -> Option<Change> {
        self.replica.follower_fetched(fetch_of(id, end_offset), self.now).unwrap()
    }

    fn drop_laggards_after(&mut self, time: Duration) -> Option<Change> {
        self.now += time;
        self.replica.drop_laggards(LAG_MAX, self.now)
    }

    fn committed(&self) -> i64 {
        self.replica.high_watermark().0
    }

    fn gate(&self) -> Gate {
        self.replica.gate(|| self.now)
    }

    fn conclude(&mut self) -> Option<Change> {
        self.replica.conclude_hand_off(|| self.now)
    }
}
