//! Hands libFuzzer's inputs to the target of `src/fuzz/` that `FUZZ_TARGET` names. One binary serves
//! them all, since each would hold the whole broker.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use shardlog::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn sow() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("a corpus");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| (TARGET.run)(input));
