//! A dataset in files, which are read through for each question.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use citypro_formats::FileReader;
use citypro_runtime::blocking;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Fetched, Reading};
use crate::sources::{file_pattern, finished_files};

pub struct Files {
    path: String,
    folder: PathBuf,
}

impl Files {
    pub fn open(path: &str, folder: &Path) -> anyhow::Result<Self> {
        file_pattern(path, folder).map(|_| Self { path: path.into(), folder: folder.into() })
    }

    pub fn fetch(&self, reading: &Reading) -> anyhow::Result<Fetched> {
        // Anew each time, since a folder is told from a file only once it is there.
        let pattern = file_pattern(&self.path, &self.folder)?;
        let paths = finished_files(&pattern)?;
        // No files would otherwise read as no rows.
        ensure!(!paths.is_empty(), "no file matches {pattern}");
        let (contract, losses) = (reading.contract.provided(), reading.losses.clone());
        let chunks = stream::iter(paths).map(move |path| {
            let next = async |mut reader: FileReader| {
                blocking(move || reader.next().transpose().map(|chunk| Some((chunk?, reader)))).await
            };
            FileReader::open(Path::new(&path), &contract).map(|reader| stream::try_unfold(reader, next))
        });
        let rows = chunks.try_flatten().map(move |chunk| {
            let chunk = chunk?;
            losses.count_refused(chunk.refused.len(), chunk.refused.first().map(|refusal| refusal.reason.as_str()));
            if !chunk.warnings.is_empty() {
                losses.note("has a file that lacks a column, which reads as null there".into());
            }
            Ok(chunk.rows)
        });
        Ok(Fetched::Provided(rows.boxed()))
    }
}
