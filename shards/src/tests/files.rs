//! Files, directories, and the limits on their share of the kernel's workers.

use std::io::ErrorKind;

use futures_util::future::join_all;

use super::*;
use crate::fs::{self, Entry, Urgency};

#[test]
fn a_write_of_more_pieces_than_one_call_takes_reads_back() {
    on_shard(async || {
        let (file, contents) = (file_of(b"head").await, noise(MIB));
        let pieces = contents.chunks(300).map(|piece| contents.slice_ref(piece));
        file.write_at(4, pieces.chain([Bytes::new()]).collect()).await.unwrap();
        file.sync(Urgency::Foreground).await.unwrap();
        assert!(file.read_at(4, 2 * MIB).await.unwrap() == contents);
        file.truncate(3).await.unwrap();
        assert_eq!(file.read_at(0, 10).await.unwrap(), "hea");
        assert_eq!(file.read_at(10, 10).await.unwrap(), "");
    });
}

#[test]
fn names_are_made_listed_renamed_and_removed() {
    on_shard(async || {
        let root = tempfile::tempdir().unwrap();
        let [directory, old, new] = ["directory", "old", "new"].map(|name| root.path().join(name));
        fs::create_dir(&directory).await.unwrap();
        let missing = File::open(&old, Open::Existing).await.unwrap_err();
        assert_eq!(missing.kind(), ErrorKind::NotFound);
        let file = File::open(&old, Open::OrCreate).await.unwrap();
        file.write_at(0, vec!["abc".into()]).await.unwrap();
        fs::rename(&old, &new).await.unwrap();
        fs::sync_dir(root.path(), Urgency::Foreground).await.unwrap();
        File::open(&new, Open::OrCreate).await.unwrap();
        let entry = |name: &str, len_bytes| Entry { name: name.into(), len_bytes };
        let listed = fs::list(root.path()).await.unwrap();
        assert_eq!(listed, [entry("directory", None), entry("new", Some(3))]);

        File::open(&new, Open::Empty).await.unwrap();
        assert_eq!(file.read_at(0, 3).await.unwrap(), "");
        fs::remove_file(&new).await.unwrap();
        fs::remove_dir(&directory).await.unwrap();
        assert_eq!(fs::list(root.path()).await.unwrap(), []);
        let space = fs::space(root.path()).await.unwrap();
        assert!(0 < space.usable_bytes && space.usable_bytes <= space.total_bytes);
    });
}

#[test]
fn background_io_has_its_own_limit_and_syncs_stay_below_the_worker_cap() {
    on_shard(async || {
        let file = file_of(b"contents").await;
        let mut syncs = Vec::new();
        let mut in_flight = Vec::new();
        for urgency in [Urgency::Background, Urgency::Foreground] {
            for _ in 0..100 {
                syncs.push(begun(file.sync(urgency)).await);
            }
            in_flight.push(operations());
        }
        let workers = ring::WORKERS_MAX as usize;
        assert_eq!(in_flight, [workers / 4, workers / 2]);
        join_all(syncs).await.into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn a_dropped_sync_counts_until_its_completion() {
    on_shard(async || {
        let file = file_of(b"contents").await;
        for _ in 0..100 {
            drop(begun(file.sync(Urgency::Foreground)).await);
        }
        assert_eq!(operations(), ring::WORKERS_MAX as usize / 2);
        file.sync(Urgency::Foreground).await.unwrap();
    });
}
