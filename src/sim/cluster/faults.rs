//! What befalls a cluster. Each seed draws a few kinds of fault, so that each kind gets runs in
//! which the others do not drown it.

use std::path::PathBuf;
use std::time::Duration;

use protocol::BrokerId;
use rustix::io::Errno;

use super::{Cluster, TICK, pick, some_time};
use crate::sim::{Crash, Machine};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    End(Ending),
    /// All the nodes, at once or one after another.
    EndAll(Ending),
    /// In the middle of some disk call, which may be one of the next start's.
    CrashSoon(Crash),
    Pause,
    /// Parts some machines from the rest.
    Split,
    /// Cuts one link, or all of one node's, in one direction.
    Cut,
    /// Delay, loss, resets and slow syncs.
    Weather,
    DiskError,
    /// Every call in one log directory fails.
    BreakDirectory,
    FillDisk,
    WipeDisk,
    DeletePartition,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Stop,
    Crash(Crash),
}

const FAULTS: &[Fault] = &[
    Fault::End(Ending::Stop),
    Fault::End(Ending::Crash(Crash::Kill)),
    Fault::End(Ending::Crash(Crash::PowerCut)),
    Fault::EndAll(Ending::Stop),
    Fault::EndAll(Ending::Crash(Crash::Kill)),
    Fault::EndAll(Ending::Crash(Crash::PowerCut)),
    Fault::CrashSoon(Crash::Kill),
    Fault::CrashSoon(Crash::PowerCut),
    Fault::Pause,
    Fault::Pause,
    Fault::Split,
    Fault::Split,
    Fault::Cut,
    Fault::Cut,
    Fault::Weather,
    Fault::DiskError,
    Fault::BreakDirectory,
    Fault::FillDisk,
    Fault::WipeDisk,
    Fault::DeletePartition,
];

/// What ends a fault.
enum Remedy {
    Resume(Machine),
    Heal(Machine, Machine),
    ClearWeather,
    MendDirectory(Machine),
    MakeRoom(Machine, PathBuf),
}

impl Cluster {
    /// Returns with no fault in force.
    pub(super) fn inflict_faults(&mut self) {
        self.run_for(self.shared.shape.rest_max);
        if self.shared.shape.is_calm {
            return self.restart_in_turn();
        }
        let session_timeout = self.shared.shape.session_timeout;
        let kinds: Vec<_> =
            (0..self.rng.usize(1..=6)).map(|_| pick(&mut self.rng, FAULTS)).collect();
        let downtime_max = session_timeout * pick(&mut self.rng, &[1, 4]) / 2;
        self.nodes.iter_mut().for_each(|node| node.downtime_max = downtime_max);
        let (mut remedies, mut may_wipe_voter) =
            (Vec::new(), self.shared.shape.voters.len() >= 3 && !self.changes_voters);
        for _ in 0..self.rng.usize(4..=20) {
            let fault = pick(&mut self.rng, &kinds);
            let until =
                self.world.elapsed() + session_timeout.mul_f64(self.rng.f64().powi(2) * 3.0);
            let needed = self.inflict(fault, &mut may_wipe_voter);
            remedies.extend(needed.into_iter().map(|remedy| (until, remedy)));

            let gap = match self.rng.bool() {
                true => some_time(&mut self.rng, session_timeout),
                false => session_timeout.mul_f64(self.rng.f64()),
            };
            let next = self.world.elapsed() + gap;
            while self.world.elapsed() < next {
                self.run_for(TICK.min(gap));
                let now = self.world.elapsed();
                remedies.extract_if(.., |(due, _)| *due <= now).for_each(|(_, it)| self.apply(it));
            }
        }
        remedies.into_iter().for_each(|(_, remedy)| self.apply(remedy));
        for node in &mut self.nodes {
            node.machine.cancel_faults();
            // A partition that an error has taken offline stays so until the next start.
            if node.has_bad_disk() {
                node.stop();
            }
        }
        self.note(format_args!("the faults are over"));
        self.end_reassignments();
        if self.rng.u8(..3) == 0 {
            self.rot_and_repair();
        }
    }

    fn restart_in_turn(&mut self) {
        for _ in 0..self.rng.usize(3..=8) {
            self.run_until("all is in sync", Self::check_in_sync_but_for_moves);
            let (rest, place) = (self.rng.u64(..1000), self.rng.usize(..self.nodes.len()));
            self.run_for(Duration::from_millis(rest));
            self.end_process(place, Ending::Stop);
            self.run_until("it is back", |cluster| cluster.check_brokers());
        }
    }

