//! A file in a data folder has its format's version in its name, as `ledger.v1.redb` does.

use std::path::Path;
use std::{fs, io};

use crate::FolderError;

/// By what comes before a name's first dot. Every other file is of version 1.
const VERSIONS: [(&str, u32); 1] = [("refused", 2)];

/// Refuses a folder that holds a file of a later format. Going on would make a second, empty one beside it.
pub fn check(folder: &Path) -> Result<(), FolderError> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(FolderError::at(folder))?,
    };
    for entry in entries {
        let entry = entry.map_err(FolderError::at(folder))?;
        // A folder may be named for a feed, and a feed may be named `v2`.
        if is_newer(&entry.file_name().to_string_lossy()) && !entry.path().is_dir() {
            return Err(FolderError::NewerFormat(entry.path()));
        }
    }
    Ok(())
}

fn is_newer(name: &str) -> bool {
    let mut versions = name.split('.').skip(1).filter_map(|part| part.strip_prefix('v')?.parse::<u32>().ok());
    let known =
        VERSIONS.iter().find(|(stem, _)| name.split('.').next() == Some(stem)).map_or(1, |(_, version)| *version);
    versions.any(|version| version > known)
}
