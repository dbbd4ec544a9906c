//! Which cores take the network's interrupts, and which then work through the packets.
//!
//! Disks are left out: the kernel itself gives each queue of an NVMe or virtio disk an interrupt on
//! the cores that submit to it.

use std::path::PathBuf;

use super::{Knob, Situation, Topic, or_skip, skip};
use crate::survey::Nic;
use crate::{Cores, Host};

/// The daemon that moves interrupts about by load.
pub(crate) struct Irqbalance {
    /// The cores that its settings tell it to avoid.
    pub banned: Cores,
}

impl Irqbalance {
    pub const BAN: &str = "IRQBALANCE_BANNED_CPULIST=";

    /// `None` unless it is running.
    pub(super) fn find(host: &Host) -> Option<Self> {
        let mut processes = host.names("/proc").into_iter().flat_map(|name| name.parse::<u32>());
        processes.find(|pid| {
            host.value(format!("/proc/{pid}/comm")).is_some_and(|name| name == "irqbalance")
        })?;
        let files = ["/etc/default/irqbalance", "/etc/sysconfig/irqbalance"];
        let list = files.iter().find_map(|file| host.field(file, Self::BAN)?.into_iter().next());
        let banned = list.and_then(|list| Cores::parse(list.trim_matches(['"', '\''])));
        Some(Self { banned: banned.unwrap_or_default() })
    }
}

impl Situation<'_> {
    pub(super) fn interrupt_affinity(&self) -> Topic {
        const NAME: &str = "interrupt affinity";
        let mut knobs = Vec::new();
        if self.irqbalance.is_some() {
            knobs.push(skip(NAME, "irqbalance is running, and would move them again"));
        } else {
            // Each card starts where the last one ended, so that small ones do not all share a core.
            let mut dealt = 0;
            for nic in &self.survey.nics {
                knobs.extend(self.interrupts_of(nic, dealt));
                dealt += nic.receive_queues;
            }
        }
        Topic {
            name: NAME,
            why: "An interrupt stops whatever runs on its core. On a shard's core it delays every \
                  request there, and with all on one core that shard falls behind the others.",
            knobs: or_skip(knobs, NAME, "no network card with interrupts is up"),
        }
    }

    fn interrupts_of(&self, nic: &Nic, dealt: usize) -> Vec<Knob> {
        if self.kept.is_empty() && nic.receive_queues <= 1 {
            let reason = "there is one queue, and no core is kept for them";
            return vec![skip(format!("interrupts of {}", nic.name), reason)];
        }
        let cores = self.kept.clone().or(&self.layout.all());
        let cores = Vec::from_iter(self.survey.cpus.on_node(&cores, nic.node).or(&cores).iter());
        let knobs = nic.interrupts.iter().map(|interrupt| {
            let name = format!("IRQ {} of {}", interrupt.number, nic.name);
            let path = PathBuf::from(format!("/proc/irq/{}/smp_affinity_list", interrupt.number));
            let mode = self.host.locate(&path).and_then(std::fs::metadata);
            if mode.is_ok_and(|mode| mode.permissions().readonly()) {
                return skip(name, "the kernel places this interrupt itself");
            }
            self.knob(name, path, |_| {
                Some(cores[(dealt + interrupt.queue) % cores.len()].to_string())
            })
        });
        knobs.collect()
    }

    pub(super) fn packet_steering(&self) -> Topic {
        const NAME: &str = "packet steering";
        // The kernel steers to no isolated CPU.
        let workers = &self.layout.workers - &self.survey.cpus.isolated;
        let mut knobs = Vec::new();
        for nic in self.survey.nics.iter().filter(|_| !self.kept.is_empty() && !workers.is_empty())
        {
            let cores = self.survey.cpus.on_node(&workers, nic.node).or(&workers);
            for queue in 0..nic.receive_queues {
                let name = format!("rps_cpus of {} rx-{queue}", nic.name);
                let path = format!("/sys/class/net/{}/queues/rx-{queue}/rps_cpus", nic.name);
                knobs.push(self.knob(name, path.into(), |now| Some(cores.to_mask_like(now))));
            }
        }
        let reason = match self.kept.is_empty() {
            true => "no core is kept for interrupts",
            false => "there is no network card, or no worker core that is not isolated",
        };
        Topic {
            name: NAME,
            why: "The few cores that take the interrupts would also do all of TCP's work for what \
                  arrives. Steering hands it to the workers' cores on the card's node.",
            knobs: or_skip(knobs, NAME, reason),
        }
    }
}
