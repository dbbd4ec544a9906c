//! The shipped system call filters, in a form that real processes can be started under.
//!
//! These are stricter than what is shipped: a call that is not allowed kills the process, so one
//! whose failure the broker would pass over still fails the test.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::{env, fs, thread};

use harness::Run;
use seccompiler::BpfProgram;
use serde_json::{Value, json};

use super::file;

pub struct Filter(Vec<BpfProgram>);

impl Filter {
    pub fn of_docker() -> Self {
        let text = fs::read_to_string(file("deploy/docker/seccomp.json")).unwrap();
        let profile: Value = serde_json::from_str(&text).unwrap();
        let mut rules = Vec::new();
        for group in profile["syscalls"].as_array().unwrap() {
            assert_eq!(group["action"], "SCMP_ACT_ALLOW");
            let condition = group["args"].get(0).map(|it| {
                assert_eq!(it["op"], "SCMP_CMP_MASKED_EQ");
                let op = json!({ "masked_eq": it["value"] });
                json!([{ "index": it["index"], "type": "qword", "op": op, "val": it["valueTwo"] }])
            });
            let names = group["names"].as_array().unwrap();
            rules.extend(names.iter().map(|name| json!({ "syscall": name, "args": condition })));
        }
        // The one call that is meant to fail, so that libc falls back on `clone`.
        let clone3 = json!({ "syscall": "clone3" });
        let refusal = json!({ "errno": profile["defaultErrnoRet"] });
        rules.push(clone3.clone());
        Self(vec![compile(&[clone3], refusal, json!("allow")).unwrap(), allow_only(rules)])
    }

    /// From the unit's `SystemCallFilter` lines, and the installed systemd's sets of calls.
    pub fn of_unit(unit: &str) -> Self {
        let listing = Command::new("systemd-analyze").arg("syscall-filter").run();
        let mut sets = BTreeMap::new();
        for paragraph in listing.split("\n\n") {
            let mut names = paragraph.lines().map(str::trim).filter(|it| !it.starts_with('#'));
            sets.extend(names.next().map(|set| (set, Vec::from_iter(names))));
        }

        let mut allowed = BTreeSet::from_iter(expand("@default", &sets));
        for line in unit.lines().filter_map(|line| line.strip_prefix("SystemCallFilter=")) {
            let calls = line.trim_start_matches('~').split(' ').flat_map(|it| expand(it, &sets));
            match line.starts_with('~') {
                true => calls.for_each(|call| _ = allowed.remove(call)),
                false => allowed.extend(calls),
            }
        }
        Self(vec![allow_only(allowed.iter().map(|name| json!({ "syscall": name })).collect())])
    }

    /// The processes that `work` starts inherit the filter.
    pub fn apply<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let confined = || {
            self.0.iter().for_each(|program| seccompiler::apply_filter(program).unwrap());
            work()
        };
        thread::scope(|scope| scope.spawn(confined).join().unwrap())
    }
}

fn expand<'a>(name: &'a str, sets: &BTreeMap<&str, Vec<&'a str>>) -> Vec<&'a str> {
    match name.starts_with('@') {
        true => sets[name].iter().flat_map(|member| expand(member, sets)).collect(),
        false => vec![name],
    }
}

/// Passes over the calls of other architectures, as systemd and Docker do.
fn allow_only(mut rules: Vec<Value>) -> BpfProgram {
    let program = |rules: &[Value]| compile(rules, json!("allow"), json!("kill_process"));
    rules.retain(|rule| program(std::slice::from_ref(rule)).is_ok());
    program(&rules).unwrap()
}

fn compile(rules: &[Value], on_match: Value, otherwise: Value) -> seccompiler::Result<BpfProgram> {
    let filter = json!({ "filter": rules, "match_action": on_match, "mismatch_action": otherwise });
    let (text, arch) = (json!({ "only": filter }).to_string(), env::consts::ARCH.try_into()?);
    Ok(seccompiler::compile_from_json(text.as_bytes(), arch)?.remove("only").unwrap())
}

#[test]
fn both_filters_stop_a_call_that_they_do_not_list() {
    use std::os::unix::process::ExitStatusExt;

    let unit = fs::read_to_string(file("deploy/systemd/shardlog.service")).unwrap();
    let directory = tempfile::tempdir().unwrap();
    for filter in [Filter::of_docker(), Filter::of_unit(&unit)] {
        let mut chroot = Command::new("/usr/sbin/chroot");
        chroot.arg(directory.path()).current_dir(&directory);
        let status = filter.apply(|| chroot.finish("").status);
        assert_eq!(status.signal(), Some(harness::Signal::SYS.as_raw()));
    }
}
