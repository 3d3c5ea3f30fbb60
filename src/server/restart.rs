//! Lets a command have the server that runs an edge start again, so that it reads its files anew.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use citypro_runtime::folder::write_private;
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Server;

pub const STARTED_FILE: &str = "started.v1.json";
const MARKER_FILE: &str = "restart";
const POLL: Duration = Duration::from_millis(250);
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(5);

static IS_ASKED_FOR: AtomicBool = AtomicBool::new(false);

/// How an edge was last started.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub file: PathBuf,
    pub core_url: String,
}

impl Started {
    pub fn load(edge_folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(edge_folder.join(STARTED_FILE)).ok()?).ok()
    }
}

impl Server {
    pub fn restart_when_asked(&mut self, edge_folder: &Path, file: &Path, core_url: &str) -> anyhow::Result<()> {
        self.spawn(when_asked(edge_folder, file, core_url, self.stop.clone())?.map(Ok));
        Ok(())
    }
}

/// Notes how the edge was started. The future cancels `stop` when a command asks for that.
pub fn when_asked(
    edge_folder: &Path,
    file: &Path,
    core_url: &str,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let started = serde_json::to_vec(&Started { file: std::path::absolute(file)?, core_url: core_url.into() })?;
    // On a full disk the edge must still start, and send what it holds.
    write_private(&edge_folder.join(STARTED_FILE), &started).ok();
    let marker = edge_folder.join(MARKER_FILE);
    fs::remove_file(&marker).ok();
    Ok(async move {
        while stop.run_until_cancelled(sleep(POLL)).await.is_some() {
            if fs::remove_file(&marker).is_ok() {
                IS_ASKED_FOR.store(true, Ordering::Relaxed);
                stop.cancel();
            }
        }
    })
}

/// Gives whether a running server has taken it up.
pub async fn ask(edge_folder: &Path) -> anyhow::Result<bool> {
    let marker = edge_folder.join(MARKER_FILE);
    fs::write(&marker, "").with_context(|| marker.display().to_string())?;
    let taken = async {
        while marker.exists() {
            sleep(POLL).await;
        }
    };
    Ok(timeout(TAKEOVER_TIMEOUT, taken).await.is_ok())
}

/// The process keeps its id, so a service manager sees no end. It returns only if that fails, or was not asked for.
pub fn carry_out() -> anyhow::Result<()> {
    if !IS_ASKED_FOR.load(Ordering::Relaxed) {
        return Ok(());
    }
    tracing::info!("starting again, since a contract has been accepted");
    Err(Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec())
        .context("it cannot start again")
}
