//! An alert as a message of the Common Alerting Protocol 1.2.

use chrono::{DateTime, Utc};
use citypro_model::api::{Alert, AlertStatus, Confirmation, HistoryEntry, Outcome, Severity};
use minijinja::value::Serde;
use serde_json::{Value, json};

use crate::city::LiveCity;

/// `public_key` is the core's, which names the sender.
pub fn message(city: &LiveCity, public_key: &str, alert: &Alert, history: &[HistoryEntry]) -> anyhow::Result<String> {
    let values = cap_values(city, public_key, alert, history);
    // The name's ending is what turns escaping on.
    let xml = minijinja::Environment::new().render_named_str("cap.xml", include_str!("cap.xml"), Serde(&values))?;
    Ok(xml.replace(is_not_xml, "\u{fffd}"))
}

/// XML 1.0 has no way at all to write these.
fn is_not_xml(character: char) -> bool {
    matches!(character, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}')
}

fn cap_values(city: &LiveCity, public_key: &str, alert: &Alert, history: &[HistoryEntry]) -> Value {
    // CAP forbids `Z` and fractions of a second, and spells UTC with a minus.
    let time = |time: DateTime<Utc>| time.format("%Y-%m-%dT%H:%M:%S-00:00").to_string();
    let sender = format!("citypro-{public_key:.16}");
    let identifier = |step: usize| format!("{}.{step}", alert.id);
    let is_first = history.len() == 1;
    let (urgency, severity) = match alert.severity {
        Severity::Info => ("Unknown", "Minor"),
        Severity::Warning => ("Expected", "Moderate"),
        Severity::Critical => ("Immediate", "Severe"),
    };
    json!({
        "identifier": identifier(history.len()),
        "sender": sender,
        "sent": time(history.last().map_or(alert.raised_at, |entry| entry.at)),
        "status": if city.current().simulated { "Exercise" } else { "Actual" },
        "kind": if is_first { "Alert" } else if alert.status == AlertStatus::Resolved { "Cancel" } else { "Update" },
        "references": (!is_first).then(|| format!("{sender},{},{}", identifier(1), time(alert.raised_at))),
        "incident": alert.incident,
        "rule": alert.rule,
        "urgency": if alert.historic || alert.status == AlertStatus::Resolved { "Past" } else { urgency },
        "severity": severity,
        "certainty": match (alert.outcome, alert.confirmation) {
            (Some(Outcome::Real), _) => "Observed",
            (Some(Outcome::False), _) | (_, Some(Confirmation::Withdrawn)) => "Unlikely",
            (_, Some(Confirmation::Unconfirmed)) => "Possible",
            _ => "Likely",
        },
        "onset": time(alert.time),
        "city": city.name(),
        "title": alert.title,
        "fields": Vec::from_iter(alert.data.members().into_iter().map(|(name, value)| (name, value.display()))),
        "area": if alert.zones.is_empty() { city.name() } else { alert.zones.join(", ") },
        "circle": alert.place.map(|place| format!("{},{} 0", place.lat, place.lon)),
    })
}
