//! What an erasure leaves behind: hashes of its value, and which rows and results it covers.

use std::fmt::Debug;

use anyhow::Context;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{TimestampMicrosecondType, UInt64Type};
use citypro_crypto::keys::SigningKey;
use citypro_crypto::spellings::Spellings;
use citypro_engine::Descent;
use citypro_formats::cell_texts;
use citypro_model::api::Evidence;
use citypro_model::link::{ErasureOrder, HashedSpellings};
use citypro_model::position::split_origin;
use citypro_model::{Contract, RawJson};
use sqlx::AnyConnection;

use crate::db;
use crate::db::erasures::{ErasureScope, StoredErasure};
use crate::db::versions::Version;

#[derive(Debug, Clone)]
pub struct Tombstone {
    pub id: String,
    pub feed: String,
    pub field: String,
    pub spellings: Spellings,
    pub erased_at: i64,
    /// Absent for one of the first format, which covers the rows that were received by `erased_at`.
    pub scope: Option<ErasureScope>,
}

/// A result, stored or new.
pub struct Shown<'a> {
    /// Absent if it is not known.
    pub version: Option<&'a Version>,
    pub time: i64,
    pub data: &'a RawJson,
    pub evidence: &'a [Evidence],
}

/// Reads tombstones, whose keys come from the core's identity and so are not in the database.
pub struct Tombstones {
    key: [u8; 32],
}

impl Tombstones {
    pub fn new(key: &SigningKey) -> Self {
        Self { key: key.derive("CityPro erasure 1") }
    }

    /// Each has a key of its own, since edges are given it.
    pub fn erasure_key(&self, id: Option<&str>) -> [u8; 32] {
        id.map_or(self.key, |id| *blake3::keyed_hash(&self.key, id.as_bytes()).as_bytes())
    }

    /// Those of one feed, or of all.
    pub async fn load(&self, connection: &mut AnyConnection, feed: Option<&str>) -> sqlx::Result<Vec<Tombstone>> {
        Ok(db::erasures::list(connection, feed).await?.into_iter().map(|erasure| self.of(erasure)).collect())
    }

    pub fn of(&self, StoredErasure { id, feed, field, value_hash, erased_at, scope, .. }: StoredErasure) -> Tombstone {
        let key = self.erasure_key(scope.as_ref().map(|_| id.as_str()));
        let loose = scope.as_ref().map(|scope| scope.loose.clone()).unwrap_or_default();
        Tombstone {
            id,
            feed,
            field,
            spellings: Spellings(HashedSpellings { key, exact: value_hash, loose }),
            erased_at,
            scope,
        }
    }
}

impl Tombstone {
    /// `time` is the row's event time.
    fn is_before_the_cut(&self, origin: &str, sequence: u64, received_at: i64, time: i64) -> bool {
        let Some(scope) = &self.scope else { return received_at <= self.erased_at };
        let is_cut =
            |(edge, generation)| scope.cuts.get(edge).is_some_and(|cut| cut.covers(generation, sequence, received_at));
        split_origin(origin).is_some_and(is_cut) || (scope.covers_history && time <= self.erased_at)
    }

    /// Whether each stored row is the subject's.
    pub fn covers(&self, rows: &RecordBatch, contract: &Contract) -> anyhow::Result<BooleanArray> {
        let column = |name: &str| rows.column_by_name(name).with_context(|| format!("stored rows lack `{name}`"));
        let (origins, sequences) =
            (column("_origin")?.as_string::<i32>(), column("_sequence")?.as_primitive::<UInt64Type>());
        let [received, times] = [column("_received_at")?, column(contract.time.as_deref().unwrap_or_default())?]
            .map(|times| times.as_primitive::<TimestampMicrosecondType>().values());
        let is_early =
            |row| self.is_before_the_cut(origins.value(row), sequences.value(row), received[row], times[row]);
        let mut covered = Vec::from_iter((0..rows.num_rows()).map(is_early));
        if covered.contains(&true) {
            // The contract may have dropped the field since.
            let Some(values) = rows.column_by_name(&self.field) else { return Ok(vec![false; rows.num_rows()].into()) };
            // It may have been erased as a whole number, before its field was widened.
            let is_float = values.data_type().is_floating();
            let is_erased = |value: &str| {
                self.spellings.is(value)
                    || value.strip_suffix(".0").is_some_and(|whole| is_float && self.spellings.is(whole))
            };
            let values = cell_texts(values)?;
            for (is_covered, value) in covered.iter_mut().zip(&values) {
                *is_covered = *is_covered && value.is_some_and(is_erased);
            }
        }
        Ok(covered.into())
    }

