//! A backup's folder: its files, and a manifest of them that is written last.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use citypro_model::time;
use citypro_runtime::folder::{make_private_folder, write_private};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

const MANIFEST: &str = "manifest.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    release: String,
    pub made_at: DateTime<Utc>,
    /// The version of the database's tables. Absent if it is of edges alone.
    pub schema: Option<i64>,
    pub files: BTreeMap<String, Listing>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub bytes: u64,
    blake3: String,
}

impl Listing {
    fn of(path: &Path) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(File::open(path)?)?;
        Ok(Self { bytes: hasher.count(), blake3: hasher.finalize().to_string() })
    }
}

pub struct Archive {
    folder: PathBuf,
    pub manifest: Manifest,
    pub progress: ProgressBar,
}

pub fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none())
}

/// Only this user can read it, since it may hold keys and rows.
pub fn create_private(path: &Path) -> anyhow::Result<File> {
    path.parent().map_or(Ok(()), make_private_folder)?;
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.with_context(|| path.display().to_string())
}

/// Makes the names of all that is in `folder` durable.
pub fn sync_folders(folder: &Path) -> anyhow::Result<()> {
    for entry in WalkDir::new(folder).into_iter().filter_entry(|entry| entry.file_type().is_dir()) {
        File::open(entry?.path())?.sync_all()?;
    }
    Ok(())
}

impl Archive {
    pub fn begin(folder: &Path) -> anyhow::Result<Self> {
        make_private_folder(folder)?;
        let (release, made_at) = (env!("CARGO_PKG_VERSION").into(), time::instant(time::now()));
        let manifest = Manifest { format: FORMAT, release, made_at, schema: None, files: BTreeMap::new() };
        Ok(Self { folder: folder.into(), manifest, progress: crate::progress::of_bytes("Backing up") })
    }

    pub fn create(&self, name: &str) -> anyhow::Result<BufWriter<File>> {
        Ok(BufWriter::new(create_private(&self.path(name))?))
    }

    pub fn add(&self, name: &str, mut content: impl io::Read) -> anyhow::Result<()> {
        let mut file = self.create(name)?;
        let copied = io::copy(&mut content, &mut file).and_then(|bytes| file.flush().map(|()| bytes));
        self.progress.inc(copied.with_context(|| self.path(name).display().to_string())?);
        Ok(())
    }

    /// Syncs and lists what has been added. That waits until now, so that edges are paused only for the copying.
    pub fn finish(mut self) -> anyhow::Result<Manifest> {
        // Only what is in folders, since the core goes on replacing its restrictions beside them.
        for name in files_under(&self.folder, "")?.into_keys().filter(|name| name.contains('/')) {
            let path = self.path(&name);
            let listing = File::open(&path).and_then(|file| file.sync_all()).and_then(|()| Listing::of(&path));
            self.manifest.files.insert(name, listing.with_context(|| path.display().to_string())?);
        }
        sync_folders(&self.folder)?;
        write_private(&self.path(MANIFEST), &serde_json::to_vec_pretty(&self.manifest)?)?;
        Ok(self.manifest)
    }

    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let (path, shown) = (folder.join(MANIFEST), folder.display());
        let json = fs::read(&path).with_context(|| format!("{shown} is no backup, or was not finished: {MANIFEST}"))?;
        let Head { format } = serde_json::from_slice(&json).with_context(|| path.display().to_string())?;
        ensure!(
            format <= FORMAT,
            "{shown} has backup format {format}, and this CityPro reads up to {FORMAT}; upgrade it"
        );
        let manifest: Manifest = serde_json::from_slice(&json).with_context(|| path.display().to_string())?;
        for name in manifest.files.keys() {
            let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_inside, "{} lists {name:?}, which is outside the backup", path.display());
        }
        Ok(Self { folder: folder.into(), manifest, progress: crate::progress::of_bytes("Reading") })
    }

    /// Checks the files whose names start with `prefix` against the manifest.
    pub fn verify(&self, prefix: &str) -> anyhow::Result<()> {
        for (name, listed) in self.manifest.files.iter().filter(|(name, _)| name.starts_with(prefix)) {
            let path = self.path(name);
            let found = Listing::of(&path).with_context(|| path.display().to_string())?;
            ensure!(found == *listed, "{} is damaged: it is not what was backed up", path.display());
            self.progress.inc(found.bytes);
        }
        Ok(())
    }

    /// Each file whose name starts with `prefix`: the rest of its name, and where it is.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, PathBuf)> {
        self.manifest.files.keys().filter_map(move |name| Some((name.strip_prefix(prefix)?, self.path(name))))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

/// The length of each file in `part` of `root`, by its path from `root`. One that goes meanwhile is left out.
pub fn files_under(root: &Path, part: &str) -> anyhow::Result<BTreeMap<String, u64>> {
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(root.join(part)) {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((found, entry)) if found.is_file() => {
                files.insert(entry.path().strip_prefix(root)?.to_string_lossy().into_owned(), found.len());
            }
            Err(error) if error.io_error().is_none_or(|cause| cause.kind() != io::ErrorKind::NotFound) => Err(error)?,
            _ => {}
        }
    }
    Ok(files)
}
