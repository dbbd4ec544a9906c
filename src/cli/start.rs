//! `shardlog start`: from the settings to running threads, and from a signal to their end.

use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shards::Placement;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::sockets::Sockets;
use super::{Failure, mounts};
use crate::config::{Notice, Settings};
use crate::host::Ring;
use crate::node;
use crate::server::Server;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A server.properties file. Without one, serve 127.0.0.1:9092 and keep the data in ./data
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,
    /// A setting that wins over the file and the KAFKA_* variables; may be repeated
    #[arg(long = "override", value_name = "key=value")]
    overrides: Vec<String>,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let text = |(key, value): (std::ffi::OsString, std::ffi::OsString)| {
        key.into_string().ok().zip(value.into_string().ok())
    };
    let (settings, notices) = Settings::load(
        args.file.as_deref(),
        &args.overrides,
        std::env::vars_os().filter_map(text),
    )?;
    shards::check_support()?;
    let cores = choose_cores(&settings)?;
    let descriptors_max = raise_descriptor_limit();
    let sockets = Sockets::bind(&settings)?;
    let (mounts, _locks) = mounts::lock(&settings)?;
    let _logging = start_logging(&settings);

    let unpinned =
        |name: &str| Placement { name: name.into(), core: None, worker_cores: cores.clone() };
    let identify = async move || node::identify(&Ring, settings, mounts).await;
    let (settings, directories) = shards::start(unpinned("identify"), identify)?.join()?;
    for notice in notices {
        match notice {
            Notice::Info(line) => tracing::info!("{line}"),
            Notice::Warning(line) => tracing::warn!("{line}"),
        }
    }
    let shard_cores = if settings.is_broker { &cores[..] } else { &[] };
    let server = Server::<Ring>::new(settings, directories, shard_cores.len(), descriptors_max);
    let mut shards = Vec::new();
    for (index, (shard, &core)) in server.shards.into_iter().zip(shard_cores).enumerate() {
        let placement = Placement { core: Some(core), ..unpinned(&format!("shard-{index}")) };
        shards.push(shards::start(placement, || shard.run(Ring))?);
    }
    tracing::info!(
        "shardlog {} has {} shards, on cores {shard_cores:?}",
        env!("CARGO_PKG_VERSION"),
        shards.len()
    );

    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let end_of_signals = signals.handle();
    let control = shards::start(unpinned("control"), async move || {
        let outcome = server.control.run(Ring, sockets.into_listeners()).await;
        end_of_signals.close();
        outcome
    })?;
    for _ in &mut signals {
        futures_lite::future::block_on(server.mailboxes.stop());
    }
    // After a failure a shard may be stuck on its disk. Leaving it is as safe as a kill.
    control.join()?;
    shards.into_iter().for_each(shards::Thread::join);
    tracing::info!("stopped");
    Ok(())
}

fn choose_cores(settings: &Settings) -> Result<Vec<usize>, Failure> {
    let allowed = shards::allowed_cores()?;
    match settings.cores.iter().flatten().find(|core| !allowed.contains(core)) {
        Some(core) => {
            Err(format!("shard.cores names core {core}, and this process may use only {allowed:?}")
                .into())
        }
        None => Ok(settings.cores.clone().unwrap_or(allowed)),
    }
}

/// Takes as many descriptors as the hard limit allows, as the JVM does, and returns how many.
fn raise_descriptor_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // On failure the soft limit stands.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Lines go through a bounded queue, so that a slow reader of the log cannot block a shard.
fn start_logging(settings: &Settings) -> impl Drop + use<> {
    const LINES_MAX: usize = 4096;
    let builder = tracing_appender::non_blocking::NonBlockingBuilder::default();
    let (writer, flush_on_drop) =
        builder.buffered_lines_limit(LINES_MAX).thread_name("log").finish(std::io::stderr());
    tracing_subscriber::fmt()
        .with_max_level(settings.log_level)
        .with_target(false)
        .with_writer(writer)
        .init();
    // A broken invariant stops the process: with one shard gone, the rest would wait for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    flush_on_drop
}
