//! A child process whose output is kept, and which never outlives the test.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::eventually_some;

/// Dropping it kills it and its descendants, and prints its output if the test is failing.
pub struct Process {
    command_line: String,
    child: Child,
    /// Leads the child's process group, and kills the group once its input closes. The kernel closes
    /// that however the test process ends, even where no destructor runs.
    watchdog: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    /// Starts `command` with no input.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_reading(command, Stdio::null())
    }

    /// Starts `command` with an input that [`send`](Self::send) writes to.
    #[track_caller]
    pub fn spawn_listening(command: &mut Command) -> Self {
        Self::spawn_reading(command, Stdio::piped())
    }

    #[track_caller]
    pub(crate) fn spawn_reading(command: &mut Command, input: Stdio) -> Self {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP; read -r _; kill -KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .spawn()
            .expect("cannot start /bin/sh");
        command.process_group(Pid::from_child(&watchdog).as_raw_nonzero().get());
        command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {:?}: {error}", command.get_program()),
        };
        let stdout = Capture::start(child.stdout.take().expect("stdout is piped"));
        let stderr = Capture::start(child.stderr.take().expect("stderr is piped"));
        Self { command_line: format!("{command:?}"), child, watchdog, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// For a few lines at a time: this has no deadline, and blocks if the pipe is full.
    #[track_caller]
    pub fn send(&mut self, text: &str) {
        let input = self.child.stdin.as_mut().expect("the process is not listening");
        input.write_all(text.as_bytes()).expect("the process has closed its input");
    }

    /// The whole lines of standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// The whole lines of standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for a line of standard error that contains `text`, and returns the first.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        let line = eventually_some(&format!("a line with {text:?}"), || {
            let ended = self.stderr.has_ended();
            let line = self.stderr().lines().find(|line| line.contains(text)).map(String::from);
            (ended || line.is_some()).then_some(line)
        });
        match line {
            Some(line) => line,
            None => panic!("the process ended without a line with {text:?}"),
        }
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its pid may be another's.
        assert!(self.is_running(), "cannot send {signal:?}: the process has ended");
        kill_process(Pid::from_child(&self.child), signal).expect("cannot send a signal");
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Waits for the exit, and for the last of the output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually_some(&format!("the exit of {}", self.command_line), || {
            self.status().filter(|_| self.stdout.has_ended() && self.stderr.has_ended())
        })
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot wait for a child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog has not been waited for, so the group's id is still ours.
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        let _ = self.watchdog.wait();
        let status = self.child.wait();
        if thread::panicking() {
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            eprintln!("---- {} ({status})", self.command_line);
            eprint!("{}{}", abridge(&self.stdout()), abridge(&self.stderr()));
        }
    }
}

/// The last lines of some output, each cut to a length that a person can read.
pub(crate) fn abridge(output: &str) -> String {
    const LINES_MAX: usize = 200;
    const LINE_CHARS_MAX: usize = 500;
    let skipped = output.lines().count().saturating_sub(LINES_MAX);
    let mut text = if skipped > 0 { format!("[{skipped} lines before]\n") } else { String::new() };
    for line in output.lines().skip(skipped) {
        text.extend(line.chars().take(LINE_CHARS_MAX));
        text.push('\n');
    }
    text
}

/// Drains a pipe on a thread, so that the writer never blocks.
struct Capture {
    text: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(pipe: impl Read + Send + 'static) -> Self {
        let text = Arc::new(Mutex::new(String::new()));
        let shared = Arc::clone(&text);
        let reader = thread::spawn(move || {
            let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
            while pipe.read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
                shared.lock().unwrap().push_str(&String::from_utf8_lossy(&line));
                line.clear();
            }
        });
        Self { text, reader }
    }

    fn text(&self) -> String {
        self.text.lock().unwrap().clone()
    }

    fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::eventually;

    fn shell(script: &str) -> Process {
        Process::spawn(Command::new("/bin/sh").args(["-c", script]))
    }

    #[test]
    fn keeps_both_outputs_and_the_status() {
        let mut process = shell("echo out; echo err >&2; exit 3");
        assert_eq!(process.wait().code(), Some(3));
        assert_eq!((process.stdout(), process.stderr()), ("out\n".into(), "err\n".into()));
    }

    #[test]
    #[should_panic(expected = "ended without a line")]
    fn stops_waiting_for_a_line_once_the_process_ends() {
        shell("echo other >&2").wait_for_line("ready");
    }

    #[test]
    fn dies_with_its_descendants_when_the_test_process_vanishes() {
        let mut process = shell("sleep 1000 & echo pid $! >&2; wait");
        let stat = format!("/proc/{}/stat", &process.wait_for_line("pid ")["pid ".len()..]);

        drop(process.watchdog.stdin.take());

        assert!(!process.wait().success());
        eventually("the descendant's end", || {
            fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "))
        });
    }
}
