//! The status page: its files, which are built in, and the one document that it polls.
//!
//! The document is JSON of bounded size. `assets/api.js` describes it.

mod groups;
mod listing;
mod problems;
mod query;
mod report;
#[cfg(test)]
mod tests;
mod topics;

use self::query::Query;
use crate::{Response, Scope, Source};

/// Only this origin's files may run or be fetched, and no string can be turned into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: &[(&str, &str)] = &[
    ("Content-Security-Policy", POLICY),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "no-referrer"),
];

macro_rules! assets {
    ($($content_type:literal: $($name:literal),+;)+) => {
        &[$($(($name, $content_type, include_str!(concat!("page/assets/", $name))),)+)+]
    };
}

/// Each file's name, content type and text.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "api.js", "charts.js", "cluster.js", "dom.js", "format.js", "groups.js", "history.js",
        "main.js", "node.js", "place.js", "summary.js", "topics.js", "widgets.js";
};

/// None if the path is not the page's.
pub(crate) fn respond(path: &str, query: &str, source: &mut dyn Source) -> Option<Response> {
    let response = match path {
        "/page/report" => {
            let report = report::report(&source.snapshot(Scope::Cluster), &Query::parse(query));
            Response::ok("application/json", report.to_string())
        }
        "/" => asset("index.html")?,
        _ => asset(path.strip_prefix("/page/")?)?,
    };
    Some(Response { headers: HEADERS, ..response })
}

fn asset(name: &str) -> Option<Response> {
    let &(_, content_type, text) = ASSETS.iter().find(|asset| asset.0 == name)?;
    Some(Response::ok(content_type, text))
}
