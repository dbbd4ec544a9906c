//! The kernel settings that matter to a broker, and what each should be. `check` reports on this
//! list and `apply` works through it, so the two cannot disagree.

mod interrupts;
mod memory;
mod sockets;

use std::path::{Path, PathBuf};

pub(crate) use interrupts::Irqbalance;

use crate::host::value_of;
use crate::survey::{Disk, Medium, Survey};
use crate::{Broker, Cores, Host, Layout};

/// Settings that share a purpose.
pub(crate) struct Topic {
    pub name: &'static str,
    pub why: &'static str,
    pub knobs: Vec<Knob>,
}

/// One file of the kernel's.
#[derive(Debug)]
pub(crate) struct Knob {
    pub name: String,
    pub advice: Advice,
}

#[derive(Debug)]
pub(crate) enum Advice {
    Keep {
        now: String,
    },
    Change(Change),
    /// This host has no way to set it. With `is_wrong`, it is known to need setting.
    Skip {
        reason: String,
        is_wrong: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Change {
    pub path: PathBuf,
    pub now: String,
    /// What `now` amounts to, where that is not plain.
    pub meaning: Option<String>,
    pub wanted: String,
    /// The name and path of every file that the write changes, in the order in which to restore them.
    pub touches: Vec<(String, PathBuf)>,
}

impl Knob {
    pub fn change(&self) -> Option<&Change> {
        if let Advice::Change(change) = &self.advice { Some(change) } else { None }
    }
}

/// All that the advice depends on.
pub(crate) struct Situation<'a> {
    pub host: &'a Host,
    pub broker: &'a Broker,
    pub survey: &'a Survey,
    /// The one that the broker's settings give, which need not be the plan's.
    pub layout: Layout,
    /// The cores that are kept for interrupts. There may be none.
    pub kept: Cores,
    pub irqbalance: Option<Irqbalance>,
}

impl<'a> Situation<'a> {
    pub fn new(host: &'a Host, broker: &'a Broker, survey: &'a Survey) -> Self {
        let layout = Layout::of(broker, &survey.cpus.affinity);
        let kept = layout.kept_for_interrupts(&(&survey.cpus.usable - &survey.cpus.isolated));
        Self { host, broker, survey, layout, kept, irqbalance: Irqbalance::find(host) }
    }

    pub fn topics(&self) -> Vec<Topic> {
        vec![
            self.governor(),
            self.clock_source(),
            self.interrupt_affinity(),
            self.packet_steering(),
            self.scheduler(),
            self.dirty_pages(),
            self.swap(),
            self.huge_pages(),
            self.numa_memory(),
            self.socket_buffers(),
            self.backlog(),
        ]
    }

    fn governor(&self) -> Topic {
        const POLICIES: &str = "/sys/devices/system/cpu/cpufreq";
        let used = &self.layout.all() | &self.kept;
        let knob = |policy: String| {
            let home = Path::new(POLICIES).join(policy);
            let cpus =
                Cores::parse(&self.host.value(home.join("affected_cpus"))?.replace(' ', ","))?;
            let name = format!("governor of CPU {cpus}");
            let offered = self.host.value(home.join("scaling_available_governors"));
            let knob = self.choice(name, home.join("scaling_governor"), offered, &["performance"]);
            (!(&cpus & &used).is_empty()).then_some(knob)
        };
        let knobs = self.host.names(POLICIES).into_iter().filter_map(knob).collect();
        Topic {
            name: "CPU governor",
            why: "A shard sleeps between requests, so a governor that saves power slows its core \
                  down, and the next burst starts at a low clock rate.",
            knobs: or_skip(knobs, "CPU governor", "this host does not set its CPUs' frequency"),
        }
    }

    fn clock_source(&self) -> Topic {
        /// Those that a process can read without a system call.
        const FAST: [&str; 4] =
            ["tsc", "arch_sys_counter", "kvm-clock", "hyperv_clocksource_tsc_page"];
        let home = Path::new("/sys/devices/system/clocksource/clocksource0");
        let offered = self.host.value(home.join("available_clocksource"));
        let path = home.join("current_clocksource");
        Topic {
            name: "clock source",
            why: "A shard reads the clock in every turn of its loop. With a slow source each \
                  reading is a system call.",
            knobs: vec![self.choice("clock source".into(), path, offered, &FAST)],
        }
    }

