//! A city file's datasets and reports.

use std::collections::BTreeSet;

use citypro_edge::DatasetSettings;
use citypro_model::city::DatasetEntry;
use citypro_model::{Contract, name};
use citypro_reports::Template;

use super::{Failure, LoadedCity, load_contract};

impl LoadedCity {
    pub(super) fn load_offers(&mut self) -> Result<(), Failure> {
        let mut names = BTreeSet::new();
        for entry in std::mem::take(&mut self.file.datasets) {
            let path = self.resolve(&entry.contract);
            let contract = match load_contract(&path) {
                // A feed has the same contract, and has been left out for it.
                Err(cause) if self.unreadable.contains(&cause.to_string()) => {
                    self.file.reports.retain(|report| report.edge() != Some(entry.edge()));
                    continue;
                }
                other => other?,
            };
            let naming =
                |cause| Failure::wrong(format!("{}: {cause}; name it with feed = \"NAME\" at the top", path.display()));
            name::check("a dataset", &contract.feed).map_err(naming)?;
            let dataset = format!("dataset `{}.{}`", entry.agency, contract.feed);
            entry.policy.check(&contract).map_err(|cause| self.wrong(format!("{dataset}: {cause}")))?;
            if !names.insert(dataset.to_lowercase()) {
                return Err(self.wrong(format!("it has {dataset} twice")));
            }
            self.dataset_contracts.push(contract);
            self.file.datasets.push(entry);
        }
        for entry in &self.file.reports {
            let template =
                Template::load(&self.resolve(&entry.file)).map_err(|cause| Failure::wrong(format!("{cause:#}")))?;
            let report = format!("report `{}`", template.summary().name);
            if !names.insert(format!("{report} of {:?}", entry.agency)) {
                return Err(self.wrong(format!("it has {report} twice")));
            }
            if let Some(edge) = entry.edge() {
                let own: Vec<_> = self
                    .datasets()
                    .filter(|(dataset, _)| dataset.edge() == edge)
                    .map(|(_, own)| own.feed.as_str())
                    .collect();
                let reads = &template.summary().reads;
                if let Some(other) = reads.iter().find(|read| !own.iter().any(|name| name.eq_ignore_ascii_case(read))) {
                    let hint = name::did_you_mean(other, own);
                    return Err(
                        self.wrong(format!("{report} reads `{other}`, which is not a dataset of edge `{edge}`{hint}"))
                    );
                } else if reads.is_empty() {
                    return Err(self.wrong(format!("{report} reads no dataset of edge `{edge}`")));
                }
            }
            self.reports.push(template);
        }
        Ok(())
    }

    pub(super) fn datasets(&self) -> impl Iterator<Item = (&DatasetEntry, &Contract)> {
        self.file.datasets.iter().zip(&self.dataset_contracts)
    }

    pub(super) fn datasets_of(&self, edge: &str) -> Result<Vec<DatasetSettings>, Failure> {
        let settings = self.datasets().filter(|(entry, _)| entry.edge() == edge).map(|(entry, contract)| {
            Ok(DatasetSettings {
                contract: contract.clone(),
                description: entry.description.clone(),
                source: entry.source.clone(),
                policy: entry.policy.clone(),
                folder: self.folder.clone(),
                keys: self.keys_of(contract).map_err(|cause| self.wrong(cause))?,
            })
        });
        settings.collect()
    }

    /// With no edge, those that the core fills.
    pub(super) fn reports_of(&self, edge: Option<&str>) -> Vec<Template> {
        let reports = self.file.reports.iter().zip(&self.reports);
        reports.filter(|(entry, _)| entry.edge() == edge).map(|(_, template)| template.clone()).collect()
    }
}