    /// Whether the cited row may be one of the subject's. With no time of receipt, the result's time stands in.
    pub fn may_cover(&self, cited: &Evidence, time: i64) -> bool {
        cited.feed.strip_suffix("_changes").into_iter().chain([cited.feed.as_str()]).any(|feed| feed == self.feed)
            && self.is_before_the_cut(&cited.origin, cited.sequence, time, time)
    }

    /// Whether a result shows the subject's value, and is not one of their later doings.
    pub fn is_shown_by(&self, result: &Shown<'_>) -> bool {
        let Shown { version, time, data, evidence } = *result;
        let outline = version.and_then(|version| version.outline.as_ref());
        let is_from_before = match &self.scope {
            None => time <= self.erased_at,
            Some(_) if !evidence.is_empty() && outline.is_some_and(|outline| outline.is_stateless) => {
                evidence.iter().any(|cited| self.may_cover(cited, time))
            }
            Some(scope) => {
                version.is_none_or(|own| scope.versions.get(&own.rule.id).is_some_and(|last| own.rule.version <= *last))
            }
        };
        let holds_it = |(column, value): &(String, RawJson)| {
            let descent = match outline.and_then(|outline| outline.lineage.as_ref()) {
                Some(lineage) => db::outline::descent(lineage, column, &self.feed, &self.field),
                None if *column == self.field => Some(Descent::Copied),
                None => return !self.spellings.in_prose(&value.display()).is_empty(),
            };
            descent.is_some_and(|descent| {
                let value = value.display();
                self.spellings.is(&value)
                    || (descent == Descent::Computed && !self.spellings.in_text(&value).is_empty())
            })
        };
        is_from_before
            && version.is_none_or(|own| own.feeds.contains(&self.feed))
            && data.members().iter().any(holds_it)
    }

    pub fn order_for(&self, edge: &str) -> Option<ErasureOrder> {
        let Self { id, feed, field, spellings, scope, .. } = self.clone();
        Some(ErasureOrder { id, feed, field, spellings: spellings.0, cut: *scope?.cuts.get(edge)? })
    }

    pub async fn amend(
        &mut self,
        connection: &mut AnyConnection,
        change: impl FnOnce(&mut ErasureScope),
    ) -> sqlx::Result<()> {
        // A heartbeat may have changed it meanwhile.
        self.scope = db::erasures::lock_scope(connection, &self.id).await?;
        let Some(scope) = &mut self.scope else { return Ok(()) };
        change(scope);
        db::erasures::set_scope(connection, &self.id, scope).await
    }
}

/// Whether a result must be emptied: it shows an erased value, or cites an erased row.
pub async fn reaches(
    connection: &mut AnyConnection,
    tombstones: &[Tombstone],
    result: &Shown<'_>,
) -> sqlx::Result<bool> {
    if tombstones.iter().any(|tombstone| tombstone.is_shown_by(result)) {
        return Ok(true);
    }
    for cited in result.evidence {
        let Some(tombstone) = tombstones.iter().find(|tombstone| tombstone.may_cover(cited, result.time)) else {
            continue;
        };
        if db::erasures::has_row(connection, &tombstone.feed, &cited.origin, cited.sequence).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
