//! A report's file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::api::ReportParameter;
use crate::name;
use crate::settings::{self, SettingsError};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReportFile {
    pub title: String,
    #[serde(default)]
    pub description: String,
    /// A Jinja template, relative to this file. The default prints each query as a table.
    pub layout: Option<PathBuf>,
    #[serde(default)]
    pub parameters: Vec<ReportParameter>,
    pub queries: Vec<ReportQuery>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReportQuery {
    pub name: String,
    pub title: String,
    /// `$name` stands for that parameter's value.
    pub sql: String,
}

impl ReportFile {
    pub fn parse(text: &str) -> Result<Self, SettingsError> {
        let report: Self = settings::from_toml(text)?;
        if report.queries.is_empty() {
            return Err("a report needs at least one [[queries]] entry".into());
        }
        check_names("a query", report.queries.iter().map(|query| &query.name).collect())?;
        check_names("a parameter", report.parameters.iter().map(|parameter| &parameter.name).collect())?;
        Ok(report)
    }
}

fn check_names(kind: &str, names: Vec<&String>) -> Result<(), SettingsError> {
    for (index, wanted) in names.iter().enumerate() {
        name::check(kind, wanted)?;
        if names[..index].contains(wanted) {
            return Err(format!("`{wanted}` names {kind} twice").into());
        }
    }
    Ok(())
}
