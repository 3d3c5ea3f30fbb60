//! `citypro edge refused`, `resend` and `reload`

use std::path::PathBuf;

use citypro_edge::{Edge, EdgeSettings, kept_refusals};
use clap::Args;

use super::{Failure, choose_edge, edge_folder, open_edge};
use crate::city::LoadedCity;
use crate::server::{DEFAULT_DATA, announce};

#[derive(Args)]
pub struct OneFeed {
    /// Names the edge's feeds and their sources
    #[arg(value_name = "EDGE.toml")]
    file: PathBuf,
    /// The feed's name
    pub feed: String,
    /// Which edge, if several have the feed
    #[arg(long)]
    name: Option<String>,
    /// The edge's data folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    pub data: PathBuf,
}

impl OneFeed {
    pub fn find(&self) -> Result<(LoadedCity, EdgeSettings), Failure> {
        let city = LoadedCity::load(&self.file)?;
        let edge = choose_edge(&city, |edge| {
            self.name.as_ref().is_none_or(|name| *name == edge.name)
                && edge.feeds.iter().any(|feed| feed.contract.feed == self.feed)
        })?;
        if !edge_folder(&self.data, &edge).exists() {
            return Err(Failure::wrong(format!(
                "edge `{}` has not run in {}; give its folder with --data",
                edge.name,
                self.data.display()
            )));
        }
        Ok((city, edge))
    }

    fn open(&self) -> Result<Edge, Failure> {
        let (city, edge) = self.find()?;
        open_edge(&city, edge, &self.data)
    }
}

#[derive(Args)]
pub struct Refused {
    #[command(flatten)]
    of: OneFeed,
}

impl Refused {
    pub fn run(&self) -> Result<(), Failure> {
        let (_, edge) = self.of.find()?;
        let kept = kept_refusals(&edge_folder(&self.of.data, &edge), &self.of.feed, edge.cipher)?;
        for refusal in &kept {
            announce(serde_json::to_string(refusal)?);
        }
        eprintln!("{}: refused rows that are kept: {}", self.of.feed, kept.len());
        Ok(())
    }
}

#[derive(Args)]
pub struct Resend {
    #[command(flatten)]
    of: OneFeed,
}

impl Resend {
    pub async fn run(&self) -> Result<(), Failure> {
        let tally = self.of.open()?.resend_refused(&self.of.feed).await?;
        eprintln!(
            "{}: {} accepted ({} of them late), {} still refused, {} repeated; start the edge to send them",
            self.of.feed, tally.accepted, tally.late, tally.refused, tally.repeated
        );
        Ok(())
    }
}

#[derive(Args)]
pub struct Reload {
    #[command(flatten)]
    of: OneFeed,
    /// The file that was read under a wrong contract
    #[arg(value_name = "FILE")]
    misread: PathBuf,
}

impl Reload {
    pub async fn run(&self) -> Result<(), Failure> {
        self.of.open()?.reload(&self.of.feed, &self.misread).await?;
        eprintln!(
            "{}: start the edge, and it will take back this file's rows and read it again",
            self.misread.display()
        );
        Ok(())
    }
}
