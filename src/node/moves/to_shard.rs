//! Handing a partition to another shard. The pause lasts as long as the write in flight.

use std::rc::Rc;

use super::{MoveError, Order};
use crate::host::Host;
use crate::log::{Log, PackedLog};
use crate::node::message::Message;
use crate::node::partition::{Belongings, Moving, Partition};
use crate::node::shard::Shard;
use crate::node::view::ShardId;

/// A partition between two shards.
pub(in crate::node) struct Parcel {
    log: PackedLog,
    belongings: Belongings,
}

impl<H: Host> Shard<H> {
    pub(super) async fn move_to_shard(
        self: &Rc<Self>,
        moving: &Moving<H>,
        to: ShardId,
        order: &Order,
    ) -> Result<(), MoveError> {
        // A coordinator draws on its shard's producer ids, and its state cannot cross threads.
        let check_role = || match moving.partition().is_coordinating() {
            true => Err(MoveError::Coordinates),
            false => Ok(()),
        };
        check_role()?;
        moving.wind_down().await;
        moving.leave_journal().await?;
        order.ready().await?;
        check_role()?;

        self.pause(moving).await?;
        let (belongings, requests) = moving.pack();
        let parcel = Box::new(Parcel { log: moving.log().pack(), belongings });
        self.forwarding.put_first(requests);
        self.send(to, Message::Adopt(parcel)).await;
        self.host.spawn(Rc::clone(self).pass_on(to));
        Ok(())
    }

    pub(in crate::node) fn unpack(self: &Rc<Self>, Parcel { log, belongings }: Parcel) {
        self.take_in(&Partition::unpack(self, Log::unpack(&self.storage, log), belongings));
    }
}
