//! What rules cost their host, as it measures them.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, Mul};

use serde::{Deserialize, Serialize};

use crate::result::RuleVersion;
use crate::time::Watermark;

/// The outage of an engine that has not yet been up.
pub const STARTING: &str = "it is starting";

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Resources {
    /// In cores.
    pub cpu: f64,
    /// In bytes.
    pub memory: f64,
    /// In bytes a second.
    pub network: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
    Network,
}

/// The part of each resource that a node needs. Over 1, it falls behind.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shares {
    pub cpu: f64,
    pub memory: f64,
    pub network: f64,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::Network];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Memory => "memory",
            Self::Network => "network",
        }
    }
}

impl Shares {
    #[inline]
    pub fn of(self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::Network => self.network,
        }
    }

    #[inline]
    pub fn peak(self) -> f64 {
        [self.cpu, self.memory, self.network].into_iter().fold(0.0, f64::max)
    }
}

impl Resources {
    #[inline]
    pub fn of(self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::Network => self.network,
        }
    }

    #[inline]
    pub fn shares_of(self, capacity: Self) -> Shares {
        Shares {
            cpu: self.cpu / capacity.cpu,
            memory: self.memory / capacity.memory,
            network: self.network / capacity.network,
        }
    }
}

impl Add for Resources {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { cpu: self.cpu + other.cpu, memory: self.memory + other.memory, network: self.network + other.network }
    }
}

impl Mul<f64> for Resources {
    type Output = Self;

    #[inline]
    fn mul(self, by: f64) -> Self {
        Self { cpu: self.cpu * by, memory: self.memory * by, network: self.network * by }
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

pub fn cores_in_words(cores: f64) -> String {
    match cores {
        ..0.1 => format!("{:.1} millicores", cores * 1e3),
        1.0 => "1 core".into(),
        _ => format!("{} cores", (cores * 100.0).round() / 100.0),
    }
}

pub fn bytes_in_words(bytes: f64) -> String {
    let units = [(1u64 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let unit = units.into_iter().find(|(size, _)| bytes >= *size as f64);
    unit.map_or_else(|| format!("{bytes:.0} B"), |(size, unit)| format!("{:.1} {unit}", bytes / size as f64))
}

/// The gap between the nodes that use the greatest and the least share of a resource, where that gap is widest.
pub fn imbalance(shares: &[Shares]) -> f64 {
    let gap = |resource: Resource| {
        let used = shares.iter().map(|shares| shares.of(resource).min(1.0));
        used.clone().fold(0.0, f64::max) - used.fold(1.0, f64::min)
    };
    Resource::ALL.into_iter().map(gap).fold(0.0, f64::max)
}

/// Costs are what it takes to keep up with the input, so they stay true while a host is overloaded or catching up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub rules: Vec<RuleLoad>,
    /// A host pays for a feed once, however many of its rules read it.
    pub feeds: BTreeMap<String, FeedLoad>,
    /// Rules that this host cannot run.
    pub declined: Vec<RuleVersion>,
    /// What an engine in another process can run. The native one runs whatever it has not declined.
    pub offer: Option<Offer>,
    /// Why its engine is down, if it is.
    pub outage: Option<String>,
    /// Open subscriptions: one for each feed, and more while rules catch up.
    pub readers: u64,
    /// Since the host started.
    pub cpu_seconds: f64,
    /// Of messages and of restored state, since the host started.
    pub received_bytes: u64,
    /// How long the last checkpoint took, from its encoding to its commit.
    pub checkpoint_seconds: f64,
}

/// A rule that is in neither list has yet to be looked at.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub accepted: Vec<RuleVersion>,
    /// Each with the reason.
    pub refused: Vec<(RuleVersion, String)>,
    /// The most rules that it runs at once.
    pub slots: u64,
}

impl Load {
    pub fn demand(&self) -> Resources {
        self.rules.iter().filter_map(|rule| rule.cost).chain(self.feeds.values().map(|feed| feed.cost)).sum()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct FeedLoad {
    pub cost: Resources,
    pub rows_per_second: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleLoad {
    pub rule: RuleVersion,
    /// Absent until it has run for long enough to tell.
    pub cost: Option<Resources>,
    /// How long its oldest unread message has waited.
    pub lag_seconds: f64,
    /// The next offset that it will read in each feed.
    pub offsets: BTreeMap<String, u64>,
    /// The event time of its slowest feed at its last checkpoint. All its results up to then are in the broker.
    pub reached: Watermark,
}
