//! A worker's checkpoints: state in a file, and a pointer to it that is committed only while the lease holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::ensure;
use async_trait::async_trait;
use bytes::Bytes;
use citypro_model::result::RuleVersion;
use citypro_model::time;
use citypro_runner::Checkpoints;
use citypro_store::Store;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::lease::Lease;

pub struct FencedCheckpoints {
    store: Store,
    files: Arc<dyn ObjectStore>,
    lease: Lease,
    /// With the epoch, this gives every file a name of its own, so no worker writes over one that is pointed to.
    saves: AtomicU64,
}

impl FencedCheckpoints {
    pub fn new(store: Store, files: Arc<dyn ObjectStore>, lease: Lease) -> Self {
        Self { store, files, lease, saves: AtomicU64::new(0) }
    }
}

#[async_trait]
impl Checkpoints for FencedCheckpoints {
    async fn load(&self, rule: &RuleVersion) -> anyhow::Result<Option<Bytes>> {
        let query = sqlx::query_scalar("SELECT path FROM checkpoints WHERE rule = $1 AND version = $2");
        let path: Option<String> =
            query.bind(&rule.id).bind(i64::from(rule.version)).fetch_optional(self.store.pool()).await?;
        let Some(path) = path else { return Ok(None) };
        match self.files.get(&path.as_str().into()).await {
            Ok(file) => Ok(Some(file.bytes().await?)),
            Err(object_store::Error::NotFound { .. }) => {
                tracing::warn!(
                    "checkpoint {path} is not in this worker's data folder, so its rule reads the broker again"
                );
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn save(&self, checkpoints: Vec<(RuleVersion, Bytes)>) -> anyhow::Result<()> {
        let save = self.saves.fetch_add(1, Ordering::Relaxed);
        let mut written = Vec::new();
        for (rule, state) in checkpoints {
            let path = format!("{rule}.{}.{save}.state", self.lease.epoch());
            self.files.put(&path.as_str().into(), state.into()).await?;
            written.push((rule, path));
        }

        let mut transaction = self.store.write().await?;
        ensure!(self.lease.renew(&mut transaction, time::now()).await?, "another worker now holds the lease");
        let mut replaced: Vec<String> = Vec::new();
        for (rule, path) in written {
            let earlier = sqlx::query_scalar("DELETE FROM checkpoints WHERE rule = $1 RETURNING path");
            replaced.extend(earlier.bind(&rule.id).fetch_all(&mut *transaction).await?);
            let pointer = sqlx::query("INSERT INTO checkpoints (rule, version, path) VALUES ($1, $2, $3)");
            pointer.bind(&rule.id).bind(i64::from(rule.version)).bind(path).execute(&mut *transaction).await?;
        }
        let of_deleted_rules =
            "DELETE FROM checkpoints WHERE rule IN (SELECT id FROM rules WHERE live_name IS NULL) RETURNING path";
        replaced.extend(sqlx::query_scalar::<_, String>(of_deleted_rules).fetch_all(&mut *transaction).await?);
        transaction.commit().await?;

        for path in replaced {
            // It may be in another worker's folder. A file left behind costs only its space.
            self.files.delete(&path.as_str().into()).await.ok();
        }
        Ok(())
    }
}
