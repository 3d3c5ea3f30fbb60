//! The file that is in a data folder from the first moment of a restore to its last.

use std::path::{Path, PathBuf};

pub fn marker(data: &Path) -> PathBuf {
    data.join("restore-unfinished")
}

/// Half of a city would pass for the whole of one.
pub fn refuse(data: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(
        !marker(data).exists(),
        "a restore into {} has not finished; if it is no longer running, run the same `citypro restore` again",
        data.display()
    );
    Ok(())
}
