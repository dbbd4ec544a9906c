//! Workloads: those with names, those from a file, and the flags that change either.

mod parameters;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde::{Deserialize, Serialize};

pub(crate) use self::parameters::{Acks, GroupProtocol, Kind, Parameters, Values};

const TABLE: &str = include_str!("table.ini");
/// It becomes part of the names of topics.
const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) parameters: Parameters,
}

/// A flag's name, without its dashes, and its value.
type Setting = (String, String);

/// A workload as it is written down. Of two settings of one name, the later wins.
#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub(crate) name: String,
    settings: Vec<Setting>,
}

impl Definition {
    pub(crate) fn table() -> Vec<Self> {
        Self::parse_all(TABLE, &[]).expect("the table is well formed")
    }

    /// One that has only defaults.
    pub(crate) fn custom() -> Self {
        Self { name: "custom".into(), settings: Vec::new() }
    }

    /// Reads a file of workloads, each of which may be `like` an earlier one or one of `known`.
    pub(crate) fn parse_all(text: &str, known: &[Self]) -> Result<Vec<Self>, String> {
        let mut all = Vec::new();
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                take_line(line, &mut all, known).map_err(|why| format!("line {number}: {why}"))?;
            }
        }
        if all.is_empty() { Err("it holds no workload".into()) } else { Ok(all) }
    }

    pub(crate) fn resolve(&self, overrides: &Overrides) -> Result<Workload, String> {
        let settings = [&self.settings[..], &overrides.0].concat();
        let parameters = parse(&settings)?;
        if let Some((name, _)) = settings.iter().find(|(name, _)| !parameters.kind.takes(name)) {
            return Err(format!("--{name} does not apply to its kind"));
        }
        parameters.check()?;
        Ok(Workload { name: self.name.clone(), parameters })
    }
}

fn take_line(line: &str, all: &mut Vec<Definition>, known: &[Definition]) -> Result<(), String> {
    if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '-';
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) || !name.chars().all(is_legal) {
            return Err(format!("a name is 1 to {NAME_BYTES_MAX} letters, digits and dashes"));
        }
        if all.iter().any(|earlier| earlier.name == name) {
            return Err(format!("there is already a workload {name}"));
        }
        all.push(Definition { name: name.into(), settings: Vec::new() });
        return Ok(());
    }
    let (name, value) = line.split_once('=').ok_or("expected [workload] or name = value")?;
    let (current, earlier) = all.split_last_mut().ok_or("expected [workload] first")?;
    match (name.trim(), value.trim()) {
        ("like", model) => {
            let found = earlier.iter().chain(known).find(|other| other.name == model);
            let found = found.ok_or_else(|| format!("there is no workload {model:?}"))?;
            current.settings.splice(..0, found.settings.clone());
        }
        (name, value) => {
            current.settings.push((name.into(), value.into()));
            parse(&current.settings[current.settings.len() - 1..])?;
        }
    }
    Ok(())
}

fn parse(settings: &[Setting]) -> Result<Parameters, String> {
    let flags = settings.iter().map(|(name, value)| format!("--{name}={value}"));
    let command = Command::new("").no_binary_name(true).disable_help_flag(true);
    (Parameters::augment_args(command.args_override_self(true)).try_get_matches_from(flags))
        .and_then(|matches| Parameters::from_arg_matches(&matches))
        .map_err(|error| {
            let text = error.to_string();
            text.lines().next().unwrap_or_default().trim_start_matches("error: ").into()
        })
}

/// The parameters that the command line gives, as opposed to those that it leaves at defaults.
#[derive(Debug, Default)]
pub(crate) struct Overrides(Vec<Setting>);

impl Overrides {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        Parameters::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Parameters::augment_args_for_update(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut overrides = Self::default();
        overrides.update_from_arg_matches(matches).map(|()| overrides)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for flag in Parameters::augment_args(Command::new("")).get_arguments() {
            let (id, name) = (flag.get_id().as_str(), flag.get_long().expect("all are flags"));
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values = matches.get_raw(id).into_iter().flatten();
                self.0.extend(values.map(|value| (name.into(), value.to_string_lossy().into())));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
impl Workload {
    /// From the lines of a file that follow a workload's name.
    pub(crate) fn from_lines(lines: &str) -> Result<Self, String> {
        Definition::parse_all(&format!("[test]\n{lines}"), &Definition::table())?[0]
            .resolve(&Overrides::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_workload_of_the_table_is_sound() {
        for definition in Definition::table() {
            definition.resolve(&Overrides::default()).unwrap();
        }
    }

    #[test]
    fn a_workload_keeps_what_it_does_not_change_of_its_model() {
        let lines = "rate = 7\nlike = fanout\ntopic-config = segment.bytes=9";
        let parameters = Workload::from_lines(lines).unwrap().parameters;
        assert_eq!((parameters.rate, parameters.consumers), (7, 8));
        let configs = Vec::from_iter(parameters.topic_configs());
        assert_eq!(configs, [("retention.bytes", "67108864"), ("segment.bytes", "9")]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (lines, words) in [
            ("\npartitions = 0", "line 3: invalid value '0' for '--partitions"),
            ("colour = red", "line 2: unexpected argument '--colour'"),
            ("partitions", "line 2: expected [workload] or name = value"),
            ("[a/b]", "line 2: a name is"),
            ("[test]", "line 2: there is already a workload test"),
            ("like = huge", "line 2: there is no workload \"huge\""),
            ("members = 3", "--members does not apply"),
            ("like = commits\nrate = 3", "--rate does not apply"),
            ("like = latency\nacks = 1", "--idempotent needs"),
            ("like = compaction\nrate = 0", "needs a --rate"),
            ("like = transactions\nrecord-bytes = 7", "at least 8"),
            ("batch-records = 100000", "a request would hold"),
            ("keys = 1000000", "--keys"),
        ] {
            let error = Workload::from_lines(lines).unwrap_err();
            assert!(error.contains(words), "{lines}: {error}");
        }
    }
}
