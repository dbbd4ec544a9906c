//! Runs a command to its end, within a deadline.

use std::io::{Seek, Write};
use std::process::{Command, ExitStatus};

use crate::Process;
use crate::process::abridge;

/// Ways to run a [`Command`] that fail the test, showing the output, rather than hang it.
pub trait Run {
    /// Feeds it `input` and waits for it to end, well or badly.
    fn finish(&mut self, input: &str) -> Finished;

    /// Requires success, and returns the standard output.
    #[track_caller]
    fn run(&mut self) -> String {
        self.run_with_input("")
    }

    /// Feeds it `input`, requires success, and returns the standard output.
    fn run_with_input(&mut self, input: &str) -> String;
}

/// What a command left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Run for Command {
    #[track_caller]
    fn finish(&mut self, input: &str) -> Finished {
        // Writing to a pipe could block past the deadline.
        let mut file = tempfile::tempfile().expect("cannot create a temporary file");
        file.write_all(input.as_bytes()).and_then(|()| file.rewind()).expect("cannot save input");
        let mut process = Process::spawn_reading(self, file.into());
        Finished { status: process.wait(), stdout: process.stdout(), stderr: process.stderr() }
    }

    #[track_caller]
    fn run_with_input(&mut self, input: &str) -> String {
        let Finished { status, stdout, stderr } = self.finish(input);
        assert!(status.success(), "{self:?}: {status}\n{}{}", abridge(&stdout), abridge(&stderr));
        stdout
    }
}
