//! Headless Chromium with one page, driven through `tests/browser/browser.js`.

use std::process::Command;

use harness::{Process, eventually, eventually_some};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Browser {
    process: Process,
    answers: usize,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("node");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/browser.js"));
        let process = Process::spawn_listening(command.env("TMPDIR", profile.path()));
        let mut browser = Self { process, answers: 0, _profile: profile };
        browser.ask("open", &[url]);
        browser
    }

    /// Runs one of the script's commands, and returns its result.
    #[track_caller]
    pub fn ask(&mut self, command: &str, arguments: &[&str]) -> Value {
        self.process.send(&format!("{}\n", json!([command, arguments])));
        let answer = eventually_some("the browser's answer", || {
            assert!(self.process.is_running(), "the browser has failed at {command}");
            self.process.stdout().lines().nth(self.answers).map(String::from)
        });
        self.answers += 1;
        serde_json::from_str(&answer).unwrap()
    }

    /// The text of each visible element that matches.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.ask("texts", &[selector])).unwrap()
    }

    #[track_caller]
    pub fn wait_until(&mut self, selector: &str, is_right: impl Fn(&[String]) -> bool) {
        let mut shown = Vec::new();
        eventually(&format!("the right text in {selector}"), || {
            let texts = self.texts(selector);
            if texts != shown {
                println!("{selector}: {texts:?}");
                shown = texts;
            }
            is_right(&shown)
        });
    }

    /// Waits until the elements that match have just these texts.
    #[track_caller]
    pub fn expect(&mut self, selector: &str, expected: &[&str]) {
        self.wait_until(selector, |texts| texts == expected);
    }

    /// Waits until one of the elements that match has this among its text.
    #[track_caller]
    pub fn expect_some(&mut self, selector: &str, part: &str) {
        self.wait_until(selector, |texts| texts.iter().any(|text| text.contains(part)));
    }
}
