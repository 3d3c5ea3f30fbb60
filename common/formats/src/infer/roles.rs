//! Finds a row's event time and position, which providers often spread over several columns.

use citypro_model::contract::{Field, FieldType, OnError};

use super::profile::Profile;
use super::unused_name;

const CLOCK_WORDS: &str = "time hour hora heure uhrzeit";
/// The words that name each part of a time, its range and its pattern. The first three make a date.
const TIME_PARTS: [(&str, f64, f64, &str); 5] = [
    ("year any año ano année annee jahr", 1900.0, 2100.0, "%Y"),
    ("month mes mois monat", 1.0, 12.0, "%m"),
    ("day dia día jour tag", 1.0, 31.0, "%d"),
    ("hour hora heure stunde", 0.0, 23.0, "%H"),
    ("minute minuto minut", 0.0, 59.0, "%M"),
];

/// A column with a time of day, else a date joined to a clock, else a date, else a time in parts. `fields` start
/// with one for each profile.
pub(super) fn choose_time(profiles: &[Profile], fields: &mut Vec<Field>) -> Option<String> {
    let filled = || profiles.iter().filter(|profile| profile.is_nearly_always_filled());
    let is_time = |profile: &&Profile| {
        fields.iter().any(|field| field.name == profile.name && field.kind == FieldType::Timestamp)
    };
    let mut times: Vec<&Profile> = filled().filter(is_time).collect();
    times.sort_by(|a, b| b.filled_share().total_cmp(&a.filled_share()));
    if let Some(time) = times.iter().find(|time| time.has_time_of_day()) {
        return Some(time.name.clone());
    }
    let (parts, format) = match times.first() {
        Some(&date) => {
            let numeric_clock = filled().find(|profile| profile.is_named(CLOCK_WORDS) && profile.is_numeric_clock());
            match (filled().find(|profile| profile.is_clock()), numeric_clock.zip(date.date_pattern())) {
                (Some(clock), _) => (vec![date, clock], date.time_format().map(str::to_owned)),
                (None, Some((clock, pattern))) => (vec![date, clock], Some(format!("{pattern} %H%M"))),
                (None, None) => return Some(date.name.clone()),
            }
        }
        None => time_in_parts(&filled().collect::<Vec<_>>())?,
    };
    Some(add_joined(fields, "occurred_at", FieldType::Timestamp, &parts, format))
}

fn time_in_parts<'a>(profiles: &[&'a Profile]) -> Option<(Vec<&'a Profile>, Option<String>)> {
    let (mut parts, mut patterns) = (Vec::<&Profile>::new(), Vec::new());
    for (words, least, greatest, pattern) in TIME_PARTS {
        let is_free = |profile: &Profile| {
            parts.iter().all(|part| part.name != profile.name) && !profile.is_named("week setmana semana")
        };
        let fits = |profile: &&&Profile| {
            profile.is_named(words) && profile.is_whole_within(least, greatest) && is_free(profile)
        };
        let Some(part) = profiles.iter().find(fits) else { break };
        parts.push(part);
        patterns.push(pattern);
    }
    (parts.len() >= 3).then(|| (parts, Some(patterns.join(" "))))
}

pub(super) fn add_position(profiles: &[Profile], fields: &mut Vec<Field>) {
    let find =
        |words, limit: f64| profiles.iter().find(|profile| profile.is_named(words) && profile.is_within(-limit, limit));
    let (lon, lat) = (find("lon lng long longitude longitud", 180.0), find("lat latitude latitud", 90.0));
    if let Some((lon, lat)) = lon.zip(lat) {
        let is_full_point = |(profile, field): (&Profile, &Field)| {
            field.kind == FieldType::Point && profile.filled_share() >= lon.filled_share()
        };
        if !profiles.iter().zip(fields.iter()).any(is_full_point) {
            // A feed's first point is the one that places it on the map.
            let first_point = fields.iter().position(|field| field.kind == FieldType::Point).unwrap_or(fields.len());
            add_joined(fields, "location", FieldType::Point, &[lon, lat], None);
            fields[first_point..].rotate_right(1);
            // The two columns stay as fields too, so a bad position need not cost its row.
            if !(lon.is_all_within(-180.0, 180.0) && lat.is_all_within(-90.0, 90.0)) {
                fields[first_point].on_error = OnError::Null;
            }
        }
    }
}

fn add_joined(
    fields: &mut Vec<Field>,
    stem: &str,
    kind: FieldType,
    parts: &[&Profile],
    format: Option<String>,
) -> String {
    let name = unused_name(stem, |name| fields.iter().any(|field| field.name == name));
    fields.push(Field {
        from: parts.iter().map(|part| part.column.clone()).collect(),
        format,
        calendar: parts.iter().find_map(|part| part.calendar()).filter(|_| kind == FieldType::Timestamp),
        ..Field::new(&name, kind)
    });
    name
}
