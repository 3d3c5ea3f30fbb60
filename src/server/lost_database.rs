//! Opens a core's database, unless it has been lost. An empty one in its place would pass for a city with nothing in it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, anyhow};
use citypro_store::Store;

use super::database::{DatabaseOptions, SQLITE_FILE};
use super::platform::AUDIT_CHECKPOINT_FILE;
use super::storage::StorageOptions;
use super::unfinished_restore;
use crate::failure::Failure;

const RESTORE: &str = "`citypro restore` a backup into a new data folder";
const SQLITE_HEADER_BYTES: usize = 100;

/// Each of these is made only once a core has settled in its database. Its key is not, and may be put there beforehand.
pub fn has_had_a_core(data: &Path) -> bool {
    data.join("core").join(AUDIT_CHECKPOINT_FILE).exists()
        || data.join("cep/checkpoints").exists()
        || fs::read_dir(data.join("core/events")).is_ok_and(|mut files| files.next().is_some())
}

/// It leaves the tables as they are.
pub async fn open_unless_lost(
    data: &Path,
    database: &DatabaseOptions,
    storage: Option<&StorageOptions>,
) -> Result<Store, Failure> {
    unfinished_restore::refuse(data)?;
    let folder = data.join("core");
    let (store, name) = if database.is_postgres() {
        (database.connect(&folder).await?, "the database that --database names".to_owned())
    } else {
        let file = folder.join(SQLITE_FILE);
        let name = file.display().to_string();
        // Before connecting, which would make the file anew and delete its write-ahead log.
        if is_blank(&file)
            && let Some(used) = place_used(data, storage).await?
        {
            return Err(lost(&name, &used));
        }
        (open_whole_sqlite(&file).await?, name)
    };
    // Asked twice, since another core may be starting for the first time too.
    if !store.is_in_use().await?
        && let Some(used) = place_used(data, storage).await?
        && !store.is_in_use().await?
    {
        return Err(lost(&name, &used));
    }
    Ok(store)
}

fn lost(database: &str, used: &str) -> Failure {
    let advice = format!("Give the --database that it had, put the database back, or {RESTORE}");
    anyhow!(
        "{database} is missing or empty, and a core has already used {used}. {advice}. A new city needs a data folder \
         and storage of its own"
    )
    .into()
}

async fn place_used(data: &Path, storage: Option<&StorageOptions>) -> Result<Option<String>, Failure> {
    if has_had_a_core(data) {
        return Ok(Some(data.display().to_string()));
    }
    let Some(storage) = storage.filter(|storage| storage.is_s3()) else { return Ok(None) };
    let files = storage.event_files(&data.join("core")).await?;
    Ok(citypro_core::holds_a_repository(&*files).await?.then(|| "this --storage".into()))
}

fn is_blank(file: &Path) -> bool {
    fs::metadata(file).map_or_else(|cause| cause.kind() == io::ErrorKind::NotFound, |found| found.len() == 0)
}

async fn open_whole_sqlite(file: &Path) -> anyhow::Result<Store> {
    if is_blank(file) {
        return Ok(Store::connect_sqlite(file).await?);
    }
    let damaged = || format!("{} is cut short or damaged. Put it back, or {RESTORE}", file.display());
    let mut header = Vec::new();
    let reading = File::open(file).and_then(|file| file.take(SQLITE_HEADER_BYTES as u64).read_to_end(&mut header));
    reading.with_context(|| file.display().to_string())?;
    if fs::metadata(file)?.len() >= stated_length(&header).with_context(damaged)? {
        return Ok(Store::connect_sqlite(file).await?);
    }
    // After a crash the rest may be in the write-ahead log. Only reading all of it can tell.
    anyhow::ensure!(!is_blank(&file.with_file_name(format!("{SQLITE_FILE}-wal"))), damaged());
    let store = Store::connect_sqlite(file).await.with_context(damaged)?;
    anyhow::ensure!(store.passes_sqlite_check().await.with_context(damaged)?, damaged());
    Ok(store)
}

/// SQLite's header has the size of a page, in which 1 stands for 65,536, and the number of pages.
fn stated_length(header: &[u8]) -> Option<u64> {
    let header = header.first_chunk::<SQLITE_HEADER_BYTES>().filter(|bytes| bytes.starts_with(b"SQLite format 3\0"))?;
    let page_bytes = u64::from(u16::from_be_bytes([header[16], header[17]]));
    let pages = u64::from(u32::from_be_bytes([header[28], header[29], header[30], header[31]]));
    Some(pages * if page_bytes == 1 { 1 << 16 } else { page_bytes })
}
