//! Which connection a follower fetches on. Replicas that are catching up have ones of their own,
//! so that their large, cold and throttled responses never hold up an acknowledgement.

use std::time::Duration;

use crate::config::Rate;
use crate::host::Host;
use crate::node::shard::Shard;
use crate::node::throttle::Credit;

/// Smaller fetches cost more in round trips than they gain in smoothness.
const THROTTLED_BYTES_MIN: usize = 128 * 1024;

/// A throttled lane looks at least this often for a new limit, and for whether it is still needed.
const THROTTLED_PAUSE_MAX: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::node) enum Lane {
    InSync,
    /// At a low share of the core, and within a limit if there is one.
    CatchingUp(Option<Rate>),
}

impl Lane {
    pub(super) const ALL: [Self; 4] = [
        Self::InSync,
        Self::CatchingUp(None),
        Self::CatchingUp(Some(Rate::Follower)),
        Self::CatchingUp(Some(Rate::Balancer)),
    ];

    /// How much the next fetch may ask for. None, after a pause, if it must not be sent yet.
    pub(super) async fn wait_for_turn<H: Host>(self, shard: &Shard<H>) -> Option<usize> {
        let bytes_max = shard.settings.replica_fetch_response_bytes_max;
        match self.spend(shard, 0) {
            None => Some(bytes_max),
            Some(Credit::Bytes(bytes)) => Some(bytes.max(THROTTLED_BYTES_MIN).min(bytes_max)),
            Some(Credit::After(wait)) => {
                shard.host.sleep(wait.clamp(Duration::from_millis(1), THROTTLED_PAUSE_MAX)).await;
                None
            }
        }
    }

    /// None if there is no limit.
    pub(super) fn spend<H: Host>(self, shard: &Shard<H>, bytes: usize) -> Option<Credit> {
        let Self::CatchingUp(Some(rate)) = self else { return None };
        shard.spend(rate, bytes)
    }
}
