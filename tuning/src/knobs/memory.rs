//! The page cache, swap, huge pages and NUMA.

use std::path::Path;

use super::{Advice, Knob, Situation, Topic, skip, sysctl_path};
use crate::survey::memory_field;
use crate::text::{MIB, size};

/// Writeback starts once this much is dirty.
const DIRTY_BACKGROUND_BYTES_MAX: u64 = 256 * MIB;
/// Writers are slowed down as the dirty share of memory nears this. It is the kernel's default.
const DIRTY_PERCENT: u64 = 20;
const DIRTY_PERCENT_MIN: u64 = 10;
const DIRTY_AGE_CENTISECONDS_MAX: u64 = 3000;

impl Situation<'_> {
    pub(super) fn dirty_pages(&self) -> Topic {
        let memory_bytes = self.survey.memory_bytes.unwrap_or(0);
        let background = self.threshold("vm.dirty_background", |bytes| {
            (bytes > DIRTY_BACKGROUND_BYTES_MAX).then_some(("bytes", DIRTY_BACKGROUND_BYTES_MAX))
        });
        let limit = self.threshold("vm.dirty", |bytes| {
            (bytes < memory_bytes / 100 * DIRTY_PERCENT_MIN).then_some(("ratio", DIRTY_PERCENT))
        });
        let age = self.at_most("vm.dirty_expire_centisecs", DIRTY_AGE_CENTISECONDS_MAX);
        Topic {
            name: "dirty pages",
            why: "Appends go to the page cache. If writeback starts late, gigabytes pile up, which \
                  a sync must wait for and a power cut loses. If the limit is low, a burst stalls.",
            knobs: vec![background, limit, age],
        }
    }

    /// A threshold has two files, `_bytes` and `_ratio`, and a write to one zeroes the other.
    /// `wish` gets it in bytes, and may name one of the two and a value for it.
    fn threshold(&self, stem: &str, wish: impl Fn(u64) -> Option<(&'static str, u64)>) -> Knob {
        let path = |unit: &str| sysctl_path(&format!("{stem}_{unit}"));
        let read = |unit| self.host.number(path(unit)).unwrap_or(0);
        let (in_force, bytes) = match read("bytes") {
            0 => (
                "ratio",
                (self.survey.memory_bytes.unwrap_or(0) / 100).saturating_mul(read("ratio")),
            ),
            bytes => ("bytes", bytes),
        };
        let wished = wish(bytes);
        let unit = wished.map_or(in_force, |(unit, _)| unit);
        let mut knob =
            self.sysctl(&format!("{stem}_{unit}"), |_| wished.map(|(_, value)| value.to_string()));
        if let Advice::Change(change) = &mut knob.advice {
            change.meaning = (unit != in_force)
                .then(|| format!("its {in_force} setting makes it {}", size(bytes)));
            // The kernel refuses 0 bytes: only restoring the ratio gets that back.
            let units = [in_force, if in_force == "bytes" { "ratio" } else { "bytes" }];
            change.touches = units.map(|unit| (format!("{stem}_{unit}"), path(unit))).into();
        }
        knob
    }

    pub(super) fn swap(&self) -> Topic {
        let knob = match memory_field(self.host, "SwapTotal:") {
            Some(0) => Knob { name: "swap".into(), advice: Advice::Keep { now: "off".into() } },
            _ => self.at_most("vm.swappiness", 1),
        };
        Topic {
            name: "swap",
            why: "A broker fills the page cache, and the kernel then makes room by swapping. A \
                  shard that touches a swapped page stops, with all its partitions.",
            knobs: vec![knob],
        }
    }

    pub(super) fn huge_pages(&self) -> Topic {
        let knob = |file: &str, good: &[&str]| {
            let path = Path::new("/sys/kernel/mm/transparent_hugepage").join(file);
            self.choice(format!("transparent_hugepage/{file}"), path, None, good)
        };
        Topic {
            name: "huge pages",
            why: "The broker's allocator asks for huge pages, which save TLB misses. Unless \
                  defragmenting is deferred, a shard that asks waits while memory is compacted.",
            knobs: vec![
                knob("enabled", &["madvise", "always"]),
                knob("defrag", &["defer", "never"]),
            ],
        }
    }

    pub(super) fn numa_memory(&self) -> Topic {
        const NAME: &str = "NUMA memory";
        Topic {
            name: NAME,
            why: "Zone reclaim drops cached log pages although another node has room. Balancing \
                  makes pages fault in order to move threads, which are pinned.",
            knobs: match self.survey.cpus.nodes.len() {
                1 => vec![skip(NAME, "this host has one node")],
                _ => vec![
                    self.at_most("vm.zone_reclaim_mode", 0),
                    self.at_most("kernel.numa_balancing", 0),
                ],
            },
        }
    }
}
