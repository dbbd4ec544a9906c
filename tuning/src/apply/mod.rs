//! `apply` and `undo`: changing the kernel's settings, and putting them back.

mod report;
mod saved;
mod script;

use std::io;
use std::path::Path;

pub use report::Changes;
pub(crate) use report::{Outcome, Row};
use rustix::io::Errno;
use saved::{Original, Saved};
pub use script::script;

use crate::host::value_of;
use crate::knobs::{Change, Knob, Situation};
use crate::survey::Survey;
use crate::{Broker, Error, Host};

/// Makes the changes that `check` asks for. All the old values are on disk before the first.
pub fn apply(host: &Host, broker: &Broker) -> Result<Changes, Error> {
    let knobs = knobs(host, broker)?;
    let mut saved = Saved::lock(host)?;
    saved.add(host, knobs.iter().filter_map(Knob::change).flat_map(|change| &change.touches))?;
    let mut rows: Vec<_> = knobs.iter().map(Row::of).collect();
    for (knob, row) in knobs.iter().zip(&mut rows) {
        if let Some(change) = knob.change() {
            row.end(make(host, change));
        }
    }
    let note = (!saved.originals.is_empty()).then(|| {
        format!(
            "The old values are in {}, for `shardlog tune undo`. A reboot undoes the changes too.",
            saved.path.display()
        )
    });
    Ok(Changes { rows, note })
}

/// What [`apply`] would do.
pub fn preview(host: &Host, broker: &Broker) -> Result<Changes, Error> {
    let rows = knobs(host, broker)?.iter().map(Row::of).collect();
    Ok(Changes { rows, note: Some("This was a dry run: nothing has changed.".into()) })
}

/// Puts back what was there before the first [`apply`] since the boot.
pub fn undo(host: &Host) -> Result<Changes, Error> {
    let mut saved = Saved::lock(host)?;
    let note = saved.why_empty();
    // All are read first, since restoring one file can restore another.
    let mut rows: Vec<_> = saved.originals.iter().map(|it| Row::back_to(host, it)).collect();
    let mut failed = Vec::new();
    for (original, row) in std::mem::take(&mut saved.originals).into_iter().zip(&mut rows) {
        if row.outcome == Outcome::Skipped {
            continue;
        }
        match restore(host, &original) {
            Ok(()) if row.outcome == Outcome::Kept => {}
            Ok(()) => row.end((Outcome::Changed, None)),
            Err(error) => {
                row.end((Outcome::Failed, Some(error.to_string())));
                failed.push(original);
            }
        }
    }
    let retry = (!failed.is_empty()).then(|| "What failed stays saved, for another try.".into());
    saved.replace(failed)?;
    Ok(Changes { rows, note: note.or(retry) })
}

/// What [`undo`] would do.
pub fn preview_undo(host: &Host) -> Result<Changes, Error> {
    let saved = Saved::read(host)?;
    let rows = saved.originals.iter().map(|original| Row::back_to(host, original)).collect();
    let note = saved.why_empty().or(Some("This was a dry run: nothing has changed.".into()));
    Ok(Changes { rows, note })
}

fn knobs(host: &Host, broker: &Broker) -> Result<Vec<Knob>, Error> {
    let survey = Survey::take(host, broker)?;
    let situation = Situation::new(host, broker, &survey);
    situation.layout.verify(&survey.cpus.usable)?;
    Ok(situation.topics().into_iter().flat_map(|topic| topic.knobs).collect())
}

fn make(host: &Host, Change { path, wanted, .. }: &Change) -> (Outcome, Option<String>) {
    let is_managed = |error: &io::Error| {
        path.starts_with("/proc/irq")
            && matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::PERM))
    };
    match set(host, path, wanted) {
        Ok(()) => (Outcome::Changed, None),
        Err(error) if is_managed(&error) => {
            (Outcome::Skipped, Some("the kernel places this interrupt itself".into()))
        }
        Err(error) => (Outcome::Failed, Some(error.to_string())),
    }
}

/// Writes a value, unless it is there, and reads it back.
fn set(host: &Host, path: &Path, value: &str) -> io::Result<()> {
    if value_of(&host.text(path)?) != value {
        host.write(path, &format!("{value}\n"))?;
    }
    match value_of(&host.text(path)?) {
        now if now == value => Ok(()),
        now => Err(io::Error::other(format!("it reads back as {now}"))),
    }
}

fn restore(host: &Host, Original { path, text, .. }: &Original) -> io::Result<()> {
    let value = value_of(text);
    set(host, path, &value)?;
    // A kernel puts the value back among its choices or tabs. A plain file just holds it.
    let now = host.text(path)?;
    if now != *text && now == format!("{value}\n") {
        host.write(path, text)?;
    }
    Ok(())
}
