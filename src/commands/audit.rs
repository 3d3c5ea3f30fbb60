//! `citypro audit verify` and `citypro audit report`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use chrono::{Days, NaiveDate};
use citypro_core::{AuditCheckpoint, TransparencyReport, verify_audit};
use citypro_crypto::keys::SigningKey;
use citypro_model::time;
use clap::{Args, Subcommand, ValueEnum};

use super::Failure;
use crate::server;
use crate::server::database::Location;
use crate::server::platform::{AUDIT_CHECKPOINT_FILE, KEY_FILE};

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Check that no entry has been edited, removed or reordered, and that the tail has not been cut
    Verify(Verify),
    /// Print a period's transparency report
    Report(Report),
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    location: Location,
    /// A copy of a checkpoint, kept elsewhere, that the log must still hold [default: the core's latest]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// The core's public key, as an earlier check printed it [default: that of the key in the data folder]
    #[arg(long, value_name = "HEX")]
    key: Option<String>,
}

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    location: Location,
    /// The first day, in UTC [default: 29 days before the last]
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<NaiveDate>,
    /// The last day, in UTC [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<NaiveDate>,
    /// A page to publish, or its figures
    #[arg(long, value_name = "FORMAT", default_value = "html")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Html,
    Json,
}

impl AuditCommand {
    pub fn run(self) -> Result<(), Failure> {
        let text = match self {
            Self::Verify(command) => server::run(command.verdict())?,
            Self::Report(command) => server::run(command.text())?,
        };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}

fn public_key(location: &Location) -> anyhow::Result<String> {
    let file = location.core_folder().join(KEY_FILE);
    let key = std::fs::read_to_string(&file).and_then(|secret| SigningKey::from_secret(&secret));
    Ok(key.with_context(|| format!("without --key, the core's key is needed: {}", file.display()))?.public())
}

impl Verify {
    async fn verdict(self) -> Result<String, Failure> {
        let store = self.location.store().await?;
        let key = self.key.map_or_else(|| public_key(&self.location), Ok)?;
        let file = self.checkpoint.unwrap_or_else(|| self.location.core_folder().join(AUDIT_CHECKPOINT_FILE));
        let sound = verify_audit(&store, &key, &AuditCheckpoint::read(&file)?).await?;
        Ok(format!(
            "The audit log is intact: {} entries, signed up to entry {} by the key {key}",
            sound.last_entry, sound.last_signed
        ))
    }
}

impl Report {
    async fn text(self) -> Result<String, Failure> {
        let to = self.to.unwrap_or_else(|| time::instant(time::now()).date_naive());
        let from = self.from.or(to.checked_sub_days(Days::new(29))).unwrap_or(to);
        if from > to {
            return Err(Failure::wrong(format!("--from {from} is after the last day, {to}")));
        }
        let report = TransparencyReport::compile(&self.location.store().await?, from, to).await?;
        Ok(match self.output {
            Format::Html => report.to_html()?,
            Format::Json => serde_json::to_string_pretty(&report)?,
        })
    }
}
