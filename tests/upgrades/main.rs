//! What earlier releases have stored opens whole, and what later ones store is refused untouched.
//!
//! A release's fixture holds the directories of three small clusters, and for each the [`facts`]
//! that it answered before it was stopped. `tests/fixtures/write` makes one.

mod administered;
mod contents;
mod coordinated;
mod facts;
mod formats;
mod later;
mod questions;
mod records;
mod resume;
mod site;

use harness::Fixture;

use crate::site::{Clock, Site, Store};

const BINARY: &str = env!("CARGO_BIN_EXE_shardlog");

#[test]
fn every_release_opens_whole_on_the_embedded_quorum() {
    Fixture::released().iter().for_each(|fixture| open(fixture, Store::Embedded));
}

#[cfg(feature = "stock-clients")]
#[test]
fn every_release_opens_whole_on_zookeeper() {
    Fixture::released().iter().for_each(|fixture| open(fixture, Store::ZooKeeper));
}

#[test]
fn every_releases_import_opens_whole() {
    Fixture::released().iter().for_each(|fixture| open(fixture, Store::Imported));
}

/// Keeps the writer of fixtures working between releases.
#[test]
fn what_this_release_writes_opens_whole() {
    let fixture = Fixture::empty("today");
    contents::write(&fixture, Store::Embedded, Clock::Real);
    open(&fixture, Store::Embedded);
}

#[test]
#[ignore = "tests/fixtures/write runs it, once for each release"]
fn write_this_releases_fixture() {
    let fixture = Fixture::empty(env!("CARGO_PKG_VERSION"));
    let archive = fixture.archive();
    assert!(!archive.exists(), "{archive:?} exists, and is never replaced: raise the version");
    contents::write(&fixture, Store::Embedded, Clock::Future);
    contents::write(&fixture, Store::ZooKeeper, Clock::Future);
    contents::import(&fixture);
    for store in [Store::Embedded, Store::ZooKeeper, Store::Imported] {
        open(&fixture, store);
    }
    fixture.keep();
}

fn open(fixture: &Fixture, store: Store) {
    eprintln!("opening {store:?} of release {}", fixture.release());
    let mut site = Site::restore(fixture, store);
    site.dump();
    site.start_all();
    facts::require(&site, &facts::load(&store.directory(fixture)));
    if store != Store::Imported {
        resume::go_on(&site);
    }
    site.stop_and_require_no_damage();
}
