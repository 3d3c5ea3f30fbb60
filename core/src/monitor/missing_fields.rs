//! The platform's alert that a sender has stopped giving a field.

use citypro_model::api::{PLATFORM_RULES, Severity};
use citypro_model::link::MissingField;
use serde_json::json;

use super::settling::PlatformAlerts;
use crate::alerts::PlatformAlert;
use crate::db::feed_edges::ProgressReport;

const FIELD_MISSING: &str = PLATFORM_RULES[7];

pub fn judge(reports: &[ProgressReport], found: &mut PlatformAlerts) {
    for ProgressReport { feed, edge, progress, .. } in reports {
        for MissingField { field, likeliest_column } in &progress.missing_fields {
            let hint = likeliest_column.as_ref().map(|column| format!("; it may now be called {column}"));
            let problem = PlatformAlert {
                title: format!("Rows of {feed} are arriving without {field}{}", hint.unwrap_or_default()),
                severity: Severity::Warning,
                feeds: vec![feed.clone()],
                facts: json!({ "feed": feed, "edge": edge, "field": field, "likeliest_column": likeliest_column }),
            };
            found.insert((FIELD_MISSING.into(), format!("{feed}.{field}")), Some(problem));
        }
    }
}
