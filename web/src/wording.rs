//! Names, numbers and lengths of time as a person reads them.

use chrono::TimeDelta;
use citypro_model::api::{Alert, AlertStatus, Area, Dependents, Outcome, Place, RequestedChange, Role, Severity};

pub fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::Info => "Info",
        Severity::Warning => "Warning",
        Severity::Critical => "Critical",
    }
}

/// An alert's status, with whose it is.
pub fn status_text(alert: &Alert) -> String {
    let owner = alert.owner.as_deref().unwrap_or_default();
    match alert.status {
        AlertStatus::Open => "Open".to_owned(),
        AlertStatus::Acknowledged => format!("Acknowledged by {owner}"),
        AlertStatus::Assigned => format!("Assigned to {owner}"),
        AlertStatus::Resolved => "Resolved".to_owned(),
    }
}

pub fn outcome(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Real => "Real",
        Outcome::False => "False",
        Outcome::Duplicate => "Duplicate",
    }
}

/// `platform.feed_quiet` as "Platform: feed quiet".
pub fn rule(identifier: &str) -> String {
    name(&identifier.replace('.', ": "))
}

/// People read the latitude first.
pub fn place(Place { lon, lat }: Place) -> String {
    format!("{lat:.5}, {lon:.5}")
}

/// The core's words, with each `POINT (lon lat)` in them spelt as any other [`place`].
pub fn with_places(text: &str) -> String {
    const OPENING: &str = "POINT (";
    let respelt = |part: &str| {
        let (pair, rest) = part.split_once(')')?;
        let (lon, lat) = pair.split_once(' ')?;
        Some(place(Place { lon: lon.parse().ok()?, lat: lat.parse().ok()? }) + rest)
    };
    let mut parts = text.split(OPENING);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + &respelt(part).unwrap_or_else(|| format!("{OPENING}{part}")))
}

/// The core's words, for where a name cannot be set as code.
pub fn plain(text: &str) -> String {
    text.replace('`', "")
}

pub fn area(area: &Area) -> String {
    match area {
        Area::Zone(name) => format!("In {name}"),
        Area::Circle { centre, metres } => format!("Within {metres:.0} m of {}", place(*centre)),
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

/// Such as "1 row" or "2,000 rows".
pub fn amount(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A dash stands for none.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().reduce(|list, item| format!("{list}, {item}")).unwrap_or("–".into())
}

pub fn role(role: Role) -> String {
    name(&role.to_string())
}

pub fn length(length: TimeDelta) -> String {
    match length.num_seconds().max(0) {
        seconds @ ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", length.num_minutes()),
        3600..86_400 => format!("{} h {} min", length.num_hours(), length.num_minutes() % 60),
        _ => format!("{} d {} h", length.num_days(), length.num_hours() % 24),
    }
}

pub fn ago(age: TimeDelta) -> String {
    if age < TimeDelta::seconds(5) { "just now".to_owned() } else { format!("{} ago", length(age)) }
}

/// A rule's SQL, or a contract.
pub fn requested_text(request: RequestedChange) -> String {
    match request {
        RequestedChange::Rule { settings, .. } => settings.sql,
        RequestedChange::Contract(feed) => feed.contract,
    }
}

/// What reads something that is about to go, in sentences.
pub fn dependents(Dependents { rules, queries, others }: Dependents) -> impl Iterator<Item = String> {
    let sentences = [
        (!rules.is_empty()).then(|| format!("First change or delete the rules that use it: {}.", list(rules))),
        (!queries.is_empty()).then(|| format!("These saved queries will stop working: {}.", list(queries))),
        (others > 0).then(|| format!("Other people's rules and queries that read it: {others}.")),
    ];
    sentences.into_iter().flatten()
}

/// The items of a field that has commas between them.
pub fn items(text: &str) -> impl Iterator<Item = String> {
    text.split(',').map(|item| item.trim().to_owned()).filter(|item| !item.is_empty())
}

/// Every IANA zone, for a `SelectField`.
pub fn time_zones() -> Vec<(String, String)> {
    chrono_tz::TZ_VARIANTS.iter().map(|zone| (zone.name().to_owned(), zone.name().to_owned())).collect()
}
