//! The log, on standard error.
//!
//! An error may quote a cell, a statement or a URL, and most are worded by a database or a library. So what a line
//! quotes is taken out here, where no caller can forget it. CityPro's own names go in backticks, and stay.

use std::io::{self, IsTerminal, Write};

use serde_json::{Map, Value};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::FmtSpan;

const WITHHELD: &str = "[quoted; CITYPRO_LOG=citypro=debug shows it]";
const QUOTES: [char; 2] = ['"', '\''];

/// `is_preview` is for a command that shows rows anyway.
pub fn start(as_json: bool, is_preview: bool) {
    let filter = EnvFilter::try_from_env("CITYPRO_LOG").unwrap_or_else(|_| EnvFilter::new("error,citypro=info"));
    let shows_values = is_preview || filter.max_level_hint() >= Some(LevelFilter::DEBUG);
    let output = move || Output { as_json, shows_values };
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_span_events(FmtSpan::CLOSE).with_writer(output);
    if as_json {
        log.json().flatten_event(true).init();
    } else {
        log.with_target(false).with_ansi(io::stderr().is_terminal()).init();
    }
}

struct Output {
    as_json: bool,
    shows_values: bool,
}

impl Write for Output {
    /// It is given one whole entry at a time.
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        if self.shows_values {
            return io::stderr().write_all(entry).map(|()| entry.len());
        }
        let line = if self.as_json {
            let mut fields: Map<String, Value> = serde_json::from_slice(entry)?;
            for value in fields.values_mut() {
                if let Value::String(text) = value {
                    *text = without_values(text);
                }
            }
            Value::Object(fields).to_string()
        } else {
            without_values(String::from_utf8_lossy(entry).trim_end())
        };
        io::stderr().write_all((line + "\n").as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

fn without_values(text: &str) -> String {
    Vec::from_iter(without_quotation(text).split(' ').map(without_credentials)).join(" ")
}

/// All from the first quote to the last goes, since a value may hold quotes that nobody has escaped.
fn without_quotation(text: &str) -> String {
    let mut quotes = text.match_indices(QUOTES);
    let Some((start, opening)) = quotes.find(|(place, _)| !is_apostrophe(text, *place)) else { return text.to_owned() };
    let is_closed = text[start + 1..].contains(opening);
    let rest = quotes.rev().map(|(end, _)| &text[end + 1..]).find(|rest| !rest.starts_with(char::is_alphanumeric));
    let rest = rest.filter(|_| is_closed).unwrap_or_default();
    format!("{}{WITHHELD}{rest}", &text[..start])
}

/// As in `edge's`, `rules'` and `can't`, but not in SQL's `E'text'`.
fn is_apostrophe(text: &str, place: usize) -> bool {
    let (before, after) = text.split_at(place);
    before.ends_with(|last: char| last.is_alphabetic() || last == '`')
        && ["'s ", "'t ", "' "].iter().any(|ending| after.starts_with(ending))
}

/// A URL loses its user, its password and its query.
fn without_credentials(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let rest = rest.rsplit_once('@').map_or(rest, |(_, place)| place);
    format!("{scheme}://{}", rest.split(['?', ';']).next().unwrap_or_default())
}
