//! What `apply` or `undo` did, or would do, with each setting.

use std::fmt;
use std::path::PathBuf;

use super::saved::Original;
use crate::host::value_of;
use crate::knobs::{Advice, Knob};
use crate::text::{join, paragraph, table};
use crate::{Host, Report};

#[derive(Debug, serde::Serialize)]
pub struct Changes {
    #[serde(rename = "settings")]
    pub(crate) rows: Vec<Row>,
    pub(crate) note: Option<String>,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct Row {
    pub name: String,
    pub path: Option<PathBuf>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub outcome: Outcome,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    WouldChange,
    Changed,
    /// It was right already.
    Kept,
    Skipped,
    Failed,
}

impl Row {
    pub(super) fn of(Knob { name, advice }: &Knob) -> Self {
        let name = name.clone();
        let row =
            Self { name, path: None, from: None, to: None, outcome: Outcome::Kept, reason: None };
        match advice {
            Advice::Keep { now } => Self { from: Some(now.clone()), ..row },
            Advice::Skip { reason, .. } => {
                Self { outcome: Outcome::Skipped, reason: Some(reason.clone()), ..row }
            }
            Advice::Change(change) => Self {
                path: Some(change.path.clone()),
                from: Some(change.now.clone()),
                to: Some(change.wanted.clone()),
                outcome: Outcome::WouldChange,
                ..row
            },
        }
    }

    pub(super) fn back_to(host: &Host, Original { name, path, text }: &Original) -> Self {
        let (from, to) = (host.value(path), Some(value_of(text)));
        let (outcome, reason) = if !host.has(path) {
            (Outcome::Skipped, Some("it is no longer there".into()))
        } else if from == to {
            (Outcome::Kept, None)
        } else {
            (Outcome::WouldChange, None)
        };
        Self { name: name.clone(), path: Some(path.clone()), from, to, outcome, reason }
    }

    pub(super) fn end(&mut self, (outcome, reason): (Outcome, Option<String>)) {
        (self.outcome, self.reason) = (outcome, reason);
    }
}

impl Outcome {
    const ALL: [Self; 5] =
        [Self::WouldChange, Self::Changed, Self::Kept, Self::Skipped, Self::Failed];

    fn label(self) -> &'static str {
        match self {
            Self::WouldChange => "to change",
            Self::Changed => "changed",
            Self::Kept => "right already",
            Self::Skipped => "skipped",
            Self::Failed => "FAILED",
        }
    }
}

impl Report for Changes {
    fn has_failures(&self) -> bool {
        self.rows.iter().any(|row| row.outcome == Outcome::Failed)
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |Row { name, from, to, outcome, reason, .. }: &Row| {
            let result = join([outcome.label()].into_iter().chain(reason.as_deref()), ": ");
            [name.clone(), from.clone().unwrap_or_default(), to.clone().unwrap_or_default(), result]
        };
        let is_change = |row: &&Row| !matches!(row.outcome, Outcome::Kept | Outcome::Skipped);
        let changes: Vec<_> = self.rows.iter().filter(is_change).map(cells).collect();
        if !changes.is_empty() {
            writeln!(f, "{}\n", table(["setting", "from", "to", "result"], changes))?;
        }
        let skip =
            |Row { name, reason, .. }: &Row| [name.clone(), reason.clone().unwrap_or_default()];
        let mut skips = self.rows.iter().filter(|row| row.outcome == Outcome::Skipped).peekable();
        if skips.peek().is_some() {
            writeln!(f, "{}\n", table(["skipped", "because"], skips.map(skip)))?;
        }
        let tally = |outcome: Outcome| {
            let count = self.rows.iter().filter(|row| row.outcome == outcome).count();
            (count > 0).then(|| format!("{count} {}", outcome.label()))
        };
        let tallies = join(Outcome::ALL.into_iter().filter_map(tally), ", ");
        let sentences = (!self.rows.is_empty()).then(|| format!("{tallies}."));
        f.write_str(&paragraph("", &join(sentences.iter().chain(&self.note), " ")))
    }
}
