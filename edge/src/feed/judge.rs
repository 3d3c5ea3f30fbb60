//! Decides, once, what each row is: new, a revision, a repeat, or one to set aside; and whether it is late.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use citypro_broker::envelope::{Change, Mark};
use citypro_formats::{NO_DIGEST, Refusal, conflict_reason, digests_differ, value_digests};
use citypro_model::Contract;
use citypro_model::contract::OnRepeat;
use citypro_model::lateness::Timeliness;
use citypro_model::schema::UTC;
use citypro_model::tally::Tally;
use citypro_model::time::{Watermark, instant};

use super::earlier_fields::EarlierFields;
use super::index::{IntakeState, Keys, KnownKey};
use crate::delivery::{Delivery, Restoring, RowId, Tag, value_hashes};
use crate::shape::{Shaper, take_rows};

/// Leaves a row that does not compress room to cross a broker that takes 1 MB messages.
pub const MAX_ROW_BYTES: usize = 512 << 10;

/// A repeat renews its key's horizon, at most this often, so that a list which is polled for years repeats nothing.
const RENEWAL_MICROS: i64 = 3_600_000_000;

pub struct Judgement {
    /// The accepted rows.
    pub rows: RecordBatch,
    pub marks: Vec<Mark>,
    /// Of the accepted rows, if they are known by their source's ids and not by a key.
    pub ids: Vec<Option<RowId>>,
    /// In a feed with revisions, the id and the load of each row that was judged.
    pub versions_seen: Vec<(RowId, u64)>,
    pub refused: Vec<(Arc<str>, Refusal)>,
    pub tally: Tally,
    pub watermark: Watermark,
    pub inserted_times: Vec<i64>,
}

pub struct Judge<'a> {
    pub contract: &'a Contract,
    pub shaper: &'a Shaper,
    pub earlier_fields: &'a EarlierFields,
    pub state: &'a IntakeState,
    pub now: i64,
    /// The latest that the time may be, while the system's clock is ahead of the edge's.
    pub latest_clock: i64,
}

