//! Why a data folder, or a file in it, cannot be used.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("{}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error("{} was written by a newer CityPro; upgrade this one", .0.display())]
    NewerFormat(PathBuf),
    #[error("{} is in use by another CityPro process; stop that one, or choose another folder with --data", .0.display())]
    InUse(PathBuf),
}

impl FolderError {
    pub fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Disk { path: path.into(), cause }
    }
}
