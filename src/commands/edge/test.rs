//! `citypro edge test`

use std::io::stdout;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use citypro_edge::{DatasetSettings, FeedSettings, Trial, try_dataset, try_source};
use citypro_formats::{OutputFormat, RowWriter};
use citypro_model::dataset::DatasetSource;
use citypro_model::time::Span;
use clap::Args;

use super::Failure;
use crate::city::LoadedCity;

#[derive(Args)]
pub struct Test {
    /// Names the edge's feeds and datasets, and their sources
    #[arg(value_name = "EDGE.toml")]
    file: PathBuf,
    /// Try only this feed or dataset
    #[arg(long, value_name = "NAME")]
    feed: Option<String>,
    /// How many rows to show of each
    #[arg(long, value_name = "N", default_value_t = 5)]
    rows: usize,
    /// How long to wait for a source's first rows
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = |text: &str| Span::try_from(text.to_owned()))]
    wait: Span,
}

impl Test {
    pub async fn run(&self) -> Result<(), Failure> {
        let city = LoadedCity::load(&self.file)?;
        let (edges, is_wanted) = (city.edges()?, |own: &String| self.feed.as_ref().is_none_or(|name| name == own));
        let feeds =
            Vec::from_iter(edges.iter().flat_map(|edge| &edge.feeds).filter(|feed| is_wanted(&feed.contract.feed)));
        let mut datasets = Vec::from_iter(edges.iter().flat_map(|edge| &edge.datasets));
        datasets.retain(|dataset| {
            is_wanted(&dataset.contract.feed) && !matches!(dataset.source, DatasetSource::Feed { .. })
        });
        if feeds.is_empty() && datasets.is_empty() {
            return Err(city.wrong(
                self.feed
                    .as_ref()
                    .map_or("no feed has a `source`".into(), |name| format!("no feed `{name}` has a `source`")),
            ));
        }
        let mut failures = 0;
        for feed in &feeds {
            if let Err(error) = self.preview(feed).await {
                eprintln!("{}: {error:#}", feed.contract.feed);
                failures += 1;
            }
        }
        for dataset in &datasets {
            if let Err(error) = self.preview_dataset(dataset).await {
                eprintln!("{}: {error:#}", dataset.contract.feed);
                failures += 1;
            }
        }
        if failures == 0 {
            Ok(())
        } else {
            Err(anyhow!("{failures} of {} sources failed; nothing was sent", feeds.len() + datasets.len()).into())
        }
    }

    async fn preview_dataset(&self, dataset: &DatasetSettings) -> anyhow::Result<()> {
        let reading = tokio::time::timeout(self.wait.0, try_dataset(dataset, self.rows));
        let (batches, notices) = reading.await.context("its source gave no answer within --wait")??;
        eprintln!("{}: the dataset can be read", dataset.contract.feed);
        notices.iter().for_each(|notice| eprintln!("  it {notice}"));
        let mut table = RowWriter::new(stdout().lock(), OutputFormat::Table);
        batches.iter().try_for_each(|rows| table.write(rows))?;
        table.finish()?;
        Ok(())
    }

    async fn preview(&self, feed: &FeedSettings) -> anyhow::Result<()> {
        let name = &feed.contract.feed;
        let (rows, refused, tally, problems) = match try_source(feed, self.wait.0).await? {
            Trial::Read { rows, refused, tally, problems } => (rows, refused, tally, problems),
            Trial::CanListen(address) => {
                eprintln!("{name}: can listen on {address}; try its contract on a sample with `citypro read`");
                return Ok(());
            }
        };
        if tally.received == 0 {
            eprintln!("{name}: the source has no rows yet");
        } else {
            eprintln!(
                "{name}: of the first {} rows, {} would be accepted and {} refused",
                tally.received, tally.accepted, tally.refused
            );
        }
        for refusal in refused.iter().take(self.rows) {
            eprintln!("  refused: {}, line {}: {}", refusal.input, refusal.line, refusal.reason);
        }
        if rows.num_rows() > 0 {
            let mut table = RowWriter::new(stdout().lock(), OutputFormat::Table);
            table.write(&rows.slice(0, self.rows.min(rows.num_rows())))?;
            table.finish()?;
        }
        ensure!(problems.is_empty(), "{}", problems.join(" "));
        ensure!(tally.accepted > 0 || refused.is_empty(), "every row was refused");
        Ok(())
    }
}
