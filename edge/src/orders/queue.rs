//! The orders that wait for one feed, and their outcomes: a file for each, in the feed's folder.
//!
//! The link and the commands both write here, so an order outlasts a crash, and a command needs no socket to reach a
//! running edge.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, ensure};
use citypro_crypto::random::random_hex;
use citypro_model::api::{FileLoad, LoadAction, LoadOrder, OrderOutcome};
use citypro_model::time;
use citypro_runtime::file_formats;
use citypro_runtime::folder::{make_private_folder, write_private};
use serde::{Deserialize, Serialize};

use crate::feed::loads::Target;

const FOLDER: &str = "orders";
const SUFFIX: &str = ".v1.json";
const LISTING_FILE: &str = "loads.v1.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Withdraw(Target),
    Reload(Target),
    Resend,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub id: String,
    pub at: i64,
    pub by: String,
    pub is_from_core: bool,
    pub request: Request,
    pub outcome: Option<OrderOutcome>,
}

impl Order {
    pub fn local(request: Request, by: &str) -> anyhow::Result<Self> {
        Ok(Self { id: random_hex(16)?, at: time::now(), by: by.into(), is_from_core: false, request, outcome: None })
    }

    fn from_core(order: &LoadOrder) -> Self {
        let target = Target::Number(order.load.unwrap_or(0));
        let request = match order.action {
            LoadAction::Withdraw => Request::Withdraw(target),
            LoadAction::Reload => Request::Reload(target),
            LoadAction::Resend => Request::Resend,
        };
        let (id, at, by) = (order.id.clone(), order.at.timestamp_micros(), order.by.clone());
        Self { id, at, by, is_from_core: true, request, outcome: None }
    }
}

#[derive(Debug, Clone)]
pub struct OrderQueue {
    feed_folder: PathBuf,
}

impl OrderQueue {
    pub fn of_feed(edge_folder: &Path, feed: &str) -> Self {
        Self { feed_folder: crate::feed::folder(edge_folder, feed) }
    }

    fn path(&self, id: &str) -> anyhow::Result<PathBuf> {
        ensure!(id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()), "an order's id is malformed");
        Ok(self.feed_folder.join(FOLDER).join(format!("{id}{SUFFIX}")))
    }

    pub fn put(&self, order: &Order) -> anyhow::Result<()> {
        make_private_folder(&self.feed_folder.join(FOLDER))?;
        let path = self.path(&order.id)?;
        write_private(&path, &serde_json::to_vec(order)?).with_context(|| path.display().to_string())
    }

    pub fn remove(&self, id: &str) -> anyhow::Result<()> {
        match fs::remove_file(self.path(id)?) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Oldest first.
    pub fn list(&self) -> anyhow::Result<Vec<Order>> {
        let folder = self.feed_folder.join(FOLDER);
        file_formats::check(&folder)?;
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        // One may go between being listed and being read.
        let files =
            paths.filter(|path| path.to_string_lossy().ends_with(SUFFIX)).filter_map(|path| fs::read(path).ok());
        let mut orders = Vec::from_iter(files.filter_map(|json| serde_json::from_slice::<Order>(&json).ok()));
        orders.sort_by_key(|order| order.at);
        Ok(orders)
    }

    /// Adds those that the core has `waiting`, and forgets those whose outcomes it has heard.
    pub(crate) fn follow_core(&self, waiting: &[LoadOrder]) -> anyhow::Result<()> {
        let known = self.list()?;
        for order in known.iter().filter(|order| order.is_from_core && order.outcome.is_some()) {
            if !waiting.iter().any(|own| own.id == order.id) {
                self.remove(&order.id)?;
            }
        }
        let mut new = waiting.iter().filter(|order| !known.iter().any(|own| own.id == order.id));
        new.try_for_each(|order| self.put(&Order::from_core(order)))
    }

    /// As the running edge last wrote them, oldest first.
    pub fn loads(&self) -> anyhow::Result<Vec<FileLoad>> {
        match fs::read(self.feed_folder.join(LISTING_FILE)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            json => Ok(serde_json::from_slice(&json?)?),
        }
    }

    pub(super) fn write_loads(&self, loads: &[FileLoad]) -> anyhow::Result<()> {
        if self.loads().is_ok_and(|written| written == loads) {
            return Ok(());
        }
        Ok(write_private(&self.feed_folder.join(LISTING_FILE), &serde_json::to_vec(loads)?)?)
    }
}
