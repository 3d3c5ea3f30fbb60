//! Which of a feed's rows the repository has had, by their edges' numbers.
//!
//! Rules follow only an edge's latest generation, in order. The repository also takes rows of earlier generations, as
//! when a copy of the edge has run, and rows that fill a gap. Rules are then corrected from it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use citypro_broker::{Envelope, Topic};
use citypro_model::link::{Acknowledgement, MissingRows, SentUntil};
use citypro_model::position::{EdgePosition, FIRST_GENERATION, FeedPosition, Stamp};
use citypro_model::{ranges, time};
use citypro_store::bulk;
use sqlx::AnyConnection;

use crate::topics::{self, Progress};

const MOST_GAPS_TOLD: i64 = 100;

#[derive(Default)]
pub struct Sequences {
    /// By edge and generation.
    superseded: BTreeMap<(String, u64), Superseded>,
    gaps: Vec<Gap>,
    unsaved: BTreeSet<(String, u64)>,
    has_unsaved_gaps: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Superseded {
    next_sequence: u64,
    /// By the edge's clock.
    at: i64,
}

#[derive(Clone)]
struct Gap {
    edge: String,
    rows: MissingRows,
    found_at: i64,
}

/// The rows of an envelope that are new to the repository.
pub struct Admitted {
    pub sequences: Vec<Range<u64>>,
    /// Rules that follow the topic pass over some of them.
    pub is_out_of_order: bool,
    pub fork: Option<Fork>,
}

/// Two caches under one edge's name hold different rows, so the rules that run beside each have seen only some.
#[derive(Clone, Copy)]
pub struct Fork {
    /// They may differ in any row that was received from this time on.
    pub since: i64,
    /// Results that were still open at this watermark may lack earlier rows too.
    pub watermark: i64,
}

impl Sequences {
    pub async fn load(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Self> {
        let sql = "SELECT edge, generation, next_sequence, superseded_at FROM superseded_generations WHERE feed = $1";
        let superseded: Vec<(String, i64, i64, i64)> =
            sqlx::query_as(sql).bind(feed).fetch_all(&mut *connection).await?;
        let sql = "SELECT edge, generation, first_sequence, end_sequence, found_at FROM missing_rows WHERE feed = $1";
        let gaps: Vec<(String, i64, i64, i64, i64)> = sqlx::query_as(sql).bind(feed).fetch_all(connection).await?;
        let superseded = superseded.into_iter().map(|(edge, generation, next, at)| {
            ((edge, generation.cast_unsigned()), Superseded { next_sequence: next.cast_unsigned(), at })
        });
        let gaps = gaps.into_iter().map(|(edge, generation, first, end, found_at)| Gap {
            edge,
            rows: missing_rows((generation, first, end)),
            found_at,
        });
        Ok(Self { superseded: superseded.collect(), gaps: gaps.collect(), ..Self::default() })
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved.is_empty() && !self.has_unsaved_gaps
    }

    /// If the transaction then fails, it must be loaded again.
    pub async fn save(&mut self, connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
        let unsaved = std::mem::take(&mut self.unsaved);
        let unsaved = Vec::from_iter(unsaved.into_iter().map(|key| (self.superseded[&key], key)));
        let sql =
            "INSERT INTO superseded_generations (feed, edge, generation, next_sequence, superseded_at) VALUES {rows}
                   ON CONFLICT (feed, edge, generation) DO UPDATE SET next_sequence = excluded.next_sequence";
        bulk::execute(connection, sql, 5, &unsaved, |row, (Superseded { next_sequence, at }, (edge, generation))| {
            row.bind(feed).bind(edge).bind(generation.cast_signed()).bind(next_sequence.cast_signed()).bind(*at)
        })
        .await?;
        if !std::mem::take(&mut self.has_unsaved_gaps) {
            return Ok(());
        }
        sqlx::query("DELETE FROM missing_rows WHERE feed = $1").bind(feed).execute(&mut *connection).await?;
        let sql =
            "INSERT INTO missing_rows (feed, edge, generation, first_sequence, end_sequence, found_at) VALUES {rows}";
        bulk::execute(connection, sql, 6, &self.gaps, |row, Gap { edge, rows, found_at }| {
            let (first, end) = (rows.sequences.start.cast_signed(), rows.sequences.end.cast_signed());
            row.bind(feed).bind(edge).bind(rows.generation.cast_signed()).bind(first).bind(end).bind(*found_at)
        })
        .await
    }

    /// Moves `progress` past the envelope.
    pub fn admit(&mut self, progress: &mut Progress, envelope: &Envelope) -> Admitted {
        let Stamp { edge, generation, first_sequence, .. } = &envelope.stamp;
        let rows = *first_sequence..envelope.end_sequence();
        let next = self.next_sequence(&progress.position, &envelope.stamp);
        let latest = progress.position.edges.get(edge).copied();
        let is_superseded = latest.is_some_and(|latest| *generation < latest.generation);
        let fork = latest.filter(|_| next != u64::MAX).and_then(|latest| self.fork(&envelope.stamp, &latest));
        progress.position.admit(&envelope.stamp, envelope.len());
        match latest {
            Some(latest) if is_superseded && next != u64::MAX => {
                self.supersede(edge, *generation, next.max(rows.end), latest.clock.micros());
            }
            Some(latest) if *generation > latest.generation => {
                self.supersede(edge, latest.generation, latest.next_sequence, latest.clock.micros());
            }
            _ => {}
        }

        let skipped = self.add_gap(edge, *generation, next.max(envelope.withheld_until)..rows.start);
        let filled = self.fill_gaps(edge, *generation, &rows);
        progress.missing_rows = progress.missing_rows.saturating_add(skipped);
        progress.recovered_rows = progress.recovered_rows.saturating_add(filled.iter().map(ranges::length).sum());
        let is_out_of_order = is_superseded || !filled.is_empty();
        let mut sequences = ranges::subtract(next.max(rows.start)..rows.end, &filled);
        sequences.extend(filled);
        Admitted { sequences, is_out_of_order, fork }
    }

    /// A generation that goes on after it was superseded shows one. So does a new one that does not follow the latest.
    fn fork(&self, stamp: &Stamp, latest: &EdgePosition) -> Option<Fork> {
        let since = if stamp.generation < latest.generation {
            let own = self.superseded.get(&(stamp.edge.clone(), stamp.generation));
            own.map_or(Some(latest.clock.micros()), |own| Some(own.at).filter(|at| stamp.clock.micros() > *at))?
        } else if stamp.generation > latest.generation && stamp.first_sequence != latest.next_sequence {
            self.predecessor(stamp).map_or(latest.clock.micros(), |earlier| earlier.at)
        } else {
            return None;
        };
        Some(Fork { since, watermark: latest.watermark.micros() })
    }

    /// The superseded generation that ended where the stamp's begins.
    fn predecessor(&self, Stamp { edge, first_sequence, .. }: &Stamp) -> Option<&Superseded> {
        let earlier = self.superseded.range((edge.clone(), 0)..=(edge.clone(), u64::MAX));
        earlier.map(|(_, own)| own).rfind(|own| own.next_sequence == *first_sequence)
    }

    /// The first row of the stamp's generation that has neither come nor been found missing.
    fn next_sequence(&self, position: &FeedPosition, stamp: &Stamp) -> u64 {
        let Stamp { edge, generation, first_sequence, .. } = stamp;
        let Some(latest) = position.edges.get(edge) else { return 0 };
        if *generation == latest.generation {
            return latest.next_sequence;
        }
        if let Some(own) = self.superseded.get(&(edge.clone(), *generation)) {
            return own.next_sequence;
        }
        if is_forgotten(*generation, latest.generation) {
            return u64::MAX;
        }
        // It may follow another generation than the latest, which was then a copy's.
        if self.predecessor(stamp).is_some() { *first_sequence } else { latest.next_sequence.min(*first_sequence) }
    }

    fn supersede(&mut self, edge: &str, generation: u64, next_sequence: u64, clock: i64) {
        let key = (edge.to_owned(), generation);
        let own = Superseded { next_sequence, at: self.superseded.get(&key).map_or(clock, |known| known.at) };
        if self.superseded.insert(key.clone(), own) != Some(own) {
            self.unsaved.insert(key);
        }
    }

    /// Gives how many of the rows were not yet known to be missing.
    fn add_gap(&mut self, edge: &str, generation: u64, sequences: Range<u64>) -> u64 {
        let known = self.gaps.iter().filter(|gap| gap.may_be_of(edge, generation));
        let new = ranges::subtract(sequences, known.map(|gap| &gap.rows.sequences));
        let count = new.iter().map(ranges::length).sum();
        let gap =
            |sequences| Gap { edge: edge.into(), rows: MissingRows { generation, sequences }, found_at: time::now() };
        self.gaps.extend(new.into_iter().map(gap));
        self.has_unsaved_gaps |= count > 0;
        count
    }

    /// Gives those of the rows that were missing.
    fn fill_gaps(&mut self, edge: &str, generation: u64, sequences: &Range<u64>) -> Vec<Range<u64>> {
        let mut filled = Vec::new();
        for gap in std::mem::take(&mut self.gaps) {
            match ranges::overlap(&gap.rows.sequences, sequences).filter(|_| gap.may_be_of(edge, generation)) {
                None => self.gaps.push(gap),
                Some(both) => {
                    let left = ranges::subtract(gap.rows.sequences.clone(), [&both]).into_iter();
                    self.gaps.extend(
                        left.map(|sequences| Gap { rows: MissingRows { sequences, ..gap.rows }, ..gap.clone() }),
                    );
                    filled.extend(ranges::subtract(both, &filled));
                    self.has_unsaved_gaps = true;
                }
            }
        }
        filled
    }
}

impl Gap {
    fn may_be_of(&self, edge: &str, generation: u64) -> bool {
        self.edge == edge && generation <= self.rows.generation
    }
}

/// Such a generation may have been stored whole before the core kept count of superseded ones.
fn is_forgotten(generation: u64, latest: u64) -> bool {
    generation < latest.min(FIRST_GENERATION)
}

fn missing_rows((generation, first, end): (i64, i64, i64)) -> MissingRows {
    MissingRows { generation: generation.cast_unsigned(), sequences: first.cast_unsigned()..end.cast_unsigned() }
}

pub async fn acknowledge(
    connection: &mut AnyConnection,
    feed: &str,
    edge: &str,
    sent: Option<SentUntil>,
) -> sqlx::Result<Acknowledgement> {
    // Read before the gaps, so that it has passed none that they lack.
    let position = topics::load(connection, &Topic::Feed(feed.into())).await?.position;
    let Some(latest) = position.edges.get(edge) else { return Ok(Acknowledgement::default()) };
    let has_read = match sent {
        None => false,
        Some(sent) if sent.generation == latest.generation => sent.sequence <= latest.next_sequence,
        Some(SentUntil { generation, sequence }) => {
            let sql =
                "SELECT next_sequence FROM superseded_generations WHERE feed = $1 AND edge = $2 AND generation = $3";
            let query = sqlx::query_scalar::<_, i64>(sql).bind(feed).bind(edge).bind(generation.cast_signed());
            let next = query.fetch_optional(&mut *connection).await?;
            next.map_or(is_forgotten(generation, latest.generation), |next| sequence <= next.cast_unsigned())
        }
    };
    let sql = "SELECT generation, first_sequence, end_sequence FROM missing_rows WHERE feed = $1 AND edge = $2
               ORDER BY found_at DESC LIMIT $3";
    let gaps = sqlx::query_as(sql).bind(feed).bind(edge).bind(MOST_GAPS_TOLD).fetch_all(connection).await?;
    let missing = gaps.into_iter().map(missing_rows).collect();
    Ok(Acknowledgement { has_read, missing, latest_generation: latest.generation })
}
