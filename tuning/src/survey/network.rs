//! The network cards that are up, with their queues and interrupts.

use std::collections::BTreeMap;
use std::path::Path;

use super::node_of_device;
use crate::Host;
use crate::text::name_of;

/// What drivers call the interrupts of their queues, as against those for errors and commands.
const QUEUE_WORDS: [&str; 7] = ["rx", "tx", "input", "output", "comp", "queue", "-fp-"];

#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Nic {
    pub name: String,
    /// The bond or bridge that it is part of.
    pub master: Option<String>,
    pub node: Option<usize>,
    pub receive_queues: usize,
    pub interrupts: Vec<Interrupt>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Interrupt {
    pub number: u32,
    pub name: String,
    /// A queue may have one interrupt for each direction.
    pub queue: usize,
}

pub(super) fn read(host: &Host) -> Vec<Nic> {
    let text = host.text("/proc/interrupts").unwrap_or_default();
    let line = |line: &str| {
        let (number, rest) = line.split_once(':')?;
        Some((number.trim().parse().ok()?, rest.split_whitespace().last()?.to_owned()))
    };
    let mut unclaimed = text.lines().filter_map(line).collect();
    let names = host.names("/sys/class/net").into_iter();
    names.filter_map(|name| read_nic(host, name, &mut unclaimed)).collect()
}

/// `None` for one that is down, or has no hardware: a bond's or a VLAN's members have.
fn read_nic(host: &Host, name: String, unclaimed: &mut BTreeMap<u32, String>) -> Option<Nic> {
    let home = host.resolve(Path::new("/sys/class/net").join(&name)).ok()?;
    let is_up = matches!(host.value(home.join("operstate"))?.as_str(), "up" | "unknown");
    if !is_up || !host.has(home.join("device")) {
        return None;
    }
    let master = host.resolve(home.join("master")).ok().filter(|master| host.has(master));
    let queues = host.names(home.join("queues"));
    Some(Nic {
        master: master.as_deref().map(name_of),
        node: node_of_device(host, &home),
        receive_queues: queues.iter().filter(|queue| queue.starts_with("rx-")).count(),
        interrupts: claim_interrupts(host, &home, &name, unclaimed),
        name,
    })
}

/// Ports may share a PCI function, whose interrupts then go to the first.
fn claim_interrupts(
    host: &Host,
    home: &Path,
    port: &str,
    unclaimed: &mut BTreeMap<u32, String>,
) -> Vec<Interrupt> {
    let numbers = home.ancestors().find_map(|above| {
        let several = Some(host.names(above.join("msi_irqs"))).filter(|names| !names.is_empty());
        several.or_else(|| Some(vec![host.value(above.join("irq"))?]))
    });
    let claim = |number: String| unclaimed.remove_entry(&number.parse().ok()?);
    let mut claimed: Vec<_> = numbers.into_iter().flatten().filter_map(claim).collect();
    let is_queue = |(_, name): &(u32, String)| {
        let is_numbered = name.strip_prefix(port).is_some_and(|rest| rest.starts_with('-'));
        is_numbered || QUEUE_WORDS.iter().any(|word| name.to_lowercase().contains(word))
    };
    if claimed.iter().any(is_queue) {
        claimed.retain(is_queue);
    }
    let interrupt = |(place, (number, name)): (usize, (u32, String))| {
        let stem = name.split('@').next().unwrap_or_default();
        let digits = stem.rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        let queue = digits.parse::<u16>().map_or(place, usize::from);
        Interrupt { number, name, queue }
    };
    claimed.into_iter().enumerate().map(interrupt).collect()
}
