//! `plan`: a layout for this host, with the reason for each choice.

mod drawing;
mod rules;

use std::collections::BTreeMap;
use std::fmt::{self, Write};

pub(crate) use rules::{Proposal, propose};

use crate::survey::{Cpus, Directory, Nic, Survey};
use crate::text::{join, paragraph, table};
use crate::{Broker, Cores, Error, Host, Layout, Report};

/// Proposes a layout, whichever the broker's settings have now.
pub fn plan(host: &Host, broker: &Broker) -> Result<Plan, Error> {
    if !broker.has_shards {
        let problem = "this node is only a controller, so it has no shards to lay out";
        return Err(Error::Refused(problem.into()));
    }
    let survey = Survey::take(host, broker)?;
    let Proposal { layout, choices, mut notes } = propose(&survey, broker);
    let Survey { cpus, directories, nics, .. } = survey;
    if !(&layout.all() - &cpus.affinity).is_empty() {
        notes.push(format!(
            "No process starts with isolated CPUs. Run the broker under `taskset -c {0}`, or \
             with CPUAffinity={0} in its systemd unit.",
            layout.all()
        ));
    }
    let interrupts = layout.kept_for_interrupts(&cpus.usable).or(&layout.shards);
    let properties = properties(&layout);
    Ok(Plan { layout, interrupts, choices, notes, properties, cpus, directories, nics })
}

#[derive(Debug, serde::Serialize)]
pub struct Plan {
    pub(crate) layout: Layout,
    /// The cores that take the network's interrupts.
    pub(crate) interrupts: Cores,
    pub(crate) choices: Vec<Choice>,
    pub(crate) notes: Vec<String>,
    pub(crate) properties: BTreeMap<&'static str, String>,
    pub(crate) cpus: Cpus,
    pub(crate) directories: Vec<Directory>,
    pub(crate) nics: Vec<Nic>,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct Choice {
    pub what: String,
    /// Empty for a directory that any shard may use.
    pub cores: Cores,
    pub reason: String,
}

fn properties(layout: &Layout) -> BTreeMap<&'static str, String> {
    let bound = layout.near.iter().filter(|(_, cores)| !cores.is_empty());
    let near = join(bound.map(|(path, cores)| format!("{}:{cores}", path.display())), ",");
    // Even when it is empty, so that the lines replace all of an earlier layout.
    let cores = layout.settings().map(|(key, cores)| (key, cores.to_string()));
    cores.into_iter().chain([("shard.log.dir.cores", near)]).collect()
}

/// As a properties file spells it, in ASCII.
fn escape(value: &str) -> String {
    value.encode_utf16().fold(String::new(), |mut text, unit| {
        match u8::try_from(unit) {
            Ok(b'\\') => text.push_str(r"\\"),
            Ok(byte @ b' '..=b'~') => text.push(byte.into()),
            _ => _ = write!(text, r"\u{unit:04x}"),
        }
        text
    })
}

impl Report for Plan {
    fn has_failures(&self) -> bool {
        false
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.draw(f)?;
        let row = |Choice { what, cores, reason }: &Choice| {
            let cores = if cores.is_empty() { "any shard".into() } else { cores.to_string() };
            [what.clone(), cores, reason.clone()]
        };
        writeln!(f, "\n{}\n", table(["what", "CPUs", "why"], self.choices.iter().map(row)))?;
        for note in &self.notes {
            writeln!(f, "{}\n", paragraph("", note))?;
        }
        write!(f, "# For the broker's properties file. They take effect at its next start.")?;
        self.properties.iter().try_for_each(|(key, value)| write!(f, "\n{key}={}", escape(value)))
    }
}
