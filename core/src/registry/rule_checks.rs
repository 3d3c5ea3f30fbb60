//! Whether a rule's settings fit its plan.

use citypro_engine::limits::DEFAULT_STATE_BUDGET_BYTES;
use citypro_model::api::{NATIVE_ENGINE, ReportLink, RuleSettings};
use citypro_model::name;

use super::plans::Planned;
use crate::error::{Error, Result};
use crate::title;

pub fn check_state_budget(settings: &RuleSettings) -> Result<()> {
    match settings.state_budget() {
        None | Some(1..=DEFAULT_STATE_BUDGET_BYTES) => Ok(()),
        Some(_) => {
            Err(Error::Invalid(format!("`state_budget_mib` must be from 1 to {}", DEFAULT_STATE_BUDGET_BYTES >> 20)))
        }
    }
}

pub fn check_columns(settings: &RuleSettings, columns: &[String]) -> Result<()> {
    let in_key = settings.key.iter().map(|column| ("key", column.as_str()));
    let in_title = title::columns(settings.title.as_deref().unwrap_or_default()).map(|column| ("title", column));
    let in_severity = settings.severity_column.iter().map(|column| ("severity_column", column.as_str()));
    match in_key.chain(in_title).chain(in_severity).find(|(_, wanted)| !columns.iter().any(|column| column == wanted)) {
        Some((setting, wanted)) => {
            let hint = name::did_you_mean(wanted, columns.iter().map(String::as_str));
            Err(Error::Invalid(format!("`{setting}` names `{wanted}`, which is not a column of its results{hint}")))
        }
        None => Ok(()),
    }
}

/// Only the cluster has other engines. Whether one will take the rule is for its worker to say, but some none can take.
pub fn needs_another_engine(settings: &RuleSettings, planned: &Planned) -> Result<bool> {
    let Some(engine) = settings.engine.as_deref().filter(|engine| *engine != NATIVE_ENGINE) else { return Ok(false) };
    name::check("an engine", engine).map_err(Error::invalid)?;
    let refuse = |cause: &dyn std::fmt::Display| {
        Err(Error::Invalid(format!("it cannot be pinned to `{engine}`, since {cause}")))
    };
    match &planned.reach {
        Err(cause) => refuse(cause),
        Ok(_) if settings.go_on_after.is_some() => refuse(&"only the native engine has `go_on_after`"),
        Ok(_) => Ok(true),
    }
}

/// The report itself may not be on offer yet, so only the rule's side can be checked.
pub fn check_links(links: &[ReportLink], columns: &[String]) -> Result<()> {
    let named = links.iter().flat_map(|link| link.parameters.values().map(move |column| (&link.report, column)));
    named.into_iter().find(|(_, column)| !columns.contains(column)).map_or(Ok(()), |(report, column)| {
        let hint = name::did_you_mean(column, columns.iter().map(String::as_str));
        Err(Error::Invalid(format!("report `{report}` takes `{column}`, which the rule does not give{hint}")))
    })
}