    fn scheduler(&self) -> Topic {
        let knob = |disk: &Disk| {
            let good: &[&str] = match disk.medium {
                Medium::Spinning => &["mq-deadline"],
                Medium::Flash | Medium::Virtual => &["none"],
            };
            let path = disk.home.join("queue/scheduler");
            let offered = self.host.text(&path).ok().map(|text| text.replace(['[', ']'], ""));
            let mut knob = self.choice(format!("scheduler of {}", disk.name), path, offered, good);
            // A new scheduler starts with its own depth of queue.
            if let Advice::Change(change) = &mut knob.advice {
                let name = format!("nr_requests of {}", disk.name);
                change.touches.push((name, disk.home.join("queue/nr_requests")));
            }
            knob
        };
        let knobs = self.survey.disks().into_iter().map(knob).collect();
        Topic {
            name: "I/O scheduler",
            why: "Flash and virtual disks order requests themselves, so a scheduler only adds a \
                  lock and delay. A spinning disk needs one, or writeback starves its reads.",
            knobs: or_skip(knobs, "I/O scheduler", "no directory is on a block device"),
        }
    }

    /// `wish` gets the present value, and returns a better one if there is any.
    fn knob(&self, name: String, path: PathBuf, wish: impl FnOnce(&str) -> Option<String>) -> Knob {
        let now = match self.host.text(&path) {
            Ok(text) => value_of(&text),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return skip(name, "this kernel does not have it");
            }
            Err(error) => return skip(name, format!("it cannot be read: {error}")),
        };
        let advice = match wish(&now).filter(|wanted| *wanted != now) {
            Some(wanted) => Advice::Change(Change {
                touches: vec![(name.clone(), path.clone())],
                path,
                now,
                meaning: None,
                wanted,
            }),
            None => Advice::Keep { now },
        };
        Knob { name, advice }
    }

    /// Keeps any of the `good` words, and otherwise takes the first of them that is on offer.
    fn choice(&self, name: String, path: PathBuf, offered: Option<String>, good: &[&str]) -> Knob {
        let is_offered = |word: &&&str| {
            offered.as_ref().is_none_or(|offered| offered.split_whitespace().any(|it| it == **word))
        };
        let best = good.iter().find(is_offered);
        let wish = |now: &str| (!good.contains(&now)).then(|| best.unwrap_or(&good[0]).to_string());
        match self.knob(name, path, wish) {
            Knob { name, advice: Advice::Change(Change { now, wanted, .. }) } if best.is_none() => {
                let reason = format!("it is {now}, and this host does not offer {wanted}");
                Knob { name, advice: Advice::Skip { reason, is_wrong: true } }
            }
            knob => knob,
        }
    }

    fn sysctl(&self, name: &str, wish: impl FnOnce(&str) -> Option<String>) -> Knob {
        self.knob(name.into(), sysctl_path(name), wish)
    }

    fn at_least(&self, name: &str, least: u64) -> Knob {
        self.sysctl(name, |now| (now.parse::<u64>().ok()? < least).then(|| least.to_string()))
    }

    fn at_most(&self, name: &str, most: u64) -> Knob {
        self.sysctl(name, |now| (now.parse::<u64>().ok()? > most).then(|| most.to_string()))
    }
}

pub(crate) fn sysctl_path(name: &str) -> PathBuf {
    Path::new("/proc/sys").join(name.replace('.', "/"))
}

fn skip(name: impl Into<String>, reason: impl Into<String>) -> Knob {
    Knob { name: name.into(), advice: Advice::Skip { reason: reason.into(), is_wrong: false } }
}

fn or_skip(knobs: Vec<Knob>, name: &str, reason: &str) -> Vec<Knob> {
    if knobs.is_empty() { vec![skip(name, reason)] } else { knobs }
}
