//! What the core and the workers need: the database, its clock, and storage.

use std::path::Path;

use citypro_store::{SCHEMA_VERSION, Store, StoreError};
use object_store::ObjectStoreExt;

use super::{Check, Failure, Finding, Report, clock, files};
use crate::server::backend::BackendOptions;
use crate::server::lost_database::open_unless_lost;
use crate::server::platform::{KEY_FILE, identity};
use crate::server::storage::StorageOptions;

pub async fn examine(report: &mut Report, data: &Path, options: &BackendOptions) {
    let (folder, mut opened) = (data.join("core"), None);
    if options.database.is_expected(data) {
        let connecting = open_unless_lost(data, &options.database, Some(&options.storage));
        report.add("database", async { database(opened.insert(connecting.await?)).await }).await;
    }
    if let Some(store) = opened.as_ref().filter(|_| options.database.is_postgres()) {
        report.add("clock", async { clock("PostgreSQL's", store.postgres_time().await?) }).await;
    }
    if let Some(store) = &opened {
        active_faults(report, store).await;
        if folder.exists() && store.is_in_use().await.unwrap_or(false) {
            let file = folder.join(KEY_FILE);
            let reading = identity(&file, store);
            report
                .add("key", async { Ok(reading.await.map(|_| Finding::Sound("the core has its key".into()))?) })
                .await;
        }
    }
    let earlier_faults = report.faults;
    if options.storage.is_s3() {
        report.add("storage", storage(&options.storage, &folder)).await;
    }
    // A worker's settings name the database, but not a core's folder. Storage that has just failed is not tried again.
    if let Some(store) = opened.filter(|_| options.storage.is_s3() || folder.exists())
        && report.faults == earlier_faults
        && store.is_in_use().await.unwrap_or(false)
    {
        files::examine(report, store, &options.storage, &folder).await;
    }
}

/// The check of the database has already said if it cannot be read, or has yet to be upgraded.
async fn active_faults(report: &mut Report, store: &Store) {
    let reading = async { citypro_core::active_faults(&mut *store.pool().acquire().await?).await };
    for fault in reading.await.unwrap_or_default() {
        report.add("city", async { Err(Failure::wrong(fault.to_string())) }).await;
    }
}

async fn database(store: &Store) -> Check {
    let tables = match store.schema_version().await? {
        None => "it is empty, and the core will make its tables".into(),
        Some(newer) if newer > SCHEMA_VERSION => return Err(StoreError::NewerSchema(newer).into()),
        Some(version) => format!("its tables are at version {version} of {SCHEMA_VERSION}"),
    };
    Ok(match store.weakness().await? {
        Some(weakness) => Finding::Doubtful(format!("{tables}; {weakness}")),
        None => Finding::Sound(tables),
    })
}

async fn storage(options: &StorageOptions, folder: &Path) -> Check {
    let (files, path) = (options.event_files(folder).await?, format!("doctor-{}", std::process::id()).into());
    files.put(&path, "a trial".into()).await?;
    let read = files.get(&path).await?.bytes().await?;
    files.delete(&path).await?;
    match &read[..] {
        b"a trial" => Ok(Finding::Sound("a file was written, read and deleted".into())),
        _ => Err(Failure::wrong("a file did not read back as it was written")),
    }
}
