//! Which request gets which answer.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Instant;

use crate::{Health, Response, Scope, Source, metrics, page};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone)]
pub struct Routes {
    pub health: Health,
    /// With one, a request may name no other host but `localhost` or an address. That keeps out
    /// a web page whose own name has been pointed at this machine.
    pub own_name: Option<String>,
    /// Whether the metrics have series for each partition.
    pub shows_partitions: bool,
}

pub(crate) struct Request {
    path: String,
    query: String,
    pub(crate) wants_body: bool,
}

pub(crate) enum Routed {
    Answered(Response),
    /// For [`Routes::render`].
    Slow(Request),
}

impl Routes {
    /// Never blocks.
    pub(crate) fn route(&self, head: &httparse::Request<'_, '_>, request: Request) -> Routed {
        let mut hosts = head.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("host"));
        let verdict = |verdict: Result<&str, String>| match verdict {
            Ok(reason) => Response::line(200, reason),
            Err(reason) => Response::line(503, &reason),
        };
        Routed::Answered(match request.path.as_str() {
            _ if !matches!(head.method, Some("GET" | "HEAD")) => Response {
                headers: &[("Allow", "GET, HEAD")],
                ..Response::line(405, "only GET and HEAD are served")
            },
            _ if hosts.any(|host| !self.is_own(&String::from_utf8_lossy(host.value))) => {
                Response::line(
                    421,
                    "status.listener is on loopback: ask for localhost or an address",
                )
            }
            "/health" => verdict(self.health.progress(Instant::now())),
            "/ready" => verdict(self.health.readiness(Instant::now())),
            _ => return Routed::Slow(request),
        })
    }

    pub(crate) fn render(&self, request: &Request, source: &mut dyn Source) -> Response {
        let Request { path, query, .. } = request;
        let response = match path.as_str() {
            "/metrics" => {
                let text = metrics::text(&source.snapshot(Scope::Node), self.shows_partitions);
                Some(Response::ok(PROMETHEUS_TEXT, text))
            }
            _ => page::respond(path, query, source),
        };
        response.unwrap_or_else(|| Response::line(404, "there is /, /metrics, /health and /ready"))
    }

    fn is_own(&self, host: &str) -> bool {
        let Some(own_name) = &self.own_name else { return true };
        if let Some((address, _)) = host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            return address.parse::<Ipv6Addr>().is_ok();
        }
        let name = host.split_once(':').map_or(host, |(name, _)| name);
        name.parse::<Ipv4Addr>().is_ok()
            || ["localhost", own_name].iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

impl From<&httparse::Request<'_, '_>> for Request {
    fn from(head: &httparse::Request<'_, '_>) -> Self {
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Self { path: path.into(), query: query.into(), wants_body: head.method != Some("HEAD") }
    }
}
