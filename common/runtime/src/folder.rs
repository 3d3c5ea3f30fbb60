//! Keeps a data folder to one user and one process.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::{FolderError, file_formats};

/// Only this user can read those that it makes, since they hold keys and rows.
pub fn make_private_folder(folder: &Path) -> Result<(), FolderError> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(FolderError::at(folder))
}

/// The system releases it when the process ends, however that happens.
#[derive(Debug)]
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    /// Makes the folder if it is absent, and refuses one that a later release has written to.
    pub fn take(folder: &Path) -> Result<Self, FolderError> {
        make_private_folder(folder)?;
        file_formats::check(folder)?;
        let file = File::create(folder.join("lock")).map_err(FolderError::at(folder))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(FolderError::InUse(folder.into())),
            Err(TryLockError::Error(cause)) => Err(FolderError::at(folder)(cause)),
        }
    }
}

/// Replaces a file whole and durably with one that only this user can read.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.persist(&path)?.sync_all()?;
    File::open(folder)?.sync_all()
}
