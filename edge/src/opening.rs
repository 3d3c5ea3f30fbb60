//! Opens an edge's cache and its feeds. A feed whose contract or source is wrong stops no other.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use citypro_broker::embedded::DEFAULT_SEGMENT_BYTES;
use citypro_broker::{BrokerError, EmbeddedBroker, Topic};
use citypro_model::source::Sending;
use citypro_runtime::FolderError;
use citypro_runtime::folder::FolderLock;

use crate::clock::Clock;
use crate::database::is_database_error;
use crate::feed::{Feed, last_contract};
use crate::settings::{EdgeSettings, FeedSettings};
use crate::sources::{self, Source, Unopened};
use crate::state_store::StateStore;
use crate::summary::{Query, Summary};
use crate::wording;

const CACHE: &str = "cache";
/// An edge that has just stopped in this process may still be finishing a write, and so may a command.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

pub fn is_running(edge_folder: &Path) -> bool {
    matches!(FolderLock::take(&edge_folder.join(CACHE)), Err(FolderError::InUse(_)))
}

/// Such as a full disk, which a later start may not meet.
pub fn is_of_the_machine(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.is::<std::io::Error>()
            || cause.is::<BrokerError>()
            || cause.is::<FolderError>()
            || is_database_error(cause)
    })
}

pub fn open_cache(settings: &EdgeSettings, folder: &Path) -> anyhow::Result<Arc<EmbeddedBroker>> {
    let began = Instant::now();
    while is_running(folder) && began.elapsed() < RELEASE_TIMEOUT {
        std::thread::sleep(Duration::from_millis(20));
    }
    // Space is freed a segment at a time, so a small cache needs small segments.
    let segment_bytes = settings.feeds.iter().map(|feed| feed.cache_bytes / 8).fold(DEFAULT_SEGMENT_BYTES, u64::min);
    Ok(Arc::new(EmbeddedBroker::open(&folder.join(CACHE), segment_bytes)?.encrypted(settings.cipher)))
}

pub struct Opener<'a> {
    pub settings: &'a EdgeSettings,
    pub folder: &'a Path,
    pub cache: &'a Arc<EmbeddedBroker>,
    pub state_store: &'a Arc<StateStore>,
    pub clock: Arc<Clock>,
}

#[derive(Default)]
pub struct Opened {
    pub feeds: Vec<Arc<Feed>>,
    pub sources: Vec<(Arc<Feed>, Arc<dyn Source>)>,
    pub summaries: Vec<Arc<Summary>>,
    /// Those that do not run at all, with what the core is told.
    pub failed_feeds: BTreeMap<String, String>,
    /// Of those, and of the sources that could not be opened.
    pub failures: Vec<anyhow::Error>,
    pub has_working_source: bool,
}

impl Opener<'_> {
    pub fn open_feeds(&self) -> anyhow::Result<Opened> {
        let mut opened = Opened::default();
        for settings in &self.settings.feeds {
            let name = &settings.contract.feed;
            if let Err(error) = self.open_with_summary(settings, &mut opened)? {
                let summary = if let Sending::Summary(file) = &settings.send { file.file_stem() } else { None };
                let names = summary.map(|stem| stem.to_string_lossy().into_owned()).into_iter().chain([name.clone()]);
                opened.failed_feeds.extend(names.map(|name| (name, wording::of_settings(&error))));
                opened.failures.push(error.context(format!("feed `{name}`")));
            }
        }
        let unreadable = Vec::from_iter(self.settings.unreadable.iter().map(|cause| anyhow!("{cause}")));
        if !unreadable.is_empty() {
            // A contract that cannot be read does not say whose it is, so it may be that of any feed which is absent.
            let causes = Vec::from_iter(unreadable.iter().map(wording::of_settings)).join("; ");
            for entry in fs::read_dir(self.folder.join("feeds")).into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if last_contract(self.folder, &name).is_some() && !opened.feeds.iter().any(|feed| feed.name() == name) {
                    opened.failed_feeds.entry(name).or_insert_with(|| causes.clone());
                }
            }
        }
        opened.failures.extend(unreadable);
        Ok(opened)
    }

    /// The inner error is that of the feed's own settings.
    fn open_with_summary(&self, settings: &FeedSettings, opened: &mut Opened) -> anyhow::Result<anyhow::Result<()>> {
        let query = match &settings.send {
            Sending::Summary(file) => match Query::load(&settings.folder.join(file), &settings.contract) {
                Ok(query) => Some(query),
                Err(error) => return Ok(Err(error)),
            },
            _ => None,
        };
        let opening = || {
            let feed = self.open_feed(settings)?;
            let Some(query) = query else { return anyhow::Ok((feed, None)) };
            let (edge, results) = (&self.settings.name, self.open_feed(&query.feed_settings(settings))?);
            let summary = Summary::new(edge, query, &feed, results.clone(), self.cache, self.state_store, self.folder)?;
            Ok((feed, Some((Arc::new(summary), results))))
        };
        let in_feed = || format!("feed `{}`", settings.contract.feed);
        let (feed, summary) = match opening() {
            Ok(both) => both,
            Err(error) if is_of_the_machine(&error) => return Err(error).with_context(in_feed),
            Err(error) => return Ok(Err(error)),
        };
        let source = sources::open(settings).with_context(in_feed);
        opened.has_working_source |= source.is_ok();
        let source = source.unwrap_or_else(|error| {
            opened.failures.push(error);
            Arc::new(Unopened::default())
        });
        let (summary, results) = summary.unzip();
        opened.summaries.extend(summary);
        opened.sources.push((feed.clone(), source));
        opened.feeds.extend(results.into_iter().chain([feed]));
        Ok(Ok(()))
    }

    fn open_feed(&self, feed: &FeedSettings) -> anyhow::Result<Arc<Feed>> {
        let (edge, log) = (self.settings, self.cache.log(&Topic::Feed(feed.contract.feed.clone()))?);
        let opened = Feed::open(&edge.name, feed, self.folder, edge.cipher, log, self.clock.clone())?;
        Ok(Arc::new(opened.in_cache(self.cache.clone())))
    }
}
