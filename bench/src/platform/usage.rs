//! What another process has used, as Linux tells it.

use std::fs;

use anyhow::Context;
use citypro_testing::process::Server;

/// The unit of `/proc/PID/stat`, which is the same on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn cpu_seconds(server: &Server) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", server.id())).context("this benchmark needs Linux")?;
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let user_and_system = after_name.split(' ').skip(11).take(2).map(str::parse::<f64>);
    Ok(user_and_system.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// In millions of bytes.
#[derive(Clone, Copy)]
pub struct Memory {
    pub anonymous: f64,
    /// With the pages of the program's file, which the system may drop.
    pub resident: f64,
}

pub fn memory(server: &Server) -> anyhow::Result<Memory> {
    let status = fs::read_to_string(format!("/proc/{}/status", server.id())).context("this benchmark needs Linux")?;
    let megabytes = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"));
        anyhow::Ok(value.with_context(|| format!("the process has no {name}"))?.parse::<f64>()? * 1024.0 / 1e6)
    };
    Ok(Memory { anonymous: megabytes("RssAnon:")?, resident: megabytes("VmRSS:")? })
}
