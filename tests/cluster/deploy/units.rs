//! The systemd units, and the settings file that they start from.

use std::fs;
use std::process::Command;

use harness::Run;

use super::filters::Filter;
use super::{Lone, file};
use crate::BINARY;

#[test]
fn systemd_accepts_the_units_without_a_warning() {
    let directory = tempfile::tempdir().unwrap();
    let units = ["shardlog.service", "shardlog-tune.service"].map(|name| {
        let text = fs::read_to_string(file("deploy/systemd").join(name)).unwrap();
        let copy = directory.path().join(name);
        fs::write(&copy, text.replace("/usr/bin/shardlog", BINARY)).unwrap();
        copy
    });
    let verdict =
        Command::new("systemd-analyze").args(["verify", "--man=no"]).args(units).finish("");
    // It also remarks on the host's own units.
    assert!(verdict.status.success() && !verdict.stderr.contains("shardlog"), "{verdict:?}");
}

#[test]
fn the_units_commands_work_under_its_system_call_filter() {
    let unit = fs::read_to_string(file("deploy/systemd/shardlog.service")).unwrap();
    let (filter, settings) = (Filter::of_unit(&unit), file("deploy/server.properties"));
    let home = tempfile::tempdir().unwrap();
    let command = || {
        let mut command = Command::new(BINARY);
        command.current_dir(&home);
        command
    };
    let check = filter.apply(|| {
        command().args(["tune", "check", "--override=log.dirs=data"]).arg(&settings).finish("")
    });
    assert!(matches!(check.status.code(), Some(0 | 3)), "{check:?}");
    filter.apply(|| Lone::spawn(command(), &settings)).assert_serves_and_stops();
}

#[test]
fn the_settings_that_are_commented_out_are_all_known() {
    let text = fs::read_to_string(file("deploy/server.properties")).unwrap();
    let reference = fs::read_to_string(file("docs/settings.md")).unwrap();
    let settings = text.lines().filter_map(|line| line.trim_start_matches('#').split_once('='));
    let names = Vec::from_iter(settings.map(|(name, _)| name).filter(|it| !it.starts_with(' ')));
    assert!(names.contains(&"node.id"), "{names:?}");
    for name in names {
        assert!(reference.contains(&format!("\n| `{name}` |")), "{name} is not a setting");
    }
}
