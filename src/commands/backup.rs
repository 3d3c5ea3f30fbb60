//! `citypro backup` and `citypro restore`

use std::path::PathBuf;

use citypro_core::DamagedFile;
use citypro_model::load::bytes_in_words;
use clap::Args;

use super::Failure;
use crate::backup::{self, Installation, Manifest};
use crate::server;

#[derive(Args)]
pub struct Backup {
    /// A new folder for it. It will hold keys and personal data, unencrypted
    #[arg(value_name = "BACKUP")]
    folder: PathBuf,
    #[command(flatten)]
    from: Installation,
}

#[derive(Args)]
pub struct Restore {
    /// The folder that `citypro backup` made
    #[arg(value_name = "BACKUP")]
    folder: PathBuf,
    /// A later backup, whose erasures and revocations are carried out too. It is for when this one was copied elsewhere
    #[arg(long, value_name = "BACKUP")]
    erasures_from: Option<PathBuf>,
    #[command(flatten)]
    into: Installation,
}

fn summary(manifest: &Manifest) -> String {
    let bytes: u64 = manifest.files.values().map(|file| file.bytes).sum();
    format!("{} files, {}", manifest.files.len(), bytes_in_words(bytes as f64))
}

impl Backup {
    pub fn run(self) -> Result<(), Failure> {
        let (manifest, damaged) = server::run(backup::take(&self.from, &self.folder))?;
        eprintln!("Backed up to {}: {}.", self.folder.display(), summary(&manifest));
        if damaged.is_empty() {
            return Ok(());
        }
        let named = DamagedFile::describe(&damaged).join("\n  ");
        Err(anyhow::anyhow!(
            "the backup can be restored, but lacks what is damaged, so keep the earlier ones\n  {named}"
        )
        .into())
    }
}

impl Restore {
    pub fn run(self) -> Result<(), Failure> {
        let manifest = server::run(backup::restore(&self.folder, &self.into, self.erasures_from.as_deref()))?;
        eprintln!("Restored the backup of {}: {}.", manifest.made_at.format("%F %T UTC"), summary(&manifest));
        eprintln!(
            "The core will repeat each later erasure and revocation that the backup's folder or the storage knows of."
        );
        eprintln!("Take a new backup soon, since it will tell none of the earlier ones of those that follow.");
        Ok(())
    }
}
