//! Starting a node's HTTP server.

use std::io;
use std::net::TcpListener;

use status::{Health, Routes};

use super::{Failure, sockets};
use crate::config::{Notice, StatusSettings};
use crate::monitor::{Monitor, Subject};

/// Call it on the control cores, which its threads inherit. It adds to `notices` rather than log,
/// so that a start that is refused still ends with one line.
pub(super) fn serve(
    settings: &StatusSettings,
    health: &Health,
    notices: &mut Vec<Notice>,
) -> Result<Subject, Failure> {
    let subject = Subject::default();
    let Some((host, port)) = &settings.listener else { return Ok(subject) };
    shards::start_timing();
    let start = |listener: TcpListener| {
        let address = listener.local_addr()?;
        let routes = Routes {
            health: health.clone(),
            own_name: address.ip().is_loopback().then(|| host.to_string()),
            shows_partitions: settings.shows_partitions,
        };
        status::serve(listener, routes, Monitor::new(health.clone(), subject.clone()))?;
        io::Result::Ok(address)
    };
    notices.push(match sockets::bind_patiently(host, *port, TcpListener::bind).and_then(start) {
        Ok(address) => Notice::Info(format!("status and metrics are at http://{address}/")),
        Err(error) if settings.is_listener_given => {
            return Err(format!("cannot listen on status.listener {host}:{port}: {error}").into());
        }
        Err(error) => Notice::Warning(format!(
            "there are no metrics and no status page, since {host}:{port} cannot be used: {error}. \
             Set status.listener to another address, or to off"
        )),
    });
    Ok(subject)
}
