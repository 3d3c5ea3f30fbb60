//! Debezium's envelope around a change to a row.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::commits::Timing;
use super::connect::{LogicalTypes, Members};

/// Stands for a large value that an update left alone, and that the database did not log. The second is its base 64.
const UNAVAILABLE: [&str; 2] = [r#""__debezium_unavailable_value""#, r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#];

pub struct Change {
    pub operation: Operation,
    pub before: Option<Members>,
    pub after: Option<Members>,
    /// The envelope's other members, such as `op` and `source`.
    pub about: Members,
    pub timing: Timing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    /// An insert, an update, or a row of a snapshot.
    Upsert,
    Delete,
    /// A truncation, or a message in the log.
    Other,
}

impl Change {
    /// Gives the members back if they are not an envelope's.
    pub fn of(mut envelope: Members, types: &LogicalTypes) -> Result<Self, Members> {
        let source: Option<Members> = member(&envelope, "source");
        let has_row = envelope.contains_key("before") || envelope.contains_key("after");
        let code: String = member(&envelope, "op").unwrap_or_default();
        let operation = match code.as_str() {
            _ if source.is_none() && !envelope.contains_key("ts_ms") => return Err(envelope),
            "c" | "u" | "r" if has_row => Operation::Upsert,
            "d" if has_row => Operation::Delete,
            "t" | "m" if source.as_ref().is_some_and(|source| source.contains_key("connector")) => Operation::Other,
            _ => return Err(envelope),
        };
        // The envelope's own time is when the connector came to the change.
        let time = source.as_ref().and_then(time_of).or_else(|| time_of(&envelope));
        let timing = if code == "r" { Timing::Snapshot(time) } else { Timing::Commit(time) };
        let [before, mut after] = ["before", "after"].map(|side| {
            let mut row: Members = serde_json::from_str(envelope.shift_remove(side)?.get()).ok()?;
            types.convert(&mut row, true);
            Some(row)
        });
        let is_unavailable = |value: &RawValue| UNAVAILABLE.contains(&value.get());
        for (column, value) in after.iter_mut().flatten().filter(|(_, value)| is_unavailable(value)) {
            let earlier = before.as_ref().and_then(|before| before.get(column)).filter(|value| !is_unavailable(value));
            *value = earlier.map_or(RawValue::NULL, |value| value).to_owned();
        }
        Ok(Self { operation, before, after, about: envelope, timing })
    }
}

fn member<T: DeserializeOwned>(members: &Members, name: &str) -> Option<T> {
    serde_json::from_str(members.get(name)?.get()).ok()
}

/// Some snapshots give a time of zero.
fn time_of(members: &Members) -> Option<i64> {
    let count = |name| member::<i64>(members, name).filter(|count| *count > 0);
    count("ts_us").or_else(|| count("ts_ms")?.checked_mul(1000))
}
