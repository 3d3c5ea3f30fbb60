//! One run of a restore, which marks its data folder until it has finished.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use citypro_model::time;
use citypro_runtime::folder::make_private_folder;

use super::archive::Manifest;
use crate::server::unfinished_restore::marker;

pub struct Attempt {
    data: PathBuf,
    /// Locked, which tells a restore that is running from one that was killed.
    _marker: File,
    /// The same for each attempt at one backup in one folder, and for no other.
    pub id: String,
    is_first: bool,
    has_made_folder: bool,
}

impl Attempt {
    pub fn begin(data: &Path, backup: &Manifest) -> anyhow::Result<Self> {
        let (path, has_made_folder) = (marker(data), !data.exists());
        let is_first = !path.exists();
        make_private_folder(data)?;
        let opening = File::options().read(true).append(true).create(true).open(&path);
        let mut file = opening.with_context(|| path.display().to_string())?;
        file.try_lock().map_err(|_| anyhow!("another restore into {} is running", data.display()))?;
        let mut began = String::new();
        if file.read_to_string(&mut began)? == 0 {
            began = time::now().to_string();
            file.write_all(began.as_bytes())?;
        }
        file.sync_all()?;
        File::open(data)?.sync_all()?;
        let id = format!("{} {began}", backup.made_at.timestamp_micros());
        Ok(Self { data: data.into(), _marker: file, id, is_first, has_made_folder })
    }

    /// Removes what an earlier attempt has left.
    pub fn clear(&self) -> anyhow::Result<()> {
        for part in ["core", "edges"].map(|part| self.data.join(part)).iter().filter(|part| part.exists()) {
            fs::remove_dir_all(part).with_context(|| part.display().to_string())?;
        }
        Ok(())
    }

    /// For one that was refused before it wrote anything. The folder is then as it was.
    pub fn withdraw(self) {
        if self.is_first {
            fs::remove_file(marker(&self.data)).ok();
        }
        if self.has_made_folder {
            fs::remove_dir(&self.data).ok();
        }
    }

    pub fn finish(self) -> io::Result<()> {
        fs::remove_file(marker(&self.data))?;
        File::open(&self.data)?.sync_all()
    }
}
