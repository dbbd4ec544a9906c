//! What `tests/fuzz` drives. Each target takes any bytes, and panics if the code under it misbehaves.
//!
//! A checksum would hide all that lies behind it, so the targets mend those of their inputs.

mod batches;
mod draw;
mod files;
mod frames;
mod imports;
mod logins;
mod node;
mod peers;
mod properties;
mod requests;
mod settings;

use std::path::PathBuf;

pub(crate) use frames::Subject;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),*) => {
        pub const TARGETS: &[Target] =
            &[$(Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }),*];

        /// The seeds, and a few of their mutants, keep each target working between two fuzz runs.
        #[cfg(test)]
        mod tests {
            $(#[test]
            fn $name() {
                super::try_mutants(super::$name::run, super::$name::seeds());
            })*
        }
    };
}

targets!(frames, requests, batches, files, imports, peers, logins, properties, settings);

#[cfg(test)]
fn try_mutants(run: fn(&[u8]), mut seeds: Vec<Vec<u8>>) {
    let mut rng = fastrand::Rng::with_seed(0);
    assert!(!seeds.is_empty());
    rng.shuffle(&mut seeds);
    for mut input in seeds.into_iter().take(30) {
        run(&input);
        let place = rng.usize(..input.len());
        input[place] ^= 1 << rng.u8(..8);
        run(&input);
    }
}

/// A directory, for parsers that read paths.
struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Self {
        let name =
            format!("shardlog-fuzz-{}-{:?}", std::process::id(), std::thread::current().id());
        let path = std::env::temp_dir().join(name);
        std::fs::create_dir_all(&path).expect("a temporary directory");
        Self(path)
    }

    fn file(&self, contents: &[u8]) -> PathBuf {
        let path = self.0.join("input");
        std::fs::write(&path, contents).expect("a temporary file");
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}
