//! How a query reads a file: in whole blocks, each verified before any of it is decoded.

use std::collections::HashMap;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::path::Path;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use tokio::runtime::Handle;

use super::checksums;
use super::verifying::FileVerifier;
use crate::damage::DamagedFile;
use crate::db::event_files::ListedFile;

/// Most footers are smaller, and so take one read.
const FOOTER_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct VerifyingReaders {
    pub verifier: FileVerifier,
    /// A pooled database connection would not outlive the query's own runtime.
    pub server: Handle,
    pub files: HashMap<Path, Arc<ListedFile>>,
}

impl ParquetFileReaderFactory for VerifyingReaders {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let path = file.object_meta.location;
        let file = self.files.get(&path).ok_or_else(|| DataFusionError::Internal(format!("{path} is not listed")))?;
        Ok(Box::new(Reader { verifier: self.verifier.clone(), server: self.server.clone(), file: file.clone() }))
    }
}

struct Reader {
    verifier: FileVerifier,
    server: Handle,
    file: Arc<ListedFile>,
}

/// Parts of a file in order, each with where it starts.
type Parts = Vec<(u64, Bytes)>;

impl Reader {
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let outside = || ParquetError::General(format!("{} points outside itself", self.file.path));
        if ranges.iter().any(|range| range.start > range.end || range.end > self.file.bytes) {
            return Err(outside());
        }
        let parts = match self.read_blocks(ranges).await {
            Some(parts) => parts,
            None => vec![(0, self.read_whole().await?)],
        };
        let cut = |range: &Range<u64>| {
            let (start, bytes) = parts[..parts.partition_point(|(start, _)| *start <= range.start)].last()?;
            bytes.get((range.start - start) as usize..(range.end - start) as usize).map(|part| bytes.slice_ref(part))
        };
        ranges.iter().map(|range| cut(range).ok_or_else(outside)).collect()
    }

    /// Nothing if they cannot be read, or are not as they were written.
    async fn read_blocks(&self, ranges: &[Range<u64>]) -> Option<Parts> {
        let runs = checksums::blocks_around(ranges, self.file.bytes);
        let read = self.verifier.files.get_ranges(&self.file.path.as_str().into(), &runs).await.ok()?;
        let verified = |(run, bytes): (Range<u64>, Bytes)| {
            let agrees = self.file.checksums.as_ref().is_none_or(|sums| checksums::agree(sums, run.start, &bytes));
            (agrees && bytes.len() as u64 == run.end - run.start).then_some((run.start, bytes))
        };
        runs.into_iter().zip(read).map(verified).collect()
    }

    /// Finds out whether the fault was the file's, the storage's, or a passing one.
    async fn read_whole(&self) -> Result<Bytes> {
        let (verifier, file) = (self.verifier.clone(), self.file.clone());
        let fetched = self.server.spawn(async move { verifier.fetch(&file).await }).await;
        let fetched = fetched.map_err(|error| ParquetError::External(error.into()))?;
        // Boxed as it is, an `anyhow::Error` would hide its type from whoever answers the query.
        fetched.map_err(|error| {
            ParquetError::External(error.downcast::<DamagedFile>().map_or_else(Into::into, Into::into))
        })
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move { Ok(self.read(&[range]).await?.pop().unwrap_or_default()) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move { self.read(&ranges).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let footer = ParquetMetaDataReader::new().with_arrow_reader_options(options);
        let (footer, bytes) = (footer.with_prefetch_hint(Some(FOOTER_BYTES)), self.file.bytes);
        async move { footer.load_and_finish(self, bytes).await.map(Arc::new) }.boxed()
    }
}
