//! Filling a new node's directories from those of a stopped Apache Kafka node.
//!
//! Each node is imported by itself, and the source is only ever read. The nodes' metadata differs,
//! since they stopped one after another. So each voter is given its own as a proposal, and their
//! first election keeps the one that Kafka's would have kept.

mod batches;
mod cluster;
mod copy;
mod crew;
mod internal;
mod kraft;
mod producers;
mod source;
mod survey;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod translate;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use copy::Job;
use indicatif::ProgressBar;
use kraft::MetadataLog;
use protocol::BrokerId;
use source::Source;
pub(crate) use target::{Stage, UNFINISHED};
use target::{Target, Tenant};

use crate::config::Settings;
use crate::host::Ring;
use crate::metadata::{Image, PartitionId};
use crate::node::{self, Fatal, Heritage, Mount};
use crate::stored::DiskError;

/// Why an import does not begin, or does not end.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Node(#[from] Fatal),
    #[error(transparent)]
    Thread(#[from] shards::StartError),
    #[error("{0}")]
    Refused(String),
}

macro_rules! refuse {
    ($($words:tt)*) => {
        return Err($crate::import::Error::Refused(format!($($words)*)))
    };
}
use refuse;

/// Something that the operator must hear of before anything is written.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Finding {
    /// There is no importing it faithfully.
    Obstacle(String),
    /// It stays behind, if the operator agrees.
    Loss(String),
    /// Kafka would not have served it either.
    Note(String),
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Obstacle(text) => write!(f, "cannot import: {text}"),
            Self::Loss(text) => write!(f, "left behind: {text}"),
            Self::Note(text) => write!(f, "note: {text}"),
        }
    }
}

/// One node's import, step by step. Only [`Self::carry_out`] writes.
pub(crate) struct Import {
    settings: Settings,
    source: Source,
    target: Target,
    log: MetadataLog,
    image: Image,
    jobs: Vec<Job>,
}

impl Import {
    /// Reads all but the records.
    pub(crate) fn examine(
        from: &[PathBuf],
        settings: Settings,
    ) -> Result<(Self, Vec<Finding>), Error> {
        if settings.zookeeper.is_some() {
            refuse!("an import needs the embedded quorum, and these settings name ZooKeeper");
        }
        let mut findings = Vec::new();
        let source = Source::open(from, &mut findings)?;
        let log = MetadataLog::read(&source.metadata_log)?;
        source.check_is_complete(&log.cluster)?;
        check_settings(&settings, &source, &log.voters)?;
        let target = Target::inspect(&settings, &source)?;
        let image = translate::image(&source.cluster_id, &log.cluster, &mut findings);
        if !log.cluster.acls.is_empty() && settings.authorizer.is_none() {
            findings.push(Finding::Obstacle(format!(
                "Kafka has {} ACL(s), and without authorizer.class.name none would be enforced",
                log.cluster.acls.len()
            )));
        }
        compare_replicas(&source, &image, &mut findings);
        Ok((Self { settings, source, target, log, image, jobs: Vec::new() }, findings))
    }

    pub(crate) fn stage(&self) -> Stage {
        self.target.stage
    }

    /// Reads and checks every batch that is yet to be imported, and finds room for it.
    pub(crate) fn survey(&mut self, bar: &ProgressBar) -> Result<Vec<Finding>, Error> {
        let replicas = self.source.replicas.iter().filter(|it| !self.target.holds(&it.name()));
        let mut replicas = Vec::from_iter(replicas.cloned());
        let layers = self.image.layers(&self.settings);
        let config_of = |replica: &source::Replica| {
            let topic = self.image.topic_by_id(replica.topic_id);
            topic.map(|topic| layers.topic_config(&topic.configs)).unwrap_or_default()
        };
        replicas.iter_mut().for_each(|it| it.may_have_gaps |= config_of(it).rules.compacted);
        bar.set_length(replicas.iter().map(|replica| replica.size_bytes()).sum());
        let bar = bar.clone();
        let read = async move |replica: &source::Replica| Ok(survey::read(replica, &bar));
        let outlines = crew::work_off(replicas.clone(), read)?;

        let (mut findings, mut sound) = (Vec::new(), Vec::new());
        for (replica, outline) in replicas.into_iter().zip(outlines) {
            let mut outline = match outline {
                Ok(outline) => outline,
                Err(error) => {
                    findings.push(Finding::Obstacle(error.to_string()));
                    continue;
                }
            };
            findings.append(&mut outline.findings);
            let id = PartitionId { topic_id: replica.topic_id, index: replica.index };
            let last_epoch = outline.epochs.last().map(|&(epoch, _)| epoch);
            if self.image.partition(id).is_some_and(|it| Some(it.leader_epoch) <= last_epoch) {
                findings.push(Finding::Obstacle(format!(
                    "{:?} has a later leader epoch than Kafka's metadata gives it",
                    replica.path
                )));
            }
            sound.push((replica, outline));
        }

        let tenants = Vec::from_iter(sound.iter().map(|(replica, _)| Tenant::of(replica)));
        let homes = self.target.place(&tenants, &mut findings)?;
        let job = |((replica, outline), home)| Job {
            config: config_of(&replica),
            replica,
            outline,
            home,
        };
        self.jobs = sound.into_iter().zip(homes).map(job).collect();
        Ok(findings)
    }

