//! The flags and the client settings by which every command reaches its cluster.

use std::path::PathBuf;
use std::sync::Arc;

use client::{Cluster, Given, Settings};
use protocol::Str;

use crate::{Error, consume, produce};

/// What the protocol's older strings can hold.
const NAME_BYTES_MAX: usize = i16::MAX as usize;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Access {
    /// Brokers to ask for the cluster's metadata, with commas between [default: 127.0.0.1:9092]
    #[arg(long, short, global = true, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,

    /// A properties file of Kafka's client settings
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,

    /// A client setting that wins over the file; repeat it for more
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = name_and_value)]
    command_property: Vec<(Str, Str)>,
}

impl Access {
    pub(crate) fn connect(&self) -> Result<Cluster, Error> {
        Ok(Cluster::connect(self.settings(&[], |_| Ok(()))?.0)?)
    }

    /// The settings for connections, and those that a command `take`s for itself. Each of `flags`
    /// is a flag's name, the setting that it stands for, and its value if it was given.
    pub(crate) fn settings<T>(
        &self,
        flags: &[(&str, &str, Option<&str>)],
        take: impl FnOnce(&mut Given) -> Result<T, String>,
    ) -> Result<(Arc<Settings>, T), Error> {
        let mut given = Given::default();
        if let Some(path) = &self.command_config {
            given.add_file(path)?;
        }
        for (key, value) in &self.command_property {
            given.add("--command-property", key, value);
        }
        let servers = ("--bootstrap-server", "bootstrap.servers", self.bootstrap_server.as_deref());
        for (flag, key, value) in flags.iter().chain([&servers]) {
            value.iter().for_each(|value| given.add(flag, key, value));
        }

        let taken = (Arc::new(Settings::take_from(&mut given)?), take(&mut given)?);
        // One file may serve all the commands.
        given.warn_of_the_rest(|key| produce::KEYS.contains(&key) || consume::KEYS.contains(&key));
        Ok(taken)
    }
}

/// Parses any argument that goes into a request.
pub(crate) fn name(text: &str) -> Result<Str, String> {
    match text.len() {
        1..=NAME_BYTES_MAX => Ok(text.into()),
        _ => Err(format!("expected 1 to {NAME_BYTES_MAX} bytes")),
    }
}

pub(crate) fn name_and_value(text: &str) -> Result<(Str, Str), String> {
    let whole = name(text)?;
    let (name, value) = whole.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
