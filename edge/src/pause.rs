//! Lets another process hold an edge's files still, to copy them as they were at one moment.

use std::fs::File;
use std::io;
use std::path::Path;

const FILE: &str = "pause.lock";

/// The edge's side. Each writer has its own, and holds it for each change.
pub(crate) struct PauseLock(File);

pub(crate) struct WriteGuard<'a>(&'a File);

/// The edge takes no rows until this is dropped, or its process ends.
pub struct Pause {
    _lock: File,
}

fn open(edge_folder: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(edge_folder.join(FILE))
}

impl Pause {
    /// Waits for the changes that are under way.
    pub fn take(edge_folder: &Path) -> io::Result<Self> {
        let lock = open(edge_folder)?;
        lock.lock().map(|()| Self { _lock: lock })
    }
}

impl PauseLock {
    pub fn open(edge_folder: &Path) -> io::Result<Self> {
        open(edge_folder).map(Self)
    }

    pub fn begin_write(&self) -> WriteGuard<'_> {
        // Where locks fail, nobody can take a pause either.
        self.0.lock_shared().ok();
        WriteGuard(&self.0)
    }
}

impl Drop for WriteGuard<'_> {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}
