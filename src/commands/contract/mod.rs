//! `citypro contract`

mod source;

use std::io::{self, Write};
use std::path::Path;

use chrono_tz::{TZ_VARIANTS, Tz};
use citypro_edge::{SourceSample, sample_source};
use citypro_formats::FileReader;
use citypro_model::{Contract, name};
use clap::Subcommand;

use self::source::{Chosen, SourceOptions};
use super::Failure;
use super::input::require_file;
use crate::flag_error::FlagError;

#[derive(Subcommand)]
pub enum ContractCommand {
    /// Print a contract for a file, a table, a topic or a URL
    Infer {
        #[command(flatten)]
        source: Box<SourceOptions>,
        /// The zone of times that have no offset, such as Asia/Beirut [default: UTC]
        #[arg(long, value_name = "ZONE", value_parser = parse_timezone)]
        timezone: Option<Tz>,
        /// The encoding of a text file, such as windows-1252 [default: UTF-8, or else a guess]
        #[arg(long, value_name = "LABEL", value_parser = parse_encoding)]
        encoding: Option<String>,
    },
}

impl ContractCommand {
    pub fn run(self) -> Result<(), Failure> {
        let Self::Infer { source, timezone, encoding } = self;
        let (file, sample) = match source.choose()? {
            Chosen::File(file) => (file, None),
            Chosen::Source { settings, folder } => {
                let sample = crate::server::run(async { Ok(sample_source(&settings, &folder, source.wait()).await?) })?;
                (sample.file().to_owned(), Some(sample))
            }
        };
        let mut contract = infer(&file, timezone, encoding.as_deref())?;
        sample.iter().for_each(|sample| sample.refine(&mut contract));
        contract.feed = source.feed.unwrap_or(contract.feed);
        io::stdout().write_all(contract.to_toml().as_bytes())?;
        if contract.time.is_none() {
            eprintln!("note: no column has a time in every row; a feed needs one, named by `time`");
        }
        if let ([key], false) = (&contract.key[..], sample.as_ref().is_some_and(SourceSample::has_own_key)) {
            eprintln!(
                "note: `{key}` is the key, so a row that repeats it is dropped; if it names a vehicle or a sensor \
                 and not one event, add the time to `key`"
            );
        }
        if contract.place_index().is_none() {
            eprintln!(
                "note: no position in degrees was found; for one on a grid, add a field with type = \"point\", \
                 from = [\"X\", \"Y\"] and crs = \"EPSG:CODE\""
            );
        }
        if sample.as_ref().is_some_and(SourceSample::is_empty_table) {
            eprintln!("note: the table is empty, so the event time is only its first column of times");
            return Ok(());
        }
        let first_rows = FileReader::open(&file, &contract)?.next().transpose()?;
        if let Some(refusal) = first_rows.as_ref().and_then(|chunk| chunk.refused.first()) {
            eprintln!("note: this contract refuses some rows, the first on line {}: {}", refusal.line, refusal.reason);
        }
        Ok(())
    }
}

pub fn infer(file: &Path, timezone: Option<Tz>, encoding: Option<&str>) -> Result<Contract, Failure> {
    require_file(file)?;
    let contract = citypro_formats::infer_contract_as(file, timezone, encoding)?;
    if let (None, Some(guess)) = (encoding, &contract.encoding) {
        eprintln!(
            "note: {} is not UTF-8, and `encoding = \"{guess}\"` is a guess; check the text, and name another with \
             --encoding if it is garbled",
            file.display()
        );
    }
    for field in contract.fields.iter().filter(|field| field.calendar.is_some()) {
        eprintln!("note: the years of `{}` do not look Gregorian; check the `calendar` that was inferred", field.name);
    }
    if timezone.is_none() && contract.time.is_some() {
        eprintln!("note: any time without an offset is taken as UTC; --timezone names another zone");
    }
    Ok(contract)
}

pub fn parse_timezone(text: &str) -> Result<Tz, FlagError> {
    text.parse().map_err(|_| {
        let hint = name::did_you_mean(text, TZ_VARIANTS.iter().map(|zone| zone.name()));
        FlagError::UnknownZone { hint }
    })
}

pub fn parse_encoding(label: &str) -> Result<String, citypro_formats::FormatError> {
    let contract = Contract { encoding: Some(label.into()), ..Contract::new("", Vec::new()) };
    citypro_formats::check_readable(&contract).map(|()| label.into())
}
