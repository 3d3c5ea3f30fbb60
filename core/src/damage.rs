//! Files that are set aside. One stays listed and in its place, so that a good copy can be put over it.

use std::fmt::Debug;

use citypro_model::time::instant;
use citypro_store::Store;
use sqlx::AnyConnection;

use crate::db;
use crate::db::event_files::ListedFile;

const MOST_FILES_NAMED: usize = 3;

#[derive(Debug, Clone, thiserror::Error)]
#[error(
    "the stored file {path} is damaged: {cause}. It holds {rows} rows of `{feed}`, from {} to {}. Put a good copy back \
     from a backup's events/ folder, or give its rows up as the manual says under \"Damaged files\"",
    instant(*.earliest).format("%F %T UTC"),
    instant(*.latest).format("%F %T UTC")
)]
pub struct DamagedFile {
    pub path: String,
    pub feed: String,
    pub rows: u64,
    pub earliest: i64,
    pub latest: i64,
    pub cause: String,
}

impl ListedFile {
    pub fn damaged(&self, cause: impl Into<String>) -> DamagedFile {
        let Self { rows, earliest, latest, .. } = *self;
        DamagedFile { path: self.path.clone(), feed: self.feed.clone(), rows, earliest, latest, cause: cause.into() }
    }

    pub fn known_damage(&self) -> Option<DamagedFile> {
        self.damage.as_deref().map(|cause| self.damaged(cause))
    }
}

impl DamagedFile {
    pub fn behind(error: &anyhow::Error) -> Option<&Self> {
        error.chain().find_map(|cause| cause.downcast_ref())
    }

    pub async fn set_aside(&self, store: &Store) -> sqlx::Result<()> {
        if db::event_files::note_damaged(store, &self.path, &self.cause).await? {
            tracing::error!("{self}");
        }
        Ok(())
    }

    /// A sentence on each of the first few, and one on all the rest.
    pub fn describe<'a>(files: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let mut files = files.into_iter();
        let mut sentences = Vec::from_iter(files.by_ref().take(MOST_FILES_NAMED).map(Self::to_string));
        let (more, rows) = files.fold((0, 0), |(more, rows), file| (more + 1, rows + file.rows));
        if more > 0 {
            sentences.push(format!("{more} more files, with {rows} rows, are damaged; `citypro doctor` names them"));
        }
        sentences
    }
}

pub async fn damaged_files(connection: &mut AnyConnection) -> sqlx::Result<Vec<DamagedFile>> {
    Ok(db::event_files::set_aside(connection).await?.iter().filter_map(ListedFile::known_damage).collect())
}
