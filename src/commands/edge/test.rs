//! `citypro edge test`

use std::io::stdout;
use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use citypro_edge::{FeedSettings, Trial, try_source};
use citypro_formats::{OutputFormat, RowWriter};
use citypro_model::time::Span;
use clap::Args;

use super::Failure;
use crate::city::LoadedCity;

#[derive(Args)]
pub struct Test {
    /// Names the edge's feeds and their sources
    #[arg(value_name = "EDGE.toml")]
    file: PathBuf,
    /// Try only this feed
    #[arg(long)]
    feed: Option<String>,
    /// How many rows to show of each feed
    #[arg(long, default_value_t = 5)]
    rows: usize,
    /// How long to wait for a source's first rows
    #[arg(long, default_value = "15s", value_parser = |text: &str| Span::try_from(text.to_owned()))]
    wait: Span,
}

impl Test {
    pub async fn run(&self) -> Result<(), Failure> {
        let city = LoadedCity::load(&self.file)?;
        let mut feeds: Vec<_> = city.edges()?.into_iter().flat_map(|edge| edge.feeds).collect();
        feeds.retain(|feed| self.feed.as_ref().is_none_or(|name| *name == feed.contract.feed));
        if feeds.is_empty() {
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
        if failures == 0 {
            Ok(())
        } else {
            Err(anyhow!("{failures} of {} sources failed; nothing was sent", feeds.len()).into())
        }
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
