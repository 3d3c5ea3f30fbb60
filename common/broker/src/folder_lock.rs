//! Keeps a data folder to one user and one process.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::{BrokerError, file_formats};

/// Only this user can read those that it makes, since they hold keys and rows.
pub fn make_private_folder(folder: &Path) -> Result<(), BrokerError> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(BrokerError::at(folder))
}

/// The system releases it when the process ends, however that happens.
#[derive(Debug)]
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    /// Makes the folder if it is absent, and refuses one that a later release has written to.
    pub fn take(folder: &Path) -> Result<Self, BrokerError> {
        make_private_folder(folder)?;
        file_formats::check(folder)?;
        let file = File::create(folder.join("lock")).map_err(BrokerError::at(folder))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(BrokerError::InUse(folder.into())),
            Err(TryLockError::Error(cause)) => Err(BrokerError::at(folder)(cause)),
        }
    }
}
