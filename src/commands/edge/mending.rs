//! `citypro edge refused`, `resend` and `reload`

use std::path::PathBuf;

use citypro_edge::kept_refusals;
use clap::Args;

use super::Failure;
use super::choosing::OneFeed;
use crate::server::announce;

#[derive(Args)]
pub struct Refused {
    #[command(flatten)]
    of: OneFeed,
}

impl Refused {
    pub fn run(&self) -> Result<(), Failure> {
        let found = self.of.find()?;
        let kept = kept_refusals(&found.folder, found.feed(&self.of.feed)?, found.edge.cipher)?;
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
