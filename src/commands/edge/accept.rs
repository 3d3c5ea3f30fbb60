//! `citypro edge accept`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use citypro_crypto::short_hash;
use citypro_edge::{Credentials, HttpTransport, Journal, Shaper, forget_adopted, running_contract};
use citypro_model::Contract;
use citypro_sql::contracts::differences;
use clap::Args;

use super::Failure;
use super::choosing::{Found, choose_edge};
use crate::city::LoadedCity;
use crate::server::restart::{self, Started};
use crate::server::{DEFAULT_DATA, announce};

#[derive(Args)]
pub struct Accept {
    /// The feed's name
    feed: String,
    /// Names the contract that was approved. The feed's page gives it
    code: String,
    /// The edge's data folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
}

impl Accept {
    pub async fn run(&self) -> Result<(), Failure> {
        citypro_model::name::check("a feed", &self.feed).map_err(Failure::wrong)?;
        let folders = fs::read_dir(self.data.join("edges")).into_iter().flatten().flatten().map(|edge| edge.path());
        let with_feed = folders.filter(|folder| folder.join("feeds").join(&self.feed).is_dir());
        let edges = Vec::from_iter(with_feed.filter_map(|folder| Some((Started::load(&folder)?, folder))));
        if edges.is_empty() {
            let (feed, data) = (&self.feed, self.data.display());
            return Err(Failure::wrong(format!(
                "no edge with the feed `{feed}` has run in {data}; give its folder with --data"
            )));
        }
        let mut accepted = Vec::new();
        for (started, folder) in edges {
            accepted.extend(self.accept_at(&started, &folder).await?.then_some(folder));
        }
        let Some(folder) = accepted.first() else {
            return Err(Failure::wrong(format!(
                "no approved contract of `{}` with the code {} waits here; see the feed's page for the latest",
                self.feed, self.code
            )));
        };
        let outcomes = futures::future::try_join_all(accepted.iter().map(|folder| restart::ask(folder))).await?;
        match outcomes.contains(&true) {
            true => eprintln!("The edge is starting again, under the new contract."),
            false => eprintln!(
                "The edge in {} is not running. It will take the new contract when it starts.",
                folder.display()
            ),
        }
        Ok(())
    }

    /// False if that contract does not wait at this edge.
    async fn accept_at(&self, started: &Started, folder: &Path) -> Result<bool, Failure> {
        let credentials = Credentials::load(folder)?.context("the edge has not enrolled")?;
        let core = HttpTransport::new(&started.core_url, credentials.authorities.clone()).map_err(Failure::wrong)?;
        let text = credentials.approved_contracts(&core).await?.remove(&self.feed);
        let Some(text) = text.filter(|text| short_hash(text.as_bytes()) == self.code) else { return Ok(false) };
        let approved = Contract::parse(&text).map_err(anyhow::Error::from)?;

        let city = LoadedCity::load(&started.file)?;
        let edge = choose_edge(&city, folder.file_name().and_then(|name| name.to_str()), Some(&self.feed))?;
        let found = Found { city, edge, folder: folder.into() };
        let (settings, city) = (found.feed(&self.feed)?, &found.city);
        let running = running_contract(folder, &settings.contract)?;
        // An edge that would not start under it is left as it is.
        Shaper::new(&approved, &settings.keys).map_err(|cause| city.wrong(cause))?;
        citypro_edge::check_succession(folder, &approved, &settings.keys).map_err(|cause| city.wrong(cause))?;

        let changes = Vec::from_iter(differences(&running, &approved, None).into_iter().map(|change| change.text));
        let path = city.contract_path(&found.edge.name, &self.feed).context("its contract is in no file")?;
        let copy = path.with_added_extension("before");
        let at = |path: &Path| path.display().to_string();
        if settings.contract != approved {
            fs::copy(&path, &copy).with_context(|| at(&copy))?;
            fs::write(&path, &text).with_context(|| at(&path))?;
            if let Err(failure) = LoadedCity::load(&started.file).and_then(|city| city.edges()) {
                fs::copy(&copy, &path).with_context(|| at(&path))?;
                return Err(failure);
            }
            eprintln!("Wrote {}. What it held is in {}.", at(&path), at(&copy));
        }
        forget_adopted(folder, &self.feed)?;
        let user = std::env::var("USER").unwrap_or_default();
        Journal::in_folder(folder).record(
            "accept contract",
            &self.feed,
            &format!("by {user:?}: {}", changes.join(" ")),
        )?;
        changes.iter().for_each(announce);
        Ok(true)
    }
}
