//! The broker for one machine: a folder with a durable log for each topic. An edge's cache is one too.

mod append_times;
mod log;
mod record;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use citypro_crypto::cipher::Cipher;
use citypro_runtime::folder::FolderLock;

pub use self::log::{Log, LogReader};
use crate::{Broker, BrokerError, Publisher, Subscriber, Subscription, Topic};

pub const DEFAULT_SEGMENT_BYTES: u64 = 4 << 20;

#[derive(Debug)]
pub struct EmbeddedBroker {
    folder: PathBuf,
    segment_bytes: u64,
    cipher: Cipher,
    logs: Mutex<HashMap<Topic, Arc<Log>>>,
    _lock: FolderLock,
}

impl EmbeddedBroker {
    pub fn open(folder: &Path, segment_bytes: u64) -> Result<Self, BrokerError> {
        Ok(Self {
            folder: folder.into(),
            segment_bytes,
            cipher: Cipher::default(),
            logs: Mutex::default(),
            _lock: FolderLock::take(folder)?,
        })
    }

    /// Must be given the same cipher each time that the folder is opened.
    pub fn encrypted(self, cipher: Cipher) -> Self {
        Self { cipher, ..self }
    }

    pub fn log(&self, topic: &Topic) -> Result<Arc<Log>, BrokerError> {
        let mut logs = self.logs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(log) = logs.get(topic) {
            return Ok(log.clone());
        }
        let log = Arc::new(Log::open(&self.folder.join(topic.to_string()), self.segment_bytes)?.encrypted(self.cipher));
        logs.insert(topic.clone(), log.clone());
        Ok(log)
    }
}

#[async_trait]
impl Publisher for EmbeddedBroker {
    async fn publish(&self, topic: &Topic, payload: Bytes) -> Result<(), BrokerError> {
        let log = self.log(topic)?;
        citypro_runtime::blocking(move || log.append(&payload)).await.map(drop)
    }
}

#[async_trait]
impl Subscriber for EmbeddedBroker {
    async fn subscribe(&self, topic: &Topic, offset: u64) -> Result<Subscription, BrokerError> {
        Ok(self.log(topic)?.reader(offset).follow())
    }
}

#[async_trait]
impl Broker for EmbeddedBroker {
    async fn end(&self, topic: &Topic) -> Result<u64, BrokerError> {
        Ok(self.log(topic)?.end())
    }

    async fn expire(&self, topic: &Topic, age: Duration, before: u64) -> Result<(), BrokerError> {
        let log = self.log(topic)?;
        citypro_runtime::blocking(move || log.expire_before(age, before)).await
    }

    async fn skip_to(&self, topic: &Topic, offset: u64) -> Result<(), BrokerError> {
        let log = self.log(topic)?;
        citypro_runtime::blocking(move || log.skip_to(offset)).await
    }
}
