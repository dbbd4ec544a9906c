//! One client's transactional producers, taken a step at a time.

use harness::{Broker, Process, eventually_some};

use crate::driver::Driver;
use crate::record::Record;

pub struct Transactor {
    process: Process,
    steps: usize,
}

impl Transactor {
    pub fn start(driver: Driver, broker: &Broker) -> Self {
        Self {
            process: Process::spawn_listening(&mut driver.command(broker.address(), "transact")),
            steps: 0,
        }
    }

    /// Requires that each step succeeds. The `driver` script describes them.
    #[track_caller]
    pub fn run(&mut self, steps: &[&str]) {
        for step in steps {
            assert_eq!(self.answer(step), "ok", "to {step:?}");
        }
    }

    #[track_caller]
    pub fn write(&mut self, name: &str, records: &[Record]) {
        for record in records {
            self.run(&[&format!("write {name} {}", record.to_line())]);
        }
    }

    #[track_caller]
    pub fn answer(&mut self, step: &str) -> String {
        self.process.send(&format!("{step}\n"));
        self.steps += 1;
        eventually_some(&format!("the answer to {step:?}"), || {
            assert!(self.process.is_running(), "the client has failed at {step:?}");
            self.process.stdout().lines().nth(self.steps - 1).map(String::from)
        })
    }
}
