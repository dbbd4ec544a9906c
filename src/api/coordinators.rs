//! FindCoordinator, and the way from a handler to a coordinator.

use protocol::ErrorCode;

use super::Context;
use crate::coordinator::Call;
use crate::host::Host;

impl<H: Host> Context<'_, H> {
    /// Calls the coordinator of a group or a transactional id, if it is on this broker.
    pub(super) async fn coordinate<C: Call>(
        &self,
        key: &str,
        call: C,
    ) -> Result<C::Answer, ErrorCode> {
        let _ = (key, call);
        Err(ErrorCode::NOT_COORDINATOR)
    }

    /// Calls every coordinator of its kind that is on this broker.
    pub(super) async fn coordinate_all<C: Call + Clone>(
        &self,
        call: C,
    ) -> Vec<Result<C::Answer, ErrorCode>> {
        let _ = call;
        Vec::new()
    }
}
