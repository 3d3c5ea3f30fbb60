//! From an answer's rows to the series of a chart.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, NaiveDate};
use citypro_model::RawJson;
use citypro_model::api::QueryReply;

use crate::ui::{Drawing, cells, is_number};
use crate::wording;

const MOST_BARS: usize = 60;
/// Each of six colours, solid and then dashed or hollow.
const MOST_SERIES: usize = 12;
const MOST_NAMED_AS_LEFT_OUT: usize = 10;
const NO_VALUE: &str = "(none)";

/// A row, and its place on the horizontal axis.
type Placed = (f64, Vec<RawJson>);

/// The first column is the horizontal axis, and each later one that holds numbers is a series. If the first repeats
/// and another tells its rows apart, as a district does beside an hour, each value of that one has its own series.
///
/// Gives a sentence on each thing that is left out, or else what the answer needs to be drawn at all.
pub fn drawing(reply: &QueryReply, city_zone: String) -> Result<(Drawing, Vec<String>), &'static str> {
    const NEEDS_NUMBERS: &str = "Put a time or a name first, and one or more numbers after it.";
    let first = reply.columns.first().ok_or(NEEDS_NUMBERS)?;
    let zone = match first.kind.as_str() {
        "timestamp" => Some(city_zone),
        "date" => Some("UTC".to_owned()),
        _ => None,
    };
    let is_named = zone.is_none() && !is_number(&first.kind);
    let rows = Vec::from_iter(reply.rows.iter().map(cells).filter(|row| row.len() == reply.columns.len()));
    let group = grouping_column(reply, &rows);
    let measures = (1..reply.columns.len()).filter(|&at| Some(at) != group && is_number(&reply.columns[at].kind));
    let measures = Vec::from_iter(measures);

    let mut omissions = Vec::new();
    let (names, placed) = if is_named {
        let (names, placed) = place_by_name(rows, group.is_some(), &mut omissions);
        (Some(names), placed)
    } else {
        (None, place_by_value(rows, &first.kind, &mut omissions))
    };
    if measures.is_empty() || placed.is_empty() {
        return Err(NEEDS_NUMBERS);
    }
    let mut x = Vec::from_iter(placed.iter().map(|(x, _)| *x));
    x.dedup();
    if group.is_none() && x.len() < placed.len() {
        return Err("Several rows agree in the first column. Group by it, and by at most one other.");
    }

    let group_of = |row: &[RawJson]| group.map(|column| label(&row[column]));
    let mut seen = HashSet::new();
    let groups = placed.iter().map(|(_, row)| group_of(row)).filter(|group| seen.insert(group.clone()));
    let mut wanted = Vec::from_iter(groups.flat_map(|group| measures.iter().map(move |&at| (group.clone(), at))));
    let title = |(group, column): &(Option<String>, usize)| match group {
        Some(group) if measures.len() == 1 => group.clone(),
        Some(group) => format!("{group}: {}", reply.columns[*column].name),
        None => reply.columns[*column].name.clone(),
    };
    if wanted.len() > MOST_SERIES {
        let (all, rest) = (wording::count(wanted.len() as u64), wanted.split_off(MOST_SERIES));
        let more = (rest.len() > MOST_NAMED_AS_LEFT_OUT).then(|| "and more".to_owned());
        let rest = wording::list(rest.iter().take(MOST_NAMED_AS_LEFT_OUT).map(title).chain(more));
        omissions.push(format!("Only the first {MOST_SERIES} of {all} series are drawn. Left out: {rest}."));
    }
    let series = Vec::from_iter(wanted.iter().map(|series| {
        let mut values = vec![None; x.len()];
        for (at, row) in placed.iter().filter(|(_, row)| group_of(row) == series.0) {
            values[x.partition_point(|earlier| earlier < at)] = row[series.1].display().parse().ok();
        }
        (title(series), values)
    }));
    let bars = is_named || x.len() * series.len() <= MOST_BARS;
    Ok((Drawing { label: first.name.clone(), x, zone, names, series, bars }, omissions))
}

fn label(value: &RawJson) -> String {
    Some(value.display()).filter(|text| !text.is_empty()).unwrap_or(NO_VALUE.to_owned())
}

/// The column that tells apart the rows which agree in the first. A number does so only from the second place.
fn grouping_column(reply: &QueryReply, rows: &[Vec<RawJson>]) -> Option<usize> {
    let tells_apart = |column: usize| {
        let mut seen = HashSet::new();
        rows.iter().all(|row| seen.insert((row[0].text(), row[column].text())))
    };
    if reply.columns.len() < 3 || tells_apart(0) {
        return None;
    }
    (1..reply.columns.len()).find(|&at| (at == 1 || !is_number(&reply.columns[at].kind)) && tells_apart(at))
}

/// Names keep the order of the answer. Unless they are `grouped`, rows of one name each have a place.
fn place_by_name(rows: Vec<Vec<RawJson>>, grouped: bool, omissions: &mut Vec<String>) -> (Vec<String>, Vec<Placed>) {
    let (mut names, mut places, mut placed) = (Vec::new(), HashMap::new(), Vec::new());
    for row in rows {
        let place = if grouped { *places.entry(row[0].text().to_owned()).or_insert(names.len()) } else { names.len() };
        if place == names.len() {
            names.push(label(&row[0]));
        }
        if place < MOST_BARS {
            placed.push((place as f64, row));
        }
    }
    if names.len() > MOST_BARS {
        omissions
            .push(format!("Only the first {MOST_BARS} of {} names are drawn.", wording::count(names.len() as u64)));
        names.truncate(MOST_BARS);
    }
    placed.sort_by(|one, other| one.0.total_cmp(&other.0));
    (names, placed)
}

fn place_by_value(rows: Vec<Vec<RawJson>>, kind: &str, omissions: &mut Vec<String>) -> Vec<Placed> {
    let position = |text: String| match kind {
        "timestamp" => Some(DateTime::parse_from_rfc3339(&text).ok()?.timestamp_millis() as f64 / 1000.0),
        "date" => Some(f64::from(text.parse::<NaiveDate>().ok()?.to_epoch_days()) * 86_400.0),
        _ => text.parse().ok().filter(|number: &f64| number.is_finite()),
    };
    let all = rows.len();
    let mut placed = Vec::from_iter(rows.into_iter().filter_map(|row| Some((position(row[0].display())?, row))));
    if placed.len() < all {
        let missing = wording::amount((all - placed.len()) as u64, "row");
        omissions.push(format!("Left out, for having no value in the first column: {missing}."));
    }
    placed.sort_by(|one, other| one.0.total_cmp(&other.0));
    placed
}
