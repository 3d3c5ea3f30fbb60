//! What an erasure leaves behind: hashes of its value, and which rows and results it covers.

use std::collections::BTreeMap;

use anyhow::Context;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{TimestampMicrosecondType, UInt64Type};
use citypro_crypto::spellings::Spellings;
use citypro_engine::Descent;
use citypro_formats::cell_texts;
use citypro_model::api::Evidence;
use citypro_model::link::{Cut, ErasureOrder, HashedSpellings};
use citypro_model::position::split_origin;
use citypro_model::{Contract, RawJson};
use citypro_store::json;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::Core;
use crate::registry::versions::{self, Version};

#[derive(Debug, Clone)]
pub struct Tombstone {
    pub id: String,
    pub feed: String,
    pub field: String,
    pub spellings: Spellings,
    pub erased_at: i64,
    /// Absent for one of the first format, which covers the rows that were received by `erased_at`.
    pub scope: Option<Scope>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// As in [`HashedSpellings`].
    pub loose: Vec<(usize, String)>,
    /// By edge.
    pub cuts: BTreeMap<String, Cut>,
    /// By the id of each rule, the last version whose state may have held the subject's rows.
    pub versions: BTreeMap<String, u32>,
    /// After a restore, edges read their sources again, so rows of events from before the erasure are covered too.
    pub covers_history: bool,
    pub is_logged: bool,
    /// The repository held rows of the subject's.
    pub was_stored: bool,
}

/// A result, stored or new.
pub struct Shown<'a> {
    /// Absent if it is not known.
    pub version: Option<&'a Version>,
    pub time: i64,
    pub data: &'a RawJson,
    pub evidence: &'a [Evidence],
}

impl Core {
    /// Each has a key of its own, since edges are given it.
    pub(super) fn erasure_key(&self, id: Option<&str>) -> [u8; 32] {
        let key = self.key.derive("CityPro erasure 1");
        id.map_or(key, |id| *blake3::keyed_hash(&key, id.as_bytes()).as_bytes())
    }

    /// Those of one feed, or of all.
    pub(crate) async fn tombstones(
        &self,
        connection: &mut AnyConnection,
        feed: Option<&str>,
    ) -> sqlx::Result<Vec<Tombstone>> {
        let sql = "SELECT id, feed, field, value_hash, erased_at, scope FROM erasures WHERE feed = COALESCE($1, feed) ORDER BY id";
        let tombstone = |(id, feed, field, exact, erased_at, scope): (String, _, _, _, _, _)| {
            let scope: Option<Scope> = json::from_nullable(scope)?;
            let key = self.erasure_key(scope.as_ref().map(|_| id.as_str()));
            let loose = scope.as_ref().map(|scope| scope.loose.clone()).unwrap_or_default();
            Ok(Tombstone {
                id,
                feed,
                field,
                spellings: Spellings(HashedSpellings { key, exact, loose }),
                erased_at,
                scope,
            })
        };
        sqlx::query_as(sql).bind(feed).fetch_all(connection).await?.into_iter().map(tombstone).collect()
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
            let values = cell_texts(column(&self.field)?)?;
            for (is_covered, value) in covered.iter_mut().zip(&values) {
                *is_covered = *is_covered && value.is_some_and(|value| self.spellings.is(value));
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
                Some(lineage) => versions::descent(lineage, column, &self.feed, &self.field),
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

    pub(super) async fn amend(
        &mut self,
        connection: &mut AnyConnection,
        change: impl FnOnce(&mut Scope),
    ) -> sqlx::Result<()> {
        // A heartbeat may have changed it meanwhile.
        let lock = sqlx::query_scalar("UPDATE erasures SET scope = scope WHERE id = $1 RETURNING scope").bind(&self.id);
        self.scope = json::from_nullable(lock.fetch_one(&mut *connection).await?)?;
        let Some(scope) = &mut self.scope else { return Ok(()) };
        change(scope);
        let update = sqlx::query("UPDATE erasures SET scope = $2 WHERE id = $1").bind(&self.id);
        update.bind(json::to_text(scope)?).execute(connection).await.map(drop)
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
        let query = sqlx::query("SELECT 1 FROM erased_rows WHERE feed = $1 AND origin = $2 AND sequence = $3");
        let query =
            query.bind(&tombstone.feed).bind(crate::http::storable(&cited.origin)).bind(cited.sequence.cast_signed());
        if query.fetch_optional(&mut *connection).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
