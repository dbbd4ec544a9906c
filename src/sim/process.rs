//! A node's process, wired as `shardlog start` wires it.

use std::path::PathBuf;

use futures_channel::oneshot;

use super::SimHost;
use crate::config::Settings;
use crate::host::Host;
use crate::metadata::Endpoint;
use crate::node::{Fatal, Mount, identify};
use crate::server::{Listeners, Server};

pub(crate) const CLIENT_PORT: u16 = 9092;
pub(crate) const CONTROLLER_PORT: u16 = 9093;

pub(crate) async fn run(
    host: SimHost,
    settings: Settings,
    shard_count: usize,
    descriptors_max: usize,
    stopped: oneshot::Receiver<()>,
) -> Result<(), Fatal> {
    let endpoints = settings.listeners.iter().map(|listener| Endpoint {
        listener: listener.name.clone(),
        host: listener.advertised_host.clone(),
        port: listener.advertised_port,
    });
    let listeners = Listeners {
        controller: settings.is_controller.then(|| host.listen(CONTROLLER_PORT)),
        endpoints: endpoints.collect(),
        listen: Box::new({
            let host = host.clone();
            move || Ok(vec![host.listen(CLIENT_PORT)])
        }),
    };
    let mount = |path: &PathBuf| {
        host.machine().create_dirs(path);
        let page_cache = host.machine().boot_id().to_string().into();
        Mount { path: path.clone(), page_cache, failure: None }
    };
    let mounts = settings.log_dirs.iter().map(mount).collect();

    let (settings, directories) = identify(&host, settings, mounts).await?;
    let Server { control, shards, mailboxes, .. } =
        Server::<SimHost>::new(settings, directories, shard_count, descriptors_max, <_>::default());
    for shard in shards {
        host.spawn(shard.run(host.clone()));
    }
    host.spawn(async move {
        if stopped.await.is_ok() {
            mailboxes.stop().await;
        }
    });
    control.run(host, listeners).await
}
