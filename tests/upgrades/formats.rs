//! The fixtures have every format that the code writes. The metadata's records are counted in
//! `src/quorum/embedded/tests/released.rs`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use harness::Fixture;
use protocol::RecordKey;
use protocol::messages::group_log::*;
use protocol::records::Batch;

use crate::site::{file_name, files};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each file of every fixture, by its path within that.
fn stored() -> Vec<(PathBuf, Vec<u8>)> {
    let within = |fixture: Fixture| {
        let all = files(fixture.path()).into_iter();
        Vec::from_iter(
            all.map(|(path, bytes)| (path.strip_prefix(fixture.path()).unwrap().into(), bytes)),
        )
    };
    Fixture::released().into_iter().flat_map(within).collect()
}

/// The number that follows the first `name` in some source text.
fn constant(source: &str, name: &str) -> i16 {
    let (_, rest) = source.split_once(name).unwrap_or_else(|| panic!("{name:?} is gone"));
    rest.split(';').next().unwrap().parse().unwrap()
}

fn source(path: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

#[test]
fn the_fixtures_have_every_format_in_its_present_version() {
    const VERSION: &str = "const VERSION: i16 = ";
    let stored = stored();
    let require = |what: &str, is_it: &dyn Fn(&str, &[u8]) -> bool| {
        let is_kept = stored.iter().any(|(path, bytes)| is_it(path.to_str().unwrap(), bytes));
        assert!(is_kept, "no fixture has {what}: see docs/testing.md");
    };

    let mut kinds = BTreeSet::new();
    for text in files(&Path::new(ROOT).join("src")).into_values() {
        for rest in String::from_utf8_lossy(&text).split("const KIND: [u8; 4] = *b\"").skip(1) {
            let (kind, version) = (&rest[..4], constant(rest, VERSION));
            if kind != "TEST" {
                let header = [kind.as_bytes(), &version.to_be_bytes()].concat();
                require(&format!("{kind} in version {version}"), &|_, it| it.starts_with(&header));
                kinds.insert(kind.to_owned());
            }
        }
    }
    assert!(kinds.len() >= 8, "the search of the sources has found only {kinds:?}");

    let version = constant(&source("src/log/journal/format.rs"), VERSION).to_be_bytes();
    require("today's journal", &|path, it| {
        path.contains(".journal-") && it.get(8..10) == Some(&version)
    });
    let version = constant(&source("zookeeper/src/tree.rs"), VERSION).to_be_bytes();
    for node in ["head/", "controller/", "log/0", "snapshots/0"] {
        let node = format!("zookeeper/nodes/shardlog/{node}");
        require(&node, &|path, it| path.starts_with(&node) && it.starts_with(&version));
    }
    require("a piece of a snapshot", &|path, _| {
        path.contains("/snapshots/") && path.ends_with("-1/@")
    });
    for store in ["embedded", "zookeeper"] {
        for ending in [".index", ".timeindex", ".txnindex", "/moved", "-future/moved"] {
            require(ending, &|path, it| {
                path.starts_with(store) && path.ends_with(ending) && !it.is_empty()
            });
        }
        for ending in ["/sparse", "/shardlog.draining"] {
            require(ending, &|path, _| path.starts_with(store) && path.ends_with(ending));
        }
    }
    require("a name tag", &|path, _| path.ends_with("/meta.properties"));
}

#[test]
fn the_fixtures_have_every_record_of_the_groups() {
    let mut types = BTreeSet::new();
    for (path, bytes) in stored() {
        if path.parent().is_some_and(|it| it.ends_with("__consumer_offsets-0"))
            && file_name(&path).ends_with(".log")
        {
            let mut rest = bytes::Bytes::from(bytes);
            while let Some(batch) = Batch::parse(rest.clone()) {
                rest = rest.slice(batch.header.size_bytes()..);
                let records =
                    batch.to_records().unwrap().into_iter().filter(|_| !batch.header.is_control());
                types.extend(
                    records.map(|record| protocol::leading_number(&record.key.unwrap()).unwrap()),
                );
            }
        }
    }
    let schemas = source("protocol/src/messages/group_log.rs");
    let all = schemas.split("const TYPE: i16").skip(1).map(|rest| constant(rest, " = "));
    let missing = Vec::from_iter(all.filter(|it| !types.contains(it)));
    assert!(
        types.contains(&OffsetCommitKey::TYPE) && missing.is_empty(),
        "no fixture has {missing:?}"
    );
}
