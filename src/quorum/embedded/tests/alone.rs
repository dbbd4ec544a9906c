//! A quorum of one, and what it shows of the log on disk.

use futures_lite::future::{block_on, poll_once, zip};
use protocol::{BrokerId, Offset};
use rustix::io::Errno;

use super::rig::{DIRECTORY, Rig, log_path, millis};
use crate::metadata::{ClusterRecord, Record};
use crate::peer::Address;
use crate::quorum::{ControllerEpoch, MetadataOffset, NotLeader, Quorum, Raft, RaftConfig};
use crate::sim::Crash;

/// Why node 0 will not open its log with these settings.
fn refusal(rig: &Rig, change: impl FnOnce(&mut RaftConfig)) -> String {
    let mut config = rig.nodes[0].config.clone();
    change(&mut config);
    rig.machine(0).kill();
    let (contents, host) = (rig.machine(0).read_file(log_path()), rig.machine(0).start());
    let error = host.block_on(Raft::open(host.clone(), config)).unwrap().err().unwrap();
    assert_eq!(rig.machine(0).read_file(log_path()), contents, "a refused log was changed");
    error.to_string()
}

#[test]
fn it_is_active_once_open_and_then_does_nothing() {
    let rig = Rig::new(1, 1);
    let (host, config) = (rig.machine(0).start(), rig.nodes[0].config.clone());
    let raft = host.block_on(Raft::open(host.clone(), RaftConfig { voters: vec![], ..config }));
    let raft = raft.unwrap().unwrap();
    assert!(raft.view().is_active && rig.world.elapsed() < millis(20));
    host.block_on(rig.history.commit(&raft, 0)).unwrap().unwrap();
    host.block_on(raft.resign());
    assert!(raft.view().is_active, "there is nobody to hand over to");
    assert!((0..100).any(|_| !rig.world.step()), "a timer is running");

    let description = raft.describe();
    assert_eq!((description.leader, description.high_watermark), (Some(BrokerId(0)), Offset(3)));
    assert_eq!(description.voters[0].log_end_offset, Offset(3));
}

#[test]
fn a_commit_needs_the_present_epoch_and_changes_the_view() {
    let rig = Rig::running(1, 1);
    let process = rig.process(0).unwrap();
    let (epoch, mut changed) = (rig.view(0).epoch, Box::pin(process.raft.changed()));
    let stale = process.raft.commit(ControllerEpoch(epoch.0 - 1), rig.history.batch(0).1);
    assert_eq!(process.host.block_on(stale), Some(Err(NotLeader)));
    assert_eq!(block_on(poll_once(&mut changed)), None);

    let commit = || rig.history.commit(&process.raft, 0);
    assert_eq!(process.host.block_on(zip(commit(), commit())), Some((Ok(()), Ok(()))));
    assert_eq!(block_on(poll_once(changed)), Some(()));
    assert_eq!(block_on(poll_once(process.raft.changed())), None);
}

#[test]
fn records_are_handed_out_in_whole_batches_until_they_are_trimmed() {
    let rig = Rig::running(1, 1);
    let (process, start) = (rig.process(0).unwrap(), rig.view(0));
    let batches = [(); 3].map(|()| rig.history.batch(100).1);
    for batch in batches.clone() {
        process.host.block_on(process.raft.commit(start.epoch, batch)).unwrap().unwrap();
    }
    let at = |count| MetadataOffset(start.offset.0 + count);
    let after = |count, bytes_max| process.raft.records_after(at(count), bytes_max);
    assert_eq!(after(0, usize::MAX), Some((batches.concat(), at(3))));
    assert_eq!(after(0, 400), Some((batches[..2].concat(), at(2))));
    assert_eq!(after(1, 0), Some((batches[1].clone(), at(2))));
    assert_eq!(after(3, 0), Some((vec![], at(3))));
    assert_eq!(after(4, 0), None);

    (0..20).for_each(|_| rig.commit(1000));
    assert_eq!(after(0, usize::MAX), None);
    assert_eq!(after(22, usize::MAX).unwrap().1, at(23));
}

