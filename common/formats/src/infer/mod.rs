//! Proposes a contract from a sample. When in doubt a column stays text, which loses nothing.

mod profile;
mod roles;

use std::path::Path;

use chrono_tz::Tz;
use citypro_model::Contract;
use citypro_model::contract::Column;
use encoding_rs::Encoding;

pub(crate) use self::profile::is_time;
use self::profile::{Profile, as_quantity};
use self::roles::{add_position, choose_time};
use crate::cell::conventions::Votes;
use crate::error::{FormatError, quoted};
use crate::limits::{MAX_HEADER_ROW, MAX_ROW_BYTES, MAX_TABLE_ROW_BYTES};
use crate::record::{Record, Row, Spelling};
use crate::source::column_names::{is_like_rows, is_plainly_header};
use crate::source::{Layout, Origin, Wanted, encoding, same_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Judged by a sample, and a few stray cells are left to be refused.
    Feed,
    /// Judged by every row, and every row must fit.
    Table,
}

const SAMPLE_ROWS: usize = 100_000;

/// A contract for files like this one: each column's type, and the event time, position and key if it has them.
/// Any `encoding` in it is a guess.
pub fn infer_contract(path: &Path, timezone: Option<Tz>) -> Result<Contract, FormatError> {
    infer_contract_as(path, timezone, None)
}

/// As [`infer_contract`], which it is unless the label of an encoding is `stated`.
pub fn infer_contract_as(path: &Path, timezone: Option<Tz>, stated: Option<&str>) -> Result<Contract, FormatError> {
    let inferred = Origin::file(path).and_then(|origin| {
        let label = match stated {
            Some(label) => Some(label.to_owned()),
            None => origin.guess_encoding()?.map(|guess| guess.name().to_lowercase()),
        };
        let contract = infer(&origin, Purpose::Feed, encoding::for_label(label.as_deref())?, &[])?;
        Ok(Contract { encoding: label, ..contract })
    });
    let mut contract = inferred.map_err(|error| error.in_input(&path.display().to_string()))?;
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem: String =
        file_name.chars().take_while(|&character| character != '.').filter(char::is_ascii).take(60).collect();
    contract.feed = Some(identifier(&stem)).filter(|name| !name.is_empty()).unwrap_or_else(|| "feed".to_owned());
    contract.timezone = timezone;
    Ok(contract)
}

/// Any of the `known_names` shows that a table's first line is its header. Where only one is known, the table is a
/// list, whose first line must otherwise be plainly a header or plainly an entry.
pub(crate) fn infer(
    origin: &Origin,
    purpose: Purpose,
    encoding: Option<&'static Encoding>,
    known_names: &[&str],
) -> Result<Contract, FormatError> {
    let (row_limit, sample_rows) = match purpose {
        Purpose::Feed => (MAX_ROW_BYTES, SAMPLE_ROWS),
        Purpose::Table => (MAX_TABLE_ROW_BYTES, usize::MAX),
    };
    let mut wanted =
        Wanted { columns: Vec::new(), required: Vec::new(), has_header: true, encoding, crs: None, row_limit };
    let mut profiles = find_columns(origin, &mut wanted, sample_rows, purpose, known_names)?;
    wanted.columns = profiles.iter().map(|profile| profile.column.clone()).collect();
    wanted.required = vec![false; profiles.len()];

    let (mut source, mut record) = (origin.open(&wanted)?, Record::default());
    let mut decimal_comma = Votes::default();
    for _ in 0..sample_rows {
        // A fault further on is for the reader to report, after the rows before it.
        if !source.next(&mut record).unwrap_or(false) {
            break;
        }
        for (column, profile) in profiles.iter_mut().enumerate().filter(|_| record.damage.is_none()) {
            let cell = source.layout().cell_of(column).unwrap_or(usize::MAX);
            profile.observe(record.cell(cell), record.spelling(cell), &mut decimal_comma);
        }
    }
    profiles.retain(|profile| !wanted.has_header || !profile.is_unnamed_and_empty());

    let mut contract =
        Contract::new("", profiles.iter().map(|profile| profile.field(decimal_comma.verdict())).collect());
    contract.header = (!wanted.has_header).then_some(false);
    if purpose == Purpose::Feed {
        contract.time = choose_time(&profiles, &mut contract.fields);
        let key = profiles.iter().filter(|profile| profile.is_key()).min_by_key(|profile| profile.name.len());
        contract.key.extend(key.map(|profile| profile.name.clone()));
    }
    add_position(&profiles, &mut contract.fields);
    Ok(contract)
}

