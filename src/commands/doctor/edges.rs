//! What an edge needs: its core, that core's clock, and a key that it trusts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Context;
use chrono::DateTime;
use citypro_edge::{Credentials, HttpTransport};
use citypro_model::link::LinkRoute;

use super::{Check, Failure, Finding, Report, clock};

pub async fn examine(report: &mut Report, data: &Path) {
    let entries = std::fs::read_dir(data.join("edges")).into_iter().flatten().flatten();
    // By each core's address, and the authorities that are trusted there.
    let mut enrolled = BTreeMap::<_, Vec<_>>::new();
    for folder in BTreeSet::from_iter(entries.map(|entry| entry.path()).filter(|path| path.is_dir())) {
        match Credentials::load(&folder) {
            Ok(Some(ref credentials @ Credentials { core_url: Some(ref url), ref authorities, .. })) => {
                enrolled.entry((url.clone(), authorities.clone())).or_default().push((folder, credentials.clone()));
            }
            // An edge that runs inside its core is given a key at each start.
            Ok(None) if folder.join("cache").exists() && !data.join("core").exists() => {
                let lost = format!("{} has no key; run `citypro edge enroll URL TOKEN`", folder.display());
                report.add("key", async { Err(Failure::wrong(lost)) }).await;
            }
            Ok(_) => {}
            Err(error) => report.add("key", async { Err(error.into()) }).await,
        }
    }
    for ((url, authorities), edges) in enrolled {
        let faults = report.faults;
        report.add("core", core(&url, authorities.clone())).await;
        // Each key would only fail for the same cause.
        if report.faults > faults {
            continue;
        }
        for (folder, credentials) in edges {
            report.add("key", key(&url, &folder, &credentials)).await;
        }
    }
}

async fn core(url: &str, authorities: Option<String>) -> Check {
    // Unsigned, it is refused, and that is answer enough.
    let reply = HttpTransport::new(url, authorities)?.request(&format!("link/{}", LinkRoute::Heartbeat)).send().await;
    let reply = reply.map_err(|error| Failure::wrong(format!("{url}: {}", anyhow::Error::from(error).root_cause())))?;
    if reply.status() != reqwest::StatusCode::UNAUTHORIZED {
        return Err(Failure::wrong(format!("{url} answers {}, as no core would", reply.status())));
    }
    let date = reply.headers().get("date").and_then(|date| DateTime::parse_from_rfc2822(date.to_str().ok()?).ok());
    clock(&format!("that of {url}"), date.with_context(|| format!("{url} gives no date"))?.timestamp_micros())
}

async fn key(url: &str, folder: &Path, credentials: &Credentials) -> Check {
    let core = HttpTransport::new(url, credentials.authorities.clone())?;
    let edge = credentials.identity_at(&core).await.with_context(|| folder.display().to_string())?;
    Ok(Finding::Sound(format!("the core trusts the key of edge `{}`", edge.escape_debug())))
}
