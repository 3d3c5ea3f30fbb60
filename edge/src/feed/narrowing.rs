//! An approved contract that only narrows the agency's own, and that the edge runs in its place.
//!
//! It is kept beside what the agency's file said at the time, so that a later edit of that file does not undo it.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use anyhow::Context;
use arrow::array::RecordBatch;
use async_trait::async_trait;
use citypro_broker::{BrokerError, EmbeddedBroker, Envelope, Message, Subscriber, Subscription, Topic};
use citypro_model::Contract;
use citypro_model::contract::Field;
use citypro_runtime::folder::write_private;
use citypro_sql::contracts::{added_conditions, narrow_alike, only_narrows};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::Feed;
use super::succession::write_down;
use crate::privacy::Mask;
use crate::shape::Shaper;

const FILE: &str = "adopted.v1.json";

#[derive(Serialize, Deserialize)]
struct Adopted {
    in_file: String,
    approved: String,
}

/// The contract that the edge runs for a feed, given the one in the agency's file.
pub fn running_contract(edge_folder: &Path, in_file: &Contract) -> anyhow::Result<Contract> {
    let path = super::folder(edge_folder, &in_file.feed).join(FILE);
    let read = || {
        let adopted: Adopted = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(in_file.clone()),
            json => serde_json::from_slice(&json?)?,
        };
        anyhow::Ok(narrow_alike(in_file, &Contract::parse(&adopted.in_file)?, &Contract::parse(&adopted.approved)?))
    };
    read().with_context(|| path.display().to_string())
}

/// Has the edge keep to the agency's file alone from its next start.
pub fn forget_adopted(edge_folder: &Path, feed: &str) -> io::Result<()> {
    remove(&super::folder(edge_folder, feed))
}

fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_file(folder.join(FILE)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

pub(super) fn remember(folder: &Path, in_file: &Contract, running: &Contract) -> anyhow::Result<()> {
    let adopted = serde_json::to_vec(&Adopted { in_file: in_file.to_toml(), approved: running.to_toml() })?;
    let saved = if running == in_file { remove(folder) } else { write_private(&folder.join(FILE), &adopted) };
    saved.with_context(|| folder.join(FILE).display().to_string())
}

impl Feed {
    pub fn running(&self) -> Arc<Contract> {
        self.running.borrow().clone()
    }

    /// Whether the edge may take this contract on the core's word alone.
    pub fn may_adopt(&self, approved: &Contract) -> bool {
        let (running, keys) = (self.running(), &self.settings.keys);
        let mut names = approved.fields.iter().filter_map(|field| field.pseudonym.as_ref());
        *running != *approved && only_narrows(&running, approved) && names.all(|name| keys.fingerprint(name).is_some())
    }

    pub async fn adopt(self: &Arc<Self>, approved: Contract) -> anyhow::Result<()> {
        let (feed, shaper) = (self.clone(), Shaper::new(&approved, &self.settings.keys)?);
        self.with_intake(move |intake| {
            remember(&feed.folder, &feed.settings.contract, &approved)?;
            intake.refused =
                super::RefusedRows::new(feed.folder.clone(), &approved, &feed.settings.keys, intake.cipher);
            (intake.contract, intake.shaper) = (approved.clone(), Arc::new(shaper));
            write_down(intake, &feed.settings.keys)?;
            feed.running.send_replace(Arc::new(approved));
            Ok(())
        })
        .await
    }

    /// Leaves out the cached rows that an adopted filter would have. Nothing if none has been adopted.
    pub fn adopted_filter(&self) -> anyhow::Result<Option<Shaper>> {
        let (running, as_cached) =
            (self.running(), |field: &Field| Field { scale: field.scale, ..Field::new(&field.name, field.kind) });
        let Some(added) = added_conditions(&self.settings.contract, &running).filter(|added| !added.is_empty()) else {
            return Ok(None);
        };
        let filter = Some(format!("({})", added.join(") AND (")));
        let contract =
            Contract { filter, fields: running.fields.iter().map(as_cached).collect(), ..(*running).clone() };
        Ok(Some(Shaper::new(&contract, &self.settings.keys)?))
    }

    /// A record of the cache, with no more in it than the running contract lets out.
    pub fn concealed(&self, record: Envelope) -> anyhow::Result<Envelope> {
        if record.is_empty() || record.stamp.first_sequence >= self.state.borrow().concealed_from {
            return Ok(record);
        }
        let (contract, schema, mut columns) = (self.running(), record.rows.schema(), record.rows.columns().to_vec());
        for field in contract.fields.iter().filter(|field| !contract.identifies_rows(&field.name)) {
            let mask = Mask::of(field, &self.settings.keys)?;
            if let Some((mask, index)) = mask.zip(schema.index_of(&field.name).ok()) {
                columns[index] = mask.apply(&columns[index]);
            }
        }
        let kept = (0..columns.len()).filter(|index| contract.field_index(schema.field(*index).name()).is_some());
        let kept = Vec::from_iter(kept);
        Ok(Envelope { rows: RecordBatch::try_new(schema, columns)?.project(&kept)?, ..record })
    }
}

/// The cache as the edge's rules read it.
pub struct ConcealedCache {
    pub cache: Arc<EmbeddedBroker>,
    pub feeds: Vec<Arc<Feed>>,
}

#[async_trait]
impl Subscriber for ConcealedCache {
    async fn subscribe(&self, topic: &Topic, offset: u64) -> Result<Subscription, BrokerError> {
        let is_its_feed = |feed: &&Arc<Feed>| matches!(topic, Topic::Feed(name) if name == feed.name());
        // A feed that is not running cannot say what its rules may see.
        let Some(feed) = self.feeds.iter().find(is_its_feed).cloned() else { return Ok(stream::pending().boxed()) };
        let records = self.cache.subscribe(topic, offset).await?;
        let conceal = move |record: Result<Message, BrokerError>| match record? {
            record if record.offset >= feed.state.borrow().concealed_from_offset => Ok(record),
            Message { offset, payload, published_at } => {
                let concealed = || anyhow::Ok(feed.concealed(Envelope::decode(&payload)?)?.encode()?);
                Ok(Message {
                    offset,
                    published_at,
                    payload: concealed().map_err(|cause| BrokerError::Refused(cause.into()))?,
                })
            }
        };
        Ok(records.map(conceal).boxed())
    }
}
