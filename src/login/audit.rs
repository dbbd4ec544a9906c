//! The audit log's lines for logins. Those for failures come at a bounded rate.

use security::sasl::{Mechanism, Refusal};

use super::Admission;
use crate::acl::Audit;
use crate::config::Gate;
use crate::host::Host;

const NAME_CHARS_MAX: usize = 100;

thread_local! {
    /// Apart from the share of denials, which a flood of failed logins must not hide.
    static FAILURES: Audit = Audit::default();
}

pub(super) fn admitted<H: Host>(
    host: &H,
    socket: &H::Socket,
    admission: &Admission,
    is_renewal: bool,
) {
    let Admission { principal, mechanism, .. } = admission;
    let (again, peer) = (if is_renewal { " again" } else { "" }, host.peer(socket));
    tracing::debug!(target: "audit", "{principal} has logged in{again} by {mechanism} from {peer}");
}

pub(crate) fn failed<H: Host>(
    host: &H,
    socket: &H::Socket,
    gate: &Gate,
    mechanism: Option<Mechanism>,
    Refusal { user, reason }: &Refusal,
) {
    let Some(unlogged) = FAILURES.with(|failures| failures.take_line(host.now())) else { return };
    let shown = |name: &String| String::from_iter(name.chars().take(NAME_CHARS_MAX));
    tracing::info!(
        target: "audit",
        unlogged = (unlogged > 0).then_some(unlogged),
        "a login{}{} from {} on {} has failed: {reason}",
        mechanism.map_or_else(String::new, |mechanism| format!(" by {mechanism}")),
        user.as_ref().map_or_else(String::new, |name| format!(" as {:?}", shown(name))),
        host.peer(socket),
        gate.listener,
    );
}
