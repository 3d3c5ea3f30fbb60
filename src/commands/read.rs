//! `citypro read`

use std::path::PathBuf;

use chrono_tz::Tz;
use citypro_formats::KeyFilter;
use citypro_model::Contract;
use clap::Args;

use super::Failure;
use super::contract::{infer, parse_encoding, parse_timezone};
use super::input::{AcceptedRows, RowOptions, load_contract};

#[derive(Args)]
pub struct Read {
    /// CSV or TSV, Excel, JSON, JSON Lines, GeoJSON, XML, KML, Shapefile, Avro, Parquet or GTFS-Realtime; any may be zipped
    file: PathBuf,
    /// The schema contract [default: inferred from the file]
    #[arg(long, value_name = "CONTRACT.toml")]
    contract: Option<PathBuf>,
    /// With no contract, the zone of times that have no offset [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_timezone, conflicts_with = "contract")]
    timezone: Option<Tz>,
    /// With no contract, the encoding of a text file [default: UTF-8, or else a guess]
    #[arg(long, value_name = "LABEL", value_parser = parse_encoding, conflicts_with = "contract")]
    encoding: Option<String>,
    #[command(flatten)]
    rows: RowOptions,
}

impl Read {
    pub fn run(self) -> Result<(), Failure> {
        let contract = match &self.contract {
            Some(path) => load_contract(path)?,
            // A guess at the key or the event time is no reason to drop a row.
            None => {
                Contract { key: Vec::new(), time: None, ..infer(&self.file, self.timezone, self.encoding.as_deref())? }
            }
        };
        let mut printer = self.rows.printer();
        let (mut file, mut keys) = (AcceptedRows::open(&self.file, &contract)?, KeyFilter::new(&contract));
        while let Some(rows) = file.next(&mut keys)? {
            printer.print(&rows)?;
        }
        let account = file.account;
        printer.finish()?;
        if self.contract.is_none() && account.refused > 0 {
            eprintln!(
                "the contract was inferred; `citypro contract infer` prints it, to be edited and given as --contract"
            );
        }
        account.conclude(&self.rows)
    }
}
