//! `disks`, on the filesystem that holds a made-up tree.

use std::fs::File;
use std::time::Duration;

use super::*;
use crate::text::MIB;
use crate::{Bounds, Report, disks};

const BOUNDS: Bounds = Bounds { time: Duration::from_secs(1), bytes: 12 * MIB, even_in_use: false };

#[test]
fn each_directory_is_measured_within_its_bounds_and_left_as_it_was() {
    let (tree, _) = one_socket();
    tree.put("/data/a/t-0/00000000000000000000.log", "records");
    let (broker, before) = (broker(&["/data/a", "/data/b/not/made"]), tree.snapshot());
    // With no time, each file gets one block.
    for (time, written_mib) in [(BOUNDS.time, 4..=8), (Duration::ZERO, 4..=4)] {
        let measured = disks(&tree.host(), &broker, Bounds { time, ..BOUNDS }, |_| {}).unwrap();
        assert_eq!(measured.directories.len(), 2);
        for directory in &measured.directories {
            let figures = directory.figures.as_ref().unwrap_or_else(|| panic!("{measured}"));
            assert!(written_mib.contains(&(figures.written_bytes / MIB)), "{measured}");
            assert!(figures.write_bytes_per_second > 0.0 && figures.read_bytes_per_second > 0.0);
            assert!(figures.syncs > 0 && figures.sync_ms_p50 <= figures.sync_ms_max);
        }
    }
    assert_eq!(tree.snapshot(), before);
}

#[test]
fn a_directory_in_use_or_without_room_is_left_out_with_its_reason() {
    let (tree, broker) = one_socket();
    let held = File::open(tree.at("/data/a")).unwrap();
    held.lock().unwrap();
    let errors = |bounds| {
        let measured = disks(&tree.host(), &broker, bounds, |_| {}).unwrap();
        let has_failures = measured.has_failures();
        let errors: Vec<_> = measured.directories.into_iter().flat_map(|it| it.error).collect();
        assert_eq!(has_failures, !errors.is_empty());
        errors
    };
    let brief = Bounds { time: Duration::ZERO, ..BOUNDS };
    assert_eq!(errors(brief), ["a broker is using it: stop that, or give --even-in-use"]);
    assert_eq!(errors(Bounds { even_in_use: true, ..brief }), [""; 0]);
    assert_eq!(
        errors(Bounds { bytes: MIB, ..brief })[1],
        "measuring takes 8 MiB, and may use 1 MiB"
    );
}
