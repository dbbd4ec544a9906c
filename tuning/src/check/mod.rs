//! `check`: what is wrong with the host, why it matters, and how to fix it.

mod directories;
mod layout;
mod process;

use std::fmt;

use crate::knobs::{Advice, Change, Knob, Situation, Topic};
use crate::survey::Survey;
use crate::text::{count, join, paragraph, table};
use crate::{Broker, Error, Host, Report};

/// Checks the host for the layout that the broker's settings have. It changes nothing.
pub fn check(host: &Host, broker: &Broker) -> Result<Findings, Error> {
    Ok(judge(&Situation::new(host, broker, &Survey::take(host, broker)?)))
}

pub(crate) fn judge(situation: &Situation) -> Findings {
    let mut findings = process::check(situation);
    findings.extend(layout::check(situation));
    findings.extend(directories::check(&situation.survey.directories));
    findings.extend(situation.topics().into_iter().map(Finding::of_topic));
    let status = findings.iter().map(|finding| finding.status).max().unwrap_or(Status::Ok);
    Findings { status, findings }
}

#[derive(Debug, serde::Serialize)]
pub struct Findings {
    /// The worst of them.
    status: Status,
    pub(crate) findings: Vec<Finding>,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub found: String,
    pub why: Option<&'static str>,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    /// It does not apply to this host, or cannot be seen or set on it.
    Skipped,
    Ok,
    /// The broker runs, but worse than it could.
    Warning,
    /// The broker cannot start or write, or may lose what it has acknowledged.
    Failure,
}

impl Findings {
    pub fn has_warnings(&self) -> bool {
        self.status >= Status::Warning
    }
}

impl Finding {
    fn ok(check: &'static str, found: impl Into<String>) -> Self {
        Self { check, status: Status::Ok, found: found.into(), why: None, fix: None }
    }

    fn skipped(check: &'static str, reason: impl Into<String>) -> Self {
        Self { status: Status::Skipped, ..Self::ok(check, reason) }
    }

    fn warn(self, why: &'static str, fix: impl Into<String>) -> Self {
        Self { status: Status::Warning, why: Some(why), fix: Some(fix.into()), ..self }
    }

    fn fail(self, why: &'static str, fix: impl Into<String>) -> Self {
        Self { status: Status::Failure, ..self.warn(why, fix) }
    }

    fn of_topic(Topic { name: check, why, knobs }: Topic) -> Self {
        let (mut wrong, mut wishes, mut right, mut skipped) = (vec![], vec![], vec![], vec![]);
        for Knob { name, advice } in knobs {
            let about = |text: String, link: &str| match name == check {
                true => text,
                false => format!("{name}{link}{text}"),
            };
            match advice {
                Advice::Keep { now } => right.push(about(now, " is ")),
                Advice::Skip { reason, is_wrong: true } => wrong.push(about(reason, ": ")),
                Advice::Skip { reason, .. } => skipped.push(about(reason, ": ")),
                Advice::Change(Change { now, meaning, wanted, .. }) => {
                    wrong.push(about(join([now].into_iter().chain(meaning), ", so "), " is "));
                    wishes.push(format!("{name} to {wanted}"));
                }
            }
        }
        if !wrong.is_empty() {
            let fix = if wishes.is_empty() {
                "That is up to the firmware, the hypervisor or the kernel's build: see `dmesg`."
                    .into()
            } else {
                format!("Run `shardlog tune apply`, which sets {}.", some_of(&wishes))
            };
            Self::ok(check, some_of(&wrong)).warn(why, fix)
        } else if right.is_empty() {
            Self::skipped(check, some_of(&skipped))
        } else {
            Self::ok(check, some_of(&[right, skipped].concat()))
        }
    }
}

fn some_of(items: &[String]) -> String {
    match items {
        [first, _, _, _, ..] => format!("{first}, and {} more", items.len() - 1),
        all => all.join("; "),
    }
}

impl Report for Findings {
    fn has_failures(&self) -> bool {
        self.status == Status::Failure
    }
}

impl Status {
    fn label(self) -> &'static str {
        match self {
            Self::Skipped => "-",
            Self::Ok => "ok",
            Self::Warning => "WARN",
            Self::Failure => "FAIL",
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |it: &Finding| [it.status.label().into(), it.check.into(), it.found.clone()];
        writeln!(f, "{}\n", table(["", "check", "found"], self.findings.iter().map(row)))?;
        let with = |status| self.findings.iter().filter(move |finding| finding.status == status);
        for Finding { check, status, found, why, fix } in
            with(Status::Failure).chain(with(Status::Warning))
        {
            let label = format!("{}  ", status.label());
            writeln!(f, "{}", paragraph(&label, &format!("{check}: {found}")))?;
            writeln!(f, "{}", paragraph("      Why: ", why.unwrap_or_default()))?;
            writeln!(f, "{}\n", paragraph("      Fix: ", fix.as_deref().unwrap_or_default()))?;
        }
        let counts = [
            count(with(Status::Failure).count(), "failure"),
            count(with(Status::Warning).count(), "warning"),
            format!("{} ok", with(Status::Ok).count()),
            format!("{} skipped", with(Status::Skipped).count()),
        ];
        write!(f, "{}.", join(counts, ", "))
    }
}