    /// `mounts` are the settings' directories, locked.
    pub(crate) fn carry_out(self, mounts: Vec<Mount>, bar: &ProgressBar) -> Result<(), Error> {
        let Self { settings, source, target, log, image, jobs } = self;
        if let Some(failure) = mounts.iter().find_map(|mount| mount.failure.as_ref()) {
            refuse!("{failure}");
        }
        if Target::inspect(&settings, &source)? != target {
            refuse!("the new directories have changed during the check: run this again");
        }
        let target = Arc::new(target);
        if target.stage != Stage::Closing {
            crew::work_off(vec![Arc::clone(&target)], async |target: &Arc<Target>| {
                target.begin().await
            })?;
            bar.set_length(jobs.iter().map(|job| job.replica.size_bytes()).sum());
            let bar = bar.clone();
            crew::work_off(jobs, async move |job: &Job| job.run(&bar).await)?;
            source.check_is_unchanged()?;
            target.sync()?;

            let is_voter = log.voters.contains(&source.node_id);
            let heritage = Heritage {
                directory_id: translate::directory_id(&source.cluster_id, source.node_id),
                cluster_id: source.cluster_id,
                broker_epoch: source.broker_epoch,
                proposal: is_voter.then_some((log.rank, image)),
                voters: log.voters,
            };
            let inherit =
                async |(settings, mounts, heritage): &(Settings, Vec<Mount>, Heritage)| {
                    Ok(node::inherit(&Ring, settings, mounts.clone(), heritage).await?)
                };
            crew::work_off(vec![(settings, mounts, heritage)], inherit)?;
        }
        Ok(target.finish()?)
    }
}

/// What is about to be done.
impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, log, image, jobs, .. } = self;
        let bytes = |is_cloned| {
            let jobs = jobs.iter().filter(|job| job.home.can_clone == is_cloned);
            indicatif::HumanBytes(jobs.map(|job| job.replica.size_bytes()).sum())
        };
        let role = if log.voters.contains(&source.node_id) { "a voter" } else { "no voter" };
        writeln!(f, "Node {} of cluster {:?}, {role}.", source.node_id, source.cluster_id)?;
        writeln!(
            f,
            "Metadata up to offset {}: {} topic(s), {} ACL(s), {} SCRAM credential(s), {} quota(s).",
            log.end_offset,
            image.topics().count(),
            log.cluster.acls.len(),
            log.cluster.credentials.len(),
            log.cluster.quotas.len()
        )?;
        let (left, all) = (jobs.len(), source.replicas.len());
        write!(f, "{left} of {all} replica(s) to import: ")?;
        write!(f, "{} to clone, {} to copy.", bytes(true), bytes(false))
    }
}

/// The node must be who it was. With other voters, a majority need not have all that Kafka committed.
fn check_settings(settings: &Settings, source: &Source, voters: &[BrokerId]) -> Result<(), Error> {
    let id = source.node_id;
    if settings.node_id != id {
        refuse!("the data is node {id}'s: set node.id={id}");
    }
    if let Some(other) = settings.cluster_id.as_ref().filter(|&it| *it != source.cluster_id) {
        refuse!("the data is of cluster {:?}, and cluster.id is {other:?}", source.cluster_id);
    }
    if !settings.is_broker && !source.replicas.is_empty() {
        refuse!("node {id} holds replicas: add broker to process.roles");
    }
    let is_voter = voters.contains(&id);
    if is_voter && !settings.is_controller {
        refuse!("node {id} is one of Kafka's voters: add controller to process.roles");
    }
    let named = match settings.is_lone_voter() {
        true => vec![id],
        false => settings.voters.iter().map(|voter| voter.id).collect(),
    };
    if named != voters && (is_voter || !named.is_empty()) {
        let ids = Vec::from_iter(voters.iter().map(|id| id.0));
        refuse!(
            "controller.quorum.voters must name Kafka's voters, {ids:?}; they can be changed afterwards"
        );
    }
    Ok(())
}

/// Sets the replicas that are here against those that should be.
fn compare_replicas(source: &Source, image: &Image, findings: &mut Vec<Finding>) {
    let own = source.node_id;
    let assigned = image.partitions().filter(|(_, state)| state.replicas.contains(&own));
    let mut missing = BTreeMap::from_iter(assigned);
    for replica in &source.replicas {
        if missing
            .remove(&PartitionId { topic_id: replica.topic_id, index: replica.index })
            .is_none()
        {
            // Another node's metadata may know better.
            findings.push(Finding::Note(format!(
                "{:?} has been deleted or moved away; it is imported, and set aside at the start",
                replica.path
            )));
        }
    }
    for (id, state) in missing {
        let Some(topic) = image.topic_by_id(id.topic_id) else { continue };
        let name = format!("{}-{}", topic.name, id.index);
        findings.push(match state.eligible == [own] || state.replicas == [own] {
            true => Finding::Loss(format!("{name} was last led by this node, and is not here")),
            false => {
                Finding::Note(format!("{name} is not here, and will be copied from its leader"))
            }
        });
    }
}
