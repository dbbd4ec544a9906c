//! Whether the layout in the broker's settings suits the host, and whether irqbalance spoils it.

use super::Finding;
use crate::knobs::{Irqbalance, Situation};
use crate::plan::propose;
use crate::text::count;

const CHECK: &str = "core layout";
const REPLAN: &str = "Run `shardlog tune plan`, and put its lines in the properties file.";

pub(super) fn check(situation: &Situation) -> Vec<Finding> {
    let mut findings = faults(situation);
    if findings.is_empty() {
        let layout = &situation.layout;
        findings.push(match layout.shards.len() {
            0 => Finding::ok(CHECK, format!("no shards; control work on {}", layout.control)),
            _ => Finding::ok(CHECK, shards(situation)),
        });
    }
    findings.push(irqbalance(situation));
    findings
}

fn shards(Situation { layout, .. }: &Situation) -> String {
    format!("{} on CPUs {}", count(layout.shards.len(), "shard"), layout.shards)
}

fn faults(situation: &Situation) -> Vec<Finding> {
    let Situation { broker, survey, layout, .. } = situation;
    let cpus = &survey.cpus;
    if let Err(refusal) = layout.verify(&cpus.usable) {
        let why = "The broker refuses to start.";
        return vec![Finding::ok(CHECK, refusal.to_string()).fail(why, REPLAN)];
    }
    let mut faults = Vec::new();
    let mut warn =
        |found: String, why, fix: &str| faults.push(Finding::ok(CHECK, found).warn(why, fix));

    let unreached = &layout.all() - &cpus.affinity;
    if !unreached.is_empty() {
        warn(
            format!("CPUs {unreached} are isolated, and outside this process's affinity"),
            "The broker refuses to start unless it is given them.",
            &format!("Use `taskset -c {0}`, or CPUAffinity={0} in its systemd unit.", layout.all()),
        );
    }
    if let Some(quota) = cpus.quota.filter(|&quota| layout.shards.len() > (quota as usize).max(1)) {
        warn(
            format!("{}, under a quota of {quota:.1} CPUs", shards(situation)),
            "Busy shards use the quota up early in each period, and then all stand still.",
            REPLAN,
        );
    } else if broker.has_shards
        && broker.shard_cores.is_empty()
        && propose(survey, broker).layout.shards != layout.shards
    {
        warn(
            format!("none is set, so there are {}", shards(situation)),
            "Interrupts, heartbeats and the kernel's workers all take their time from shards, \
             although this host has cores to spare for them.",
            REPLAN,
        );
    }
    for ((path, near), directory) in layout.near.iter().zip(&survey.directories) {
        let local = cpus.on_node(&layout.shards, directory.node());
        if !local.is_empty() && !near.is_empty() && (near & &local).is_empty() {
            warn(
                format!("{} has CPUs {near}, and its disk is near {local}", path.display()),
                "All that it writes and reads crosses between NUMA nodes.",
                REPLAN,
            );
        }
    }
    let idle = layout.shards_without_directory();
    if !idle.is_empty() {
        warn(
            format!("shard.log.dir.cores gives no directory to the shards on CPUs {idle}"),
            "They serve connections, but own no partition.",
            REPLAN,
        );
    }
    faults
}

fn irqbalance(Situation { irqbalance, layout, kept, .. }: &Situation) -> Finding {
    const CHECK: &str = "irqbalance";
    let busy = &(&layout.shards | &layout.workers) - kept;
    match irqbalance {
        None => Finding::ok(CHECK, "it is not running"),
        Some(_) if kept.is_empty() => Finding::ok(CHECK, "it spreads interrupts over all the cores"),
        Some(Irqbalance { banned }) if (&busy - banned).is_empty() => {
            Finding::ok(CHECK, format!("it is told to keep off CPUs {banned}"))
        }
        Some(_) => Finding::ok(CHECK, "it is running, and may use the shards' cores").warn(
            "Every few seconds it moves interrupts to whichever core looks idle, undoing the layout.",
            format!(
                "Run `systemctl disable --now irqbalance`, and then `shardlog tune apply`. Or put \
                 {}{busy} in /etc/default/irqbalance (Red Hat: /etc/sysconfig/irqbalance), and \
                 restart it.",
                Irqbalance::BAN
            ),
        ),
    }
}
