//! `shardlog start`: from the settings to running threads, and from a signal to their end.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use status::Health;
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::placement::Placements;
use super::sockets::Sockets;
use super::systemd::Notifier;
use super::{Failure, monitoring, mounts};
use crate::config::{LOGGERS, Logger, Notice, Settings};
use crate::host::Ring;
use crate::node;
use crate::server::Server;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A server.properties file. Without one, the address is 127.0.0.1:9092 and the data is in ./data
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,
    /// A setting that wins over the file and the KAFKA_* variables; may be repeated
    #[arg(long = "override", value_name = "key=value")]
    pub(super) overrides: Vec<String>,
}

impl Args {
    pub(super) fn load(&self) -> Result<(Settings, Vec<Notice>), Failure> {
        let text = |(key, value): (std::ffi::OsString, std::ffi::OsString)| {
            key.into_string().ok().zip(value.into_string().ok())
        };
        let variables = std::env::vars_os().filter_map(text);
        Ok(Settings::load(self.file.as_deref(), &self.overrides, variables)?)
    }
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let may_exit_at_once = Arc::new(AtomicBool::new(true));
    let mut signals = catch_signals(&may_exit_at_once)?;
    let (mut settings, mut notices) = args.load()?;
    shards::check_support()?;
    let placements = Placements::choose(&settings)?;
    settings.shard_cores = placements.shard_cores();
    let shard_count = settings.shard_cores.len();
    let descriptors_max = spare_descriptors(shard_count)?;
    placements.on_control_cores(|| settings.sasl.start())?;
    let sockets = Sockets::bind(&settings, &mut notices)?;
    let (mounts, _locks) = mounts::lock(&settings)?;
    let _logging = placements.on_control_cores(|| start_logging(&settings));
    let health = Health::default();
    let _notifier = placements.on_control_cores(|| Notifier::start(health.clone()))?;
    let serve_status = || monitoring::serve(&settings.status, &health, &mut notices);
    let subject = placements.on_control_cores(serve_status)?;
    placements.on_control_cores(|| settings.tls.start_renewing())?;

    let identify = async move || node::identify(&Ring, settings, mounts).await;
    let (settings, directories) =
        shards::start(placements.control("identify"), identify)?.join()?;
    for notice in notices {
        match notice {
            Notice::Info(line) => tracing::info!("{line}"),
            Notice::Warning(line) => tracing::warn!("{line}"),
        }
    }
    let server =
        Server::<Ring>::new(settings, directories, shard_count, descriptors_max, health.clone());
    _ = subject.set((server.settings, Arc::clone(&server.mailboxes)));
    let mut shards = Vec::new();
    for (shard, placement) in server.shards.into_iter().zip(placements.shards()) {
        shards.push(shards::start(placement, || shard.run(Ring))?);
    }
    placements.log();

    may_exit_at_once.store(false, Ordering::SeqCst);
    let end_of_signals = signals.handle();
    let control = shards::start(placements.control("control"), async move || {
        let outcome = server.control.run(Ring, sockets.into_listeners()).await;
        end_of_signals.close();
        outcome
    })?;
    if signals.forever().next().is_some() {
        futures_lite::future::block_on(server.mailboxes.stop());
    }
    // After a failure a shard may be stuck on its disk. Leaving it is as safe as a kill.
    control.join()?;
    shards.into_iter().for_each(shards::Thread::join);
    tracing::info!("stopped");
    Ok(())
}

/// Until the control thread runs there is nothing to close, and nobody to ask for a stop.
fn catch_signals(may_exit_at_once: &Arc<AtomicBool>) -> std::io::Result<Signals> {
    const STOPS: [i32; 2] = [SIGTERM, SIGINT];
    for signal in STOPS {
        flag::register_conditional_shutdown(signal, 0, Arc::clone(may_exit_at_once))?;
    }
    // A write past `ulimit -f` then fails with an error that names its file.
    flag::register(SIGXFSZ, Arc::default())?;
    Signals::new(STOPS)
}

/// Takes as many descriptors as the hard limit allows, as the JVM does. Returns how many are left
/// for connections and logs once the threads have their rings.
fn spare_descriptors(shard_count: usize) -> Result<usize, Failure> {
    const FOR_PROCESS: usize = 32;
    const FOR_EACH_SHARD: usize = 8;
    const SPARE_FOR_EACH_SHARD_MIN: usize = 16;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // On failure the soft limit stands.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let taken = FOR_PROCESS + FOR_EACH_SHARD * shard_count;
    let needed = taken + SPARE_FOR_EACH_SHARD_MIN * shard_count;
    if limit < needed {
        return Err(format!(
            "this process may open {limit} files, and needs at least {needed}: \
             raise `ulimit -n` (systemd: LimitNOFILE)"
        )
        .into());
    }
    Ok(limit - taken)
}

/// Lines go through a bounded queue, so that a slow reader of the log cannot block a shard.
fn start_logging(settings: &Settings) -> impl Drop + Send + use<> {
    const LINES_MAX: usize = 4096;
    let builder = tracing_appender::non_blocking::NonBlockingBuilder::default();
    let (writer, flush_on_drop) =
        builder.buffered_lines_limit(LINES_MAX).thread_name("log").finish(std::io::stderr());
    LOGGERS.set(Logger::ROOT, Some(settings.log_level.into()));
    let lines = tracing_subscriber::fmt::layer().with_writer(writer);
    let lines = match settings.status.logs_json {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.with_target(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(&LOGGERS).init();
    // A broken invariant stops the process: with one shard gone, the rest would wait for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    flush_on_drop
}
