//! The picture of a plan: each NUMA node with its CPUs, disks and network cards.

use std::fmt;

use super::Plan;
use crate::Cores;
use crate::text::{count, join, paragraph, size};

const CORES_PER_ROW: usize = 16;

const LEGEND: [(char, &str); 4] =
    [('S', "shard"), ('w', "kernel workers"), ('i', "interrupts and control"), ('.', "not used")];

impl Plan {
    pub(super) fn draw(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_alone = self.cpus.nodes.len() == 1;
        for (&node, cpus) in &self.cpus.nodes {
            let cores = self.cpus.by_core(cpus);
            let (cpu_count, core_count) = (cpus.len(), count(cores.len(), "physical core"));
            writeln!(f, "NUMA node {node}: {} on {core_count}", count(cpu_count, "CPU"))?;
            cores.chunks(CORES_PER_ROW).try_for_each(|row| self.draw_cores(f, row))?;
            for line in self.devices(|at| is_alone || at == Some(node)) {
                writeln!(f, "{line}")?;
            }
            writeln!(f)?;
        }
        let has_cpus = |node| self.cpus.nodes.contains_key(&node);
        let elsewhere = self.devices(|at| !is_alone && !at.is_some_and(has_cpus));
        if !elsewhere.is_empty() {
            writeln!(f, "On no one node\n{}\n", elsewhere.join("\n"))?;
        }
        let marks: String = self.cpus.online.iter().map(|cpu| self.marks(cpu)).collect();
        let used = LEGEND.iter().filter(|(mark, _)| marks.contains(*mark));
        writeln!(f, "{}", join(used.map(|(mark, meaning)| format!("{mark} = {meaning}")), ", "))
    }

    /// A column for each physical core, and two lines for each of its threads.
    fn draw_cores(&self, f: &mut fmt::Formatter<'_>, cores: &[Cores]) -> fmt::Result {
        for thread in 0..cores.iter().map(Cores::len).max().unwrap_or(0) {
            let line = |cell: &dyn Fn(usize) -> String| {
                let cells = cores.iter().map(|core| core.iter().nth(thread).map(cell));
                join(cells.map(|cell| format!("{:<5}", cell.unwrap_or_default())), "")
            };
            let label = if thread == 0 { "CPU" } else { "sibling" };
            writeln!(f, "  {label:<9}{}", line(&|cpu| cpu.to_string()).trim_end())?;
            writeln!(f, "  {:<9}{}", "", line(&|cpu| self.marks(cpu)).trim_end())?;
        }
        Ok(())
    }

    fn marks(&self, cpu: usize) -> String {
        let roles = [&self.layout.shards, &self.layout.workers, &self.interrupts];
        let held = roles.iter().zip(LEGEND).filter(|(cores, _)| cores.contains(cpu));
        let marks: String = held.map(|(_, (mark, _))| mark).collect();
        if marks.is_empty() { ".".into() } else { marks }
    }

    fn devices(&self, is_here: impl Fn(Option<usize>) -> bool) -> Vec<String> {
        let directories = self.directories.iter().filter(|dir| is_here(dir.node())).map(|dir| {
            let space = dir.space.map(|space| format!(", {} free", size(space.free_bytes)));
            let absence = if dir.exists { "" } else { ", not made yet" };
            let (path, space) = (dir.path.display(), space.unwrap_or_default());
            paragraph("  disk     ", &format!("{path}: {}{space}{absence}", dir.stack))
        });
        let nics = self.nics.iter().filter(|nic| is_here(nic.node)).map(|nic| {
            let master = nic.master.as_ref().map(|master| format!(" in {master}"));
            let text = format!(
                "{}{}: {}, {} on CPUs {}",
                nic.name,
                master.unwrap_or_default(),
                count(nic.receive_queues, "queue"),
                count(nic.interrupts.len(), "interrupt"),
                self.cpus.on_node(&self.interrupts, nic.node).or(&self.interrupts),
            );
            paragraph("  network  ", &text)
        });
        directories.chain(nics).collect()
    }
}