#[test]
fn snapshots_bound_the_log() {
    let rig = Rig::running(1, 1);
    for _ in 0..100 {
        rig.commit(1000);
        assert!(rig.machine(0).read_file(log_path()).unwrap().len() < 16 << 10);
    }
    assert_eq!(rig.machine(0).list_dir(DIRECTORY).unwrap().len(), 1);
    rig.machine(0).cut_power();
    rig.start(0);
    rig.converge();
}

#[test]
fn a_crash_in_any_write_loses_nothing_acknowledged() {
    for (mutations, seed) in (0..40).flat_map(|mutations| (0..4).map(move |seed| (mutations, seed)))
    {
        let rig = Rig::new(seed, 1);
        let machine = rig.machine(0);
        machine.crash_after(mutations, [Crash::Kill, Crash::PowerCut][seed as usize % 2]);
        rig.start(0);
        rig.wait("the crash", || {
            rig.try_commit(0, 3000);
            (!machine.is_running()).then_some(())
        });
        // What a killed process left unsynced is seen now, so it must survive what follows.
        for _ in 0..2 {
            rig.start(0);
            rig.converge();
            rig.commit(0);
            machine.cut_power();
        }
    }
}

#[test]
fn a_torn_tail_is_cut_and_damage_before_it_is_an_error() {
    let rig = Rig::running(1, 1);
    let machine = rig.machine(0);
    let intact_bytes = machine.read_file(log_path()).unwrap().len();
    let (process, (name, batch)) = (rig.process(0).unwrap(), rig.history.batch(0));
    let epoch = rig.view(0).epoch;
    process.host.block_on(process.raft.commit(epoch, batch)).unwrap().unwrap();
    let contents = machine.read_file(log_path()).unwrap();

    for position in 0..contents.len() {
        let mut changed = contents.clone();
        changed[position] ^= 0x10;
        machine.kill();
        machine.write_file(log_path(), &changed);
        if position < intact_bytes {
            let error = refusal(&rig, |_| {});
            assert!(
                error.contains(if (4..6).contains(&position) { "version" } else { "damaged" }),
                "{error}"
            );
            continue;
        }
        for torn in [&changed, &contents[..position]] {
            machine.kill();
            machine.write_file(log_path(), torn);
            let host = machine.start();
            let raft = host.block_on(Raft::open(host.clone(), rig.nodes[0].config.clone()));
            let image = raft.unwrap().unwrap().view().image;
            assert!(image.topic("batch-0").is_some() && image.topic(&name).is_none());
        }
    }
}

#[test]
fn a_log_of_another_node_quorum_or_cluster_is_refused() {
    let rig = Rig::running(1, 1);
    let (process, epoch) = (rig.process(0).unwrap(), rig.view(0).epoch);
    assert_eq!(process.raft.cluster_id(), None);
    let cluster = vec![Record::Cluster(ClusterRecord { id: "one".into() })];
    process.host.block_on(process.raft.commit(epoch, cluster)).unwrap().unwrap();
    assert_eq!(process.raft.cluster_id(), Some("one".into()));

    let error = refusal(&rig, |config| (config.node_id, config.voters) = (BrokerId(7), vec![]));
    assert!(error.ends_with("it is node 0's, and this is node 7"), "{error}");
    let error = refusal(&rig, |config| config.voters.push((BrokerId(1), Address::default())));
    assert!(error.ends_with("the voters [0], and the settings name [0, 1]"), "{error}");
    let error = refusal(&rig, |config| config.cluster_id = Some("two".into()));
    assert!(error.ends_with(r#"of cluster "one", and this node of cluster "two""#), "{error}");
}

#[test]
fn a_failed_write_ends_the_nodes_part() {
    let rig = Rig::running(1, 1);
    let process = rig.process(0).unwrap();
    rig.machine(0).fail_after(1, Errno::IO);
    let (error, outcome) = process
        .host
        .block_on(zip(process.raft.failed(), rig.history.commit(&process.raft, 0)))
        .unwrap();
    assert!(error.to_string().starts_with("cannot sync"), "{error}");
    assert_eq!((outcome, rig.view(0).leader), (Err(NotLeader), None));
    assert_eq!(rig.try_commit(0, 0), Some(Err(NotLeader)));
}
