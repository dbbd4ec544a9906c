//! Where a replica goes: to the directory with the most room for it, and to a shard near that.

use std::time::Duration;

use futures_util::future::join_all;

use super::Layout;
use crate::config::Settings;
use crate::host::{Host, timeout};
use crate::metadata::Image;
use crate::node::Condition;

/// A disk that takes longer to say how much room it has counts as having none.
const MEASURE_PATIENCE: Duration = Duration::from_millis(500);

/// Room is compared in so many steps, so that directories with about as much take turns.
const ROOM_STEPS: u128 = 16;

impl<H: Host> Layout<H> {
    /// The directory for one more replica. It takes none only if no directory does.
    pub(super) fn choose_directory(&self, image: &Image) -> usize {
        let crowding = crowding(&self.directory_loads, &self.usable_bytes);
        let rank = |place| {
            (self.mailboxes.disks.condition(place), self.is_closed(image, place), crowding[place])
        };
        (0..self.paths.len()).min_by_key(|&place| rank(place)).unwrap_or(0)
    }

    pub(super) fn takes_replicas(&self, directory: usize) -> bool {
        self.mailboxes.disks.condition(directory) == Condition::Sound
            && !self.is_closed(&self.view.image, directory)
    }

    /// Whether an operator keeps new replicas out of it.
    pub(super) fn is_closed(&self, image: &Image, directory: usize) -> bool {
        self.view.moves.draining.contains(&directory)
            || image.layers(&self.settings).is_cordoned(&self.settings.log_dirs[directory])
    }

    /// The shards that should own a directory's partitions. There is at least one.
    pub(super) fn shards_near(&self, directory: usize) -> Vec<usize> {
        shards_near(&self.settings, self.shard_loads.len(), directory)
    }

    /// To be called before directories are chosen.
    pub(super) async fn measure_room(&mut self) {
        if self.paths.len() == 1 {
            return;
        }
        let measure = async |place: usize| {
            if self.mailboxes.disks.condition(place) == Condition::Offline {
                return 0;
            }
            let space = timeout(&self.host, MEASURE_PATIENCE, self.host.space(&self.paths[place]));
            space.await.and_then(Result::ok).map_or(0, |space| space.usable_bytes)
        };
        self.usable_bytes = join_all((0..self.paths.len()).map(measure)).await;
    }
}

/// For each directory, in proportion to how many replicas would share each free byte with one more.
fn crowding(replicas: &[usize], usable_bytes: &[u64]) -> Vec<u128> {
    let most = u128::from(usable_bytes.iter().copied().max().unwrap_or(0).max(1));
    let crowding = |(&replicas, &usable_bytes): (&usize, &u64)| {
        let steps = (u128::from(usable_bytes) * ROOM_STEPS + most / 2) / most;
        // Less than half a step counts as a thousandth of one.
        ((replicas as u128 + 1) << 32) / (steps * 1000).max(1)
    };
    replicas.iter().zip(usable_bytes).map(crowding).collect()
}

fn shards_near(settings: &Settings, shard_count: usize, directory: usize) -> Vec<usize> {
    let cores = &settings.near_cores[directory];
    let is_near =
        |&shard: &usize| settings.shard_cores.get(shard).is_some_and(|it| cores.contains(it));
    let near: Vec<_> = (0..shard_count).filter(is_near).collect();
    if near.is_empty() { (0..shard_count).collect() } else { near }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(count: usize, usable_bytes: &[u64]) -> Vec<usize> {
        let mut replicas = vec![0; usable_bytes.len()];
        for _ in 0..count {
            let crowding = crowding(&replicas, usable_bytes);
            let place = (0..replicas.len()).min_by_key(|&place| crowding[place]).unwrap();
            replicas[place] += 1;
        }
        replicas
    }

    #[test]
    fn directories_get_replicas_in_proportion_to_their_room() {
        assert_eq!(spread(9, &[999, 1000, 990]), [3, 3, 3]);
        assert_eq!(spread(10, &[4 << 40, 1 << 40]), [8, 2]);
        assert_eq!(spread(100, &[1 << 20, u64::MAX]), [0, 100]);
        assert_eq!(spread(4, &[0, 0]), [2, 2]);
    }

    #[test]
    fn a_directory_has_the_shards_on_its_cores_or_else_all() {
        let mut settings = Settings::for_tests(&[("log.dirs", "/a,/b")]);
        (settings.near_cores, settings.shard_cores) = (vec![vec![6, 8], vec![]], vec![2, 6, 8]);
        assert_eq!(shards_near(&settings, 3, 0), [1, 2]);
        assert_eq!(shards_near(&settings, 3, 1), [0, 1, 2]);
    }
}