fn find_columns(
    origin: &Origin,
    wanted: &mut Wanted,
    sample_rows: usize,
    purpose: Purpose,
    known_names: &[&str],
) -> Result<Vec<Profile>, FormatError> {
    let (mut source, mut record) = (origin.open(wanted)?, Record::default());
    let has_rows = source.next(&mut record)?;
    let first_damage = record.damage.clone().map(|damage| FormatError::at_line(record.line, damage));
    let is_table = matches!(source.layout(), Layout::Table(_));
    let mut names = source.layout().names().to_vec();
    let mut first_rows = Vec::from_iter(has_rows.then(|| record.clone()));
    // Any object may bring a key that none before it had, and any table of an archive a column.
    let mut names_taken = names.len();
    for _ in 1..sample_rows {
        if !source.next(&mut record).unwrap_or(false) {
            break;
        }
        names_taken = if record.opens_table { 0 } else { names_taken };
        for name in source.layout().names().iter().skip(names_taken) {
            if !names.iter().any(|known| known == name || (is_table && same_name(known, name))) {
                names.push(name.clone());
            }
        }
        names_taken = source.layout().names().len();
        if is_table && first_rows.len() < MAX_HEADER_ROW {
            first_rows.push(record.clone());
        } else if is_table && source.place_of_row().is_none() {
            break;
        }
    }
    if names.is_empty() {
        return Err(first_damage.unwrap_or_else(|| FormatError::new("there are no rows or columns in it")));
    }
    let is_known = names.iter().any(|name| known_names.contains(&identifier(name).as_str()));
    let mut is_data = looks_like_data(&names) || is_like_rows(&names, &first_rows);
    if let [column] = known_names
        && is_table
        && !(is_known || is_data || is_plainly_header(&names, &first_rows))
    {
        // A list that came with no header is likely to again, and a line of several values is refused later.
        if *column != "column_1" && names.len() == 1 {
            let first = quoted(&names[0]);
            return Err(FormatError::new(format!(
                "its first line, {first}, may be a header or an entry; start the list with the line `{column}`"
            )));
        }
        is_data = true;
    }
    wanted.has_header = !is_table || is_known || !is_data;

    let mut profiles: Vec<Profile> = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let is_twin = |other: &&String| other.trim() == name.trim();
        let by_name = !is_table || (wanted.has_header && !name.is_empty() && names.iter().filter(is_twin).count() == 1);
        let column = if by_name { Column::Name(name.clone()) } else { Column::Position(index + 1) };
        let stem = Some(identifier(name)).filter(|stem| wanted.has_header && !stem.is_empty());
        let stem = stem.unwrap_or_else(|| format!("column_{}", index + 1));
        let name = unused_name(&stem, |name| profiles.iter().any(|profile| profile.name == name));
        profiles.push(Profile::new(name, column, purpose));
    }
    Ok(profiles)
}

/// Years and dates can head columns. A time of day or a fraction does not.
fn looks_like_data(names: &[String]) -> bool {
    let is_number = |name: &String| as_quantity(name, Spelling::Written, &mut Votes::default()).is_some();
    names.iter().any(|name| {
        (name.contains(':') && is_time(name, None, &mut Votes::default())) || (name.contains('.') && is_number(name))
    }) || names.iter().all(is_number)
}

/// A name that SQL needs no quotes for.
fn identifier(name: &str) -> String {
    let words = name.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_").to_lowercase();
    if name.starts_with(|character: char| character.is_ascii_digit()) { format!("n{name}") } else { name }
}

fn unused_name(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    std::iter::once(stem.to_owned()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}
