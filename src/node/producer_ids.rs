//! The producer ids that a shard has at hand, from blocks that the controller hands out.

use std::rc::Rc;

use protocol::ProducerId;

use super::message::ControlMessage;
use super::shard::Shard;
use crate::host::{Host, timeout};

/// Below this many producer ids, a shard with a transaction coordinator asks for a new block.
const PRODUCER_IDS_STOCK: i64 = 100;

impl<H: Host> Shard<H> {
    /// An id that no producer has had, unless the controller cannot be reached.
    pub(crate) async fn new_producer_id(&self) -> Option<ProducerId> {
        let from_block = async {
            self.refill_producer_ids(1).await;
            self.producer_ids.borrow_mut().next().map(ProducerId)
        };
        timeout(&self.host, self.settings.session_timeout, from_block).await.flatten()
    }

    /// Keeps ids at hand for coordinators, which cannot wait for them.
    pub(super) fn stock_producer_ids(self: &Rc<Self>) {
        if self.lacks_producer_ids(PRODUCER_IDS_STOCK)
            && self.producer_id_turn.try_acquire().is_some()
        {
            let shard = Rc::clone(self);
            self.host.spawn(async move {
                let refill = shard.refill_producer_ids(PRODUCER_IDS_STOCK);
                timeout(&shard.host, shard.settings.session_timeout, refill).await;
            });
        }
    }

    async fn refill_producer_ids(&self, count_min: i64) {
        let _turn = self.producer_id_turn.acquire().await;
        if self.lacks_producer_ids(count_min)
            && let Some(block) = self.mailboxes.ask_control(ControlMessage::ProducerIds).await
        {
            self.producer_ids.replace(block);
        }
    }

    fn lacks_producer_ids(&self, count_min: i64) -> bool {
        let ids = self.producer_ids.borrow();
        ids.end - ids.start < count_min
    }
}
