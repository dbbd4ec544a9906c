//! `shardlog completions` and `shardlog man-pages`, made from the commands' own definitions.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Command, Failure};

pub(super) fn print_completions(shell: Shell) -> Result<(), Failure> {
    // The generator panics if its output fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "shardlog", &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn write_man_pages(directory: &Path) -> Result<(), Failure> {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Command::command(), directory))
        .map_err(|error| format!("cannot write to {directory:?}: {error}").into())
}
