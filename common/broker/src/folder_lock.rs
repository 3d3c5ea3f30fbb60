//! Keeps a data folder to one process.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use crate::{BrokerError, file_formats};

/// The system releases it when the process ends, however that happens.
#[derive(Debug)]
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    /// Makes the folder if it is absent, and refuses one that a later release has written to.
    pub fn take(folder: &Path) -> Result<Self, BrokerError> {
        fs::create_dir_all(folder).map_err(BrokerError::at(folder))?;
        file_formats::check(folder)?;
        let file = File::create(folder.join("lock")).map_err(BrokerError::at(folder))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(BrokerError::InUse(folder.into())),
            Err(TryLockError::Error(cause)) => Err(BrokerError::at(folder)(cause)),
        }
    }
}