impl Judge<'_> {
    /// Enters each accepted row in `keys`.
    pub fn judge(&self, delivery: &Delivery, keys: &mut Keys) -> anyhow::Result<Judgement> {
        let shaped = match delivery.restores {
            Some(_) => self.shaper.apply_again(&delivery.rows)?,
            None => self.shaper.apply(&delivery.rows, |row| delivery.tags[row].is_deleted)?,
        };
        let mut refused = delivery.refused.clone();
        for (row, field, reason) in shaped.refused {
            refused.push(refusal(delivery, row, field, reason)?);
        }
        let hashed = self.earlier_fields.as_first_typed(&shaped.rows)?;
        let row_keys = citypro_formats::row_keys(&hashed, self.contract);
        let is_read = delivery.restores.is_none();
        let takes_its_key = delivery.restores == Some(Restoring::AsNew) && row_keys.is_some();
        let (values, sizes) = (revision_hashes(&hashed, self.contract), text_bytes(&shaped.rows));
        let mut generator = self.state.timing.watermark_generator(self.contract, self.state.watermark, self.now);
        let mut tally = Tally { received: delivery.received(), filtered: shaped.filtered, ..Tally::default() };
        let (mut accepted, mut times, mut marks, mut ids, mut inserted_times) =
            (vec![], vec![], vec![], vec![], vec![]);
        let mut versions_seen = Vec::new();
        // Versions are ordered by their marks, and rules have been promised none before the state's clock.
        let mut marked = self.state.clock.micros().max(self.state.last_marked.unwrap_or(i64::MIN));

        for (row, time) in event_times(&shaped.rows, self.contract).iter().enumerate() {
            let tag = &delivery.tags[shaped.kept[row]];
            if is_read
                && let Some((field, reason)) = objection(self.contract, self.now, self.latest_clock, time, sizes[row])
            {
                refused.push(refusal(delivery, shaped.kept[row], field, reason)?);
                continue;
            }
            // By its key alone, an old version that is read again would count as a revision of the new one.
            if let Some(id) = tag.id.filter(|_| is_read && keeps_revisions(self.contract)) {
                if keys.get(id)?.is_some_and(|seen| self.still_counts(&seen)) {
                    tally.repeated += 1;
                    continue;
                }
                keys.insert(id, version_seen(self.now, self.state.next_sequence, tag.load))?;
                versions_seen.push((id, tag.load));
            }
            let key = row_keys.as_ref().map(|keys| keys[row]).or(tag.id);
            let known = key.filter(|_| !takes_its_key).map(|key| keys.get(key)).transpose()?.flatten();
            let known = known.filter(|known| self.still_counts(known));
            let values = if tag.is_deleted { 0 } else { values[row] };
            if self.contract.on_repeat == OnRepeat::Refuse
                && !tag.is_deleted
                && known.is_some_and(|known| digests_differ(known.values, values))
            {
                refused.push(refusal(delivery, shaped.kept[row], None, conflict_reason(self.contract))?);
                continue;
            }
            let time = if tag.is_deleted { known.map(|known| known.time) } else { time };
            let (Some(change), Some(time)) = (self.change(tag, known, values, time), time) else {
                tally.repeated += 1;
                if let Some((key, known)) =
                    key.zip(known).filter(|(_, known)| self.now - known.received_at > RENEWAL_MICROS)
                {
                    keys.insert(key, KnownKey { received_at: self.now, ..known })?;
                }
                continue;
            };
            let mut timeliness = Timeliness::OnTime;
            if change == Change::Insert {
                timeliness = generator.observe(time);
                inserted_times.push(time);
            }
            if let Some(key) = key {
                let sequence = self.state.next_sequence + tally.accepted;
                keys.insert(key, KnownKey { received_at: self.now, values, sequence, time, load: tag.load })?;
            }
            tally.accepted += 1;
            tally.late += u64::from(timeliness != Timeliness::OnTime);
            tally.within_horizon += u64::from(timeliness == Timeliness::WithinHorizon);
            accepted.push(row);
            times.push(time);
            ids.push(tag.id);
            marked = tag.committed_at.map_or(self.now, |time| time.max(marked).min(self.now));
            marks.push(Mark { timeliness, change, received_at: marked, load: tag.load });
        }

        tally.refused = tally.received - tally.accepted - tally.repeated;
        if row_keys.is_some() || ids.iter().all(Option::is_none) {
            ids.clear();
        }
        let rows = self.with_times(take_rows(&shaped.rows, &accepted)?, times)?;
        Ok(Judgement {
            rows,
            marks,
            ids,
            versions_seen,
            refused,
            tally,
            watermark: generator.watermark(),
            inserted_times,
        })
    }

    fn still_counts(&self, known: &KnownKey) -> bool {
        !known.has_expired(self.contract, self.now) && !self.state.has_voided(known)
    }

    /// Nothing for a repeat.
    fn change(&self, tag: &Tag, known: Option<KnownKey>, values: u64, time: Option<i64>) -> Option<Change> {
        match known {
            None => (!tag.is_deleted).then_some(Change::Insert),
            Some(known) if !keeps_revisions(self.contract) || known.values == values => None,
            Some(_) if tag.is_deleted => Some(Change::Delete),
            Some(known) => Some(if time == Some(known.time) { Change::Update } else { Change::Move }),
        }
    }

    /// A deleted row comes without its time, and takes that of the version which it ends.
    fn with_times(&self, rows: RecordBatch, times: Vec<i64>) -> anyhow::Result<RecordBatch> {
        let (schema, mut columns, _) = rows.into_parts();
        columns[self.contract.time_index().unwrap_or(0)] =
            Arc::new(TimestampMicrosecondArray::from(times).with_timezone(UTC));
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// The field and the reason, for a row that has passed its contract and must be refused all the same.
pub fn objection(
    contract: &Contract,
    now: i64,
    latest_clock: i64,
    time: Option<i64>,
    bytes: usize,
) -> Option<(Option<String>, String)> {
    if bytes > MAX_ROW_BYTES {
        return Some((None, format!("the row has {bytes} bytes, and the limit is {MAX_ROW_BYTES}")));
    }
    let skew = contract.clock_skew();
    let time = time.filter(|time| *time > latest_clock.saturating_add(skew.micros()))?;
    let reason = format!(
        "it is stamped {}, more than {skew} ahead of the edge's clock ({}); check the sender's clock and the \
         contract's `timezone`, or raise `clock_skew`",
        instant(time).format("%F %T UTC"),
        instant(now).format("%F %T UTC"),
    );
    Some((contract.time.clone(), reason))
}

/// `sequence` is the first of its record, so that it is forgotten if that record is lost.
pub fn version_seen(received_at: i64, sequence: u64, load: u64) -> KnownKey {
    KnownKey { received_at, values: NO_DIGEST, sequence, time: 0, load }
}

pub fn keeps_revisions(contract: &Contract) -> bool {
    contract.on_repeat == OnRepeat::Update && !contract.key.is_empty()
}

/// What tells one version of a row from another. It is never 0, which stands for a deleted row.
pub fn revision_hashes(rows: &RecordBatch, contract: &Contract) -> Vec<u64> {
    if contract.on_repeat == OnRepeat::Drop && !contract.key.is_empty() {
        // They pass for digests of other fields, so that a later change to `refuse` still finds no row to differ.
        const OF_OTHER_FIELDS: u64 = 4;
        let digests = value_digests(rows, &Contract { on_repeat: OnRepeat::Refuse, ..contract.clone() });
        return digests.into_iter().map(|digest| digest ^ OF_OTHER_FIELDS).collect();
    }
    if !keeps_revisions(contract) {
        return value_digests(rows, contract);
    }
    value_hashes(rows, contract).into_iter().map(|hash| u128::from_le_bytes(hash) as u64 | 1).collect()
}

pub fn event_times<'a>(rows: &'a RecordBatch, contract: &Contract) -> &'a TimestampMicrosecondArray {
    rows.column(contract.time_index().unwrap_or(0)).as_primitive::<TimestampMicrosecondType>()
}

pub fn text_bytes(rows: &RecordBatch) -> Vec<usize> {
    let mut sizes = vec![0; rows.num_rows()];
    for texts in rows.columns().iter().filter_map(|column| column.as_string_opt::<i32>()) {
        sizes.iter_mut().zip(texts.offsets().lengths()).for_each(|(size, length)| *size += length);
    }
    sizes
}

/// The row has been read by now, so it is kept as the contract read it.
fn refusal(
    delivery: &Delivery,
    row: usize,
    field: Option<String>,
    reason: String,
) -> anyhow::Result<(Arc<str>, Refusal)> {
    let json = citypro_formats::json_rows(&delivery.rows.slice(row, 1))?;
    let json = json.first().map_or("", |json| json.get());
    let raw = json[..json.floor_char_boundary(citypro_formats::limits::MAX_RAW_BYTES)].to_owned();
    let Tag { input, line, .. } = &delivery.tags[row];
    let header = Some(super::refused::AS_READ.into());
    Ok((input.clone(), Refusal { line: *line, field, reason, raw, undecoded: None, header }))
}
