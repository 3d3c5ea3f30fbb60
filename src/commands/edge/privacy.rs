//! `citypro edge pseudonyms` and `citypro edge log`

use std::path::PathBuf;

use citypro_edge::{Journal, Pseudonyms, running_contract};
use citypro_model::name::did_you_mean;
use clap::Args;

use super::Failure;
use super::choosing::{Found, OneEdge, OneFeed};
use crate::server::announce;

#[derive(Args)]
pub struct Convert {
    #[command(flatten)]
    of: OneFeed,
    /// The field whose pseudonyms are wanted
    field: String,
    /// A text file with one value on each line
    list: PathBuf,
    /// Why, for the edge's log
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    purpose: String,
    /// Turn pseudonyms back into their values
    #[arg(long)]
    reveal: bool,
}

impl Convert {
    pub fn run(&self) -> Result<(), Failure> {
        let found = self.of.find()?;
        let (Found { city, folder, .. }, feed) = (&found, found.feed(&self.of.feed)?);
        let contract = running_contract(folder, &feed.contract)?;
        let hidden = || contract.fields.iter().filter(|field| field.pseudonym.is_some());
        let pseudonyms =
            hidden().find(|field| field.name == self.field).map_or(Ok(None), |field| Pseudonyms::of(field, &feed.keys));
        let pseudonyms = pseudonyms.map_err(|cause| city.wrong(cause))?.ok_or_else(|| {
            let hint = did_you_mean(&self.field, hidden().map(|field| field.name.as_str()));
            Failure::wrong(format!("`{}` has no pseudonym field `{}`{hint}", self.of.feed, self.field))
        })?;

        let list = citypro_formats::read_text(&self.list).map_err(Failure::wrong)?;
        let values = list.split(['\n', '\r']).map(str::trim).filter(|value| !value.is_empty()).zip(1..);
        let converted = values.map(|(value, place)| match self.reveal {
            false => Ok(pseudonyms.make(value)),
            true => pseudonyms.reveal(value).ok_or_else(|| {
                Failure::wrong(format!("{}: value {place} is not a pseudonym of this field's key", self.list.display()))
            }),
        });
        let converted = converted.collect::<Result<Vec<_>, _>>()?;
        let action = if self.reveal { "reveal pseudonyms" } else { "make pseudonyms" };
        let (subject, user) = (
            format!("{} values of {}.{}", converted.len(), self.of.feed, self.field),
            std::env::var("USER").unwrap_or_default(),
        );
        Journal::in_folder(folder).record(action, &subject, &format!("by {user:?}, for: {}", self.purpose))?;
        if !self.reveal {
            announce(&self.field);
        }
        converted.iter().for_each(announce);
        Ok(())
    }
}

#[derive(Args)]
pub struct Log {
    #[command(flatten)]
    of: OneEdge,
}

impl Log {
    pub fn run(&self) -> Result<(), Failure> {
        let Found { edge, folder, .. } = self.of.find()?;
        let entries = Journal::in_folder(&folder).read()?;
        for entry in &entries {
            announce(serde_json::to_string(entry)?);
        }
        eprintln!("edge `{}`: entries, each following from the one before: {}", edge.name, entries.len());
        Ok(())
    }
}
