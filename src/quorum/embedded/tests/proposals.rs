//! A quorum whose voters each bring their own metadata, as after an import.

use protocol::{BrokerId, LeaderEpoch, Offset};

use super::rig::{DIRECTORY, Rig};
use crate::metadata::{ConfigTarget, Image};
use crate::quorum::{Rank, Seed};

#[test]
fn the_best_proposal_of_the_first_majority_replaces_the_others() {
    // The longest log is that of a leader who had been replaced.
    let ends = [(4, 900), (5, 100), (5, 101)];
    let image_of = |index: usize| {
        let mut image = Image::default();
        let target = ConfigTarget::Group(index.to_string().into());
        image.apply(&target.record(&"name".into(), Some(&"value".into())));
        image
    };
    for seed in 0..12 {
        let (rig, late) = (Rig::new(seed, 3), seed as usize % 3);
        let voters = [0, 1, 2].map(BrokerId);
        for (index, (epoch, offset)) in ends.into_iter().enumerate() {
            let (host, node_id) = (rig.machine(index).start(), voters[index]);
            let seed =
                Seed { directory: DIRECTORY.as_ref(), cluster_id: "c", node_id, voters: &voters };
            let rank = Rank::new(LeaderEpoch(epoch), Offset(offset)).unwrap();
            host.block_on(seed.propose(&host, rank, &image_of(index))).unwrap().unwrap();
            rig.machine(index).kill();
        }
        rig.others(late).into_iter().for_each(|index| rig.start(index));
        let best = if late == 2 { 1 } else { 2 };
        assert_eq!(*rig.view(rig.leader()).image, image_of(best));

        rig.start(late);
        rig.converge();
        assert_eq!(*rig.view(late).image, image_of(best));
        let leader = rig.leader();
        rig.machine(leader).kill();
        rig.successor(leader);
        rig.commit(0);
        rig.start(leader);
        rig.converge();
        assert!(rig.view(leader).epoch.0 < 100);
    }
}