    fn inflict(&mut self, fault: Fault, may_wipe_voter: &mut bool) -> Vec<Remedy> {
        let place = self.choose_victim();
        let (id, machine) = (self.nodes[place].id, self.nodes[place].machine.clone());
        self.note(format_args!("{fault:?} befalls node {id}"));
        match fault {
            Fault::End(ending) => self.end_process(place, ending),
            Fault::EndAll(ending) => self.end_all(ending),
            Fault::CrashSoon(crash) => machine.crash_after(self.rng.u64(..60), crash),
            Fault::Pause => {
                machine.pause();
                return vec![Remedy::Resume(machine)];
            }
            Fault::Split => return self.split(&machine),
            Fault::Cut => return self.cut(&machine),
            Fault::Weather => {
                self.spoil_weather();
                return vec![Remedy::ClearWeather];
            }
            Fault::DiskError => {
                let errno =
                    pick(&mut self.rng, &[Errno::IO, Errno::IO, Errno::NOSPC, Errno::MFILE]);
                self.nodes[place].fail_disk_after(self.rng.u64(..60), errno);
                self.shared.monitor.borrow_mut().has_bad_disks = true;
            }
            Fault::BreakDirectory if machine.has_broken_directory() => {}
            Fault::BreakDirectory => {
                let path = self.choose_directory(place);
                self.break_directory(place, &path);
                return vec![Remedy::MendDirectory(machine)];
            }
            Fault::FillDisk => {
                let (path, room) = (self.choose_directory(place), [0, 0, 500, 30_000, 50_000]);
                machine.leave_room(&path, Some(pick(&mut self.rng, &room)));
                return vec![Remedy::MakeRoom(machine, path)];
            }
            // The quorum promises to outlive the loss of one disk in three.
            Fault::WipeDisk => {
                if !self.shared.shape.voters.contains(&id) || std::mem::take(may_wipe_voter) {
                    machine.crash(pick(&mut self.rng, &[Crash::Kill, Crash::PowerCut]));
                    machine.wipe_disk();
                    let mut monitor = self.shared.monitor.borrow_mut();
                    monitor.has_lost_files = true;
                    monitor.wiped.insert(id);
                    // Nothing more will be heard of a replica that is offline already.
                    for ledger in monitor.ledgers.values_mut() {
                        ledger.has_lost_files |= ledger.state.offline.contains(&id);
                        ledger.wiped.insert(id);
                    }
                }
            }
            Fault::DeletePartition => self.delete_partition(place),
        }
        Vec::new()
    }

    /// Leaders are chosen more often, since they have more to lose.
    fn choose_victim(&mut self) -> usize {
        let monitor = self.shared.monitor.borrow();
        let leaders = monitor.image().partitions().map(|(_, partition)| partition.leader);
        let ids = leaders.take(3).filter(|&id| id != BrokerId::NONE);
        let ids: Vec<_> = ids.chain(self.nodes.iter().map(|node| node.id)).collect();
        pick(&mut self.rng, &ids).0 as usize - 1
    }

    fn end_process(&mut self, place: usize, ending: Ending) {
        self.note(format_args!("{ending:?} of node {}", self.nodes[place].id));
        match ending {
            Ending::Stop => self.nodes[place].stop(),
            Ending::Crash(crash) => self.nodes[place].machine.crash(crash),
        }
    }

    fn end_all(&mut self, ending: Ending) {
        let mut places = Vec::from_iter(0..self.nodes.len());
        self.rng.shuffle(&mut places);
        let gap = Duration::from_millis(pick(&mut self.rng, &[0, 0, 30, 300]));
        for place in places {
            self.end_process(place, ending);
            self.run_for(gap);
        }
    }

    fn split(&mut self, victim: &Machine) -> Vec<Remedy> {
        let nodes = self.nodes.iter().map(|node| &node.machine);
        let (near, far): (Vec<_>, Vec<_>) = nodes
            .chain(&self.client_machines)
            .partition(|machine| machine.name() == victim.name() || self.rng.u8(..4) == 0);
        // Clients that reach both sides meet two leaders.
        let spares_clients = self.rng.bool();
        let is_cut =
            |machine: &&&Machine| !(spares_clients && machine.name().starts_with("client"));
        let mut remedies = Vec::new();
        for &one in near.iter().filter(is_cut) {
            for &other in far.iter().filter(is_cut) {
                self.world.partition(one, other);
                remedies.push(Remedy::Heal(one.clone(), other.clone()));
            }
        }
        remedies
    }

    fn cut(&mut self, victim: &Machine) -> Vec<Remedy> {
        let nodes = self.nodes.iter().map(|node| &node.machine);
        let mut others: Vec<_> = nodes.filter(|other| other.name() != victim.name()).collect();
        self.rng.shuffle(&mut others);
        others.truncate(pick(&mut self.rng, &[1, usize::MAX]));
        let is_deaf = self.rng.bool();
        let cut = |other: &Machine| {
            let (from, to) = if is_deaf { (other, victim) } else { (victim, other) };
            self.note(format_args!("{} no longer reaches {}", from.name(), to.name()));
            self.world.cut(from, to);
            Remedy::Heal(from.clone(), to.clone())
        };
        others.into_iter().map(cut).collect()
    }

    fn spoil_weather(&mut self) {
        let rng = &mut self.rng;
        self.world.change_conditions(|conditions| {
            conditions.network_delay_max = Duration::from_millis(pick(rng, &[1, 20, 200]));
            conditions.loss_chance = pick(rng, &[0.0, 0.02, 0.2]);
            conditions.reset_chance = pick(rng, &[0.0, 0.01, 0.1]);
            conditions.slow_sync_chance = pick(rng, &[0.0, 0.1]);
        });
    }

    /// As an operator would, while the broker is down.
    fn delete_partition(&mut self, place: usize) {
        let node = &self.nodes[place];
        node.machine.kill();
        let topic = pick(&mut self.rng, &self.shared.shape.topics);
        let name = format!("{}-{}", topic.name, self.rng.i32(0..topic.partitions));
        for path in node.log_dirs().iter().map(|directory| directory.join(&name)) {
            if node.machine.list_dir(&path).is_some() {
                self.note(format_args!("{path:?} is deleted"));
                node.machine.remove(path);
                self.shared.monitor.borrow_mut().has_lost_files = true;
            }
        }
    }

    fn apply(&self, remedy: Remedy) {
        match remedy {
            Remedy::Resume(machine) => machine.resume(),
            Remedy::Heal(one, other) => self.world.heal(&one, &other),
            Remedy::MendDirectory(machine) => machine.break_directory(None),
            Remedy::MakeRoom(machine, path) => machine.leave_room(path, None),
            Remedy::ClearWeather => {
                self.world.change_conditions(|it| *it = self.shared.shape.conditions);
            }
        }
    }
}
