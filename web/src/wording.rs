//! Names, numbers and lengths of time as a person reads them.

use chrono::TimeDelta;
use citypro_model::api::{AlertStatus, Severity};

pub fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::Info => "Info",
        Severity::Warning => "Warning",
        Severity::Critical => "Critical",
    }
}

pub fn status(status: AlertStatus) -> &'static str {
    match status {
        AlertStatus::Open => "Open",
        AlertStatus::Acknowledged => "Acknowledged",
        AlertStatus::Assigned => "Assigned",
        AlertStatus::Resolved => "Resolved",
    }
}

pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// One of the server's messages.
pub fn sentence(text: &str) -> String {
    format!("{}.", capitalised(text.trim_end_matches('.')))
}

/// `fire_calls` as "Fire calls".
pub fn name(identifier: &str) -> String {
    capitalised(identifier.replace('_', " ").trim())
}

/// With commas between the thousands.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

pub fn ago(age: TimeDelta) -> String {
    match age.num_seconds() {
        ..5 => "just now".to_owned(),
        seconds @ 5..60 => format!("{seconds} s ago"),
        60..3600 => format!("{} min ago", age.num_minutes()),
        _ => format!("{} h {} min ago", age.num_hours(), age.num_minutes() % 60),
    }
}
