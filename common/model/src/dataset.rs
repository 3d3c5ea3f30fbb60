//! Datasets: what an agency lets the city query without sending it, and on what terms.

use std::num::{NonZeroU32, NonZeroU64};

use serde::{Deserialize, Serialize};

use crate::api::{Report, Role};
use crate::contract::{Contract, Field};
use crate::settings::SettingsError;
use crate::source::Secret;
use crate::time::Span;

/// Where a dataset's rows are. These settings stay in the agency's own file.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum DatasetSource {
    Database {
        /// `postgres://`, `mysql://`, `sqlite://` or `sqlserver://`.
        url: Secret,
        table: Option<String>,
        /// A `SELECT`, in place of `table`.
        query: Option<String>,
        /// Phone numbers are stored as `+` and digits, so the database can look one up.
        #[serde(default)]
        international_numbers: bool,
    },
    Mongodb {
        /// It names the database too.
        url: Secret,
        collection: String,
        #[serde(default)]
        international_numbers: bool,
    },
    /// A file, a folder, or a pattern such as `exports/*.csv`.
    File { path: String },
    /// The rows that this edge has received for the feed of the same name, in the last `keep`.
    Feed { keep: Span },
}

/// The edge enforces this. The core is told it only to plan by, and to show.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Policy {
    /// The default is every field of the contract.
    pub columns: Option<Vec<String>>,
    /// A purpose must be one of these, or go on from one after a space or a sign. The default is any.
    pub purposes: Option<Vec<String>>,
    /// The asker must hold one. The default is any.
    pub roles: Option<Vec<Role>>,
    pub max_rows: NonZeroU64,
    pub rate: Rate,
    pub time_limit: Span,
    pub required_filter: Option<RequiredFilter>,
    pub approval: Option<Approver>,
    /// Someone who declares an emergency need not wait for approval.
    pub emergency_override: bool,
}

/// For all askers together, since the edge has only the core's word for who is asking.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub requests: NonZeroU32,
    pub per: Span,
}

/// A request must name the values that it wants in one of these columns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequiredFilter {
    pub columns: Vec<String>,
    #[serde(default = "one")]
    pub max_values: NonZeroU32,
}

fn one() -> NonZeroU32 {
    NonZeroU32::MIN
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approver {
    /// An administrator of the agency, in the dashboard or at the edge.
    Dashboard,
    /// Someone at the edge's own machine, so that the core need not be trusted.
    Edge,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            columns: None,
            purposes: None,
            roles: None,
            max_rows: const { NonZeroU64::new(10_000).unwrap() },
            rate: Rate { requests: const { NonZeroU32::new(120).unwrap() }, per: Span::seconds(60) },
            time_limit: Span::seconds(30),
            required_filter: None,
            approval: None,
            emergency_override: false,
        }
    }
}

impl Policy {
    pub fn exposes(&self, column: &str) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns.iter().any(|name| name == column))
    }

    /// Whether it makes sense for this contract.
    pub fn check(&self, contract: &Contract) -> Result<(), SettingsError> {
        let required = self.required_filter.iter().flat_map(|filter| &filter.columns);
        for column in self.columns.iter().flatten().chain(required.clone()) {
            if contract.field_index(column).is_none() {
                let hint = crate::name::did_you_mean(column, contract.fields.iter().map(|field| field.name.as_str()));
                return Err(format!("the policy names `{column}`, which is not a field{hint}").into());
            }
        }
        if let Some(hidden) = required.into_iter().find(|column| !self.exposes(column)) {
            Err(format!("`required_filter` names `{hidden}`, which `columns` leaves out").into())
        } else if self.columns.as_ref().is_some_and(Vec::is_empty) {
            Err("`columns` is empty; leave it out to expose every field".into())
        } else if self.emergency_override && self.approval.is_none() {
            Err("`emergency_override` overrides `approval`, which is not set".into())
        } else {
            Ok(())
        }
    }

    /// Each demand, as a sentence for whoever wants to ask.
    pub fn terms(&self) -> Vec<String> {
        let roles = |roles: &Vec<Role>| Vec::from_iter(roles.iter().map(Role::to_string)).join(" or ");
        let override_note = if self.emergency_override { ", except in a declared emergency" } else { "" };
        let terms = [
            self.required_filter.as_ref().map(|filter| format!("It can be asked only {}.", filter.describe())),
            self.purposes.as_ref().map(|purposes| format!("The purpose must start with: {}.", purposes.join("; "))),
            self.roles.as_ref().map(|held| format!("It needs the role {}.", roles(held))),
            self.approval.map(|_| format!("The agency approves each request{override_note}.")),
            Some(format!(
                "At most {} rows and {} for each request, and {} requests in {}.",
                self.max_rows, self.time_limit, self.rate.requests, self.rate.per
            )),
        ];
        terms.into_iter().flatten().collect()
    }
}

impl RequiredFilter {
    pub fn describe(&self) -> String {
        let columns = Vec::from_iter(self.columns.iter().map(|column| format!("`{column}`"))).join(" or ");
        match self.max_values.get() {
            1 => format!("by one value of {columns}"),
            most => format!("by up to {most} values of {columns}"),
        }
    }
}

/// All that an edge offers to be asked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Offers {
    pub datasets: Vec<DatasetOffer>,
    /// Their names and what they read lack the agency's name, which is the core's to add.
    pub reports: Vec<Report>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DatasetOffer {
    pub name: String,
    pub description: String,
    pub fields: Vec<Field>,
    pub policy: Policy,
}

impl DatasetOffer {
    /// It tells nothing of the source: neither its columns' names, nor those that the policy hides.
    pub fn new(contract: &Contract, description: &str, policy: &Policy) -> Self {
        let exposed = contract.fields.iter().filter(|field| policy.exposes(&field.name));
        let outline = |field: &Field| Field {
            scale: field.scale,
            pseudonym: field.pseudonym.clone(),
            ..Field::new(&field.name, field.kind)
        };
        Self {
            name: contract.feed.clone(),
            description: description.to_owned(),
            fields: exposed.map(outline).collect(),
            policy: policy.clone(),
        }
    }

    pub fn contract(&self) -> Contract {
        Contract::new(&self.name, self.fields.clone())
    }
}
