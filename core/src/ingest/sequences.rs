//! Which of a feed's rows the repository has had, by their edges' numbers.
//!
//! Rules follow only an edge's latest generation, in order. The repository also takes rows of earlier generations, as
//! when a copy of the edge has run, and rows that fill a gap. Rules are then corrected from it.

use std::collections::BTreeSet;
use std::ops::Range;

use citypro_broker::{Envelope, Topic};
use citypro_model::link::{Acknowledgement, MissingRows, SentUntil};
use citypro_model::position::{EdgePosition, FIRST_GENERATION, FeedPosition, Stamp};
use citypro_model::ranges;
use citypro_model::time::{self, Watermark};
use sqlx::AnyConnection;

use crate::db;
use crate::db::sequences::{Generations, MissingRange, Superseded};
use crate::db::topics::TopicProgress;

const MOST_GAPS_TOLD: i64 = 100;

#[derive(Default)]
pub struct Sequences {
    superseded: Generations,
    gaps: Vec<MissingRange>,
    unsaved: BTreeSet<(String, u64)>,
    has_unsaved_gaps: bool,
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
    pub watermark: Watermark,
}

impl Sequences {
    pub async fn load(connection: &mut AnyConnection, feed: &str) -> sqlx::Result<Self> {
        let superseded = db::sequences::superseded(connection, feed).await?;
        Ok(Self { superseded, gaps: db::sequences::missing(connection, feed).await?, ..Self::default() })
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved.is_empty() && !self.has_unsaved_gaps
    }

    /// If the transaction then fails, it must be loaded again.
    pub async fn save(&mut self, connection: &mut AnyConnection, feed: &str) -> sqlx::Result<()> {
        let unsaved = std::mem::take(&mut self.unsaved).into_iter().map(|key| (key.clone(), self.superseded[&key]));
        db::sequences::save_superseded(connection, feed, unsaved.collect()).await?;
        if std::mem::take(&mut self.has_unsaved_gaps) {
            db::sequences::replace_missing(connection, feed, &self.gaps).await?;
        }
        Ok(())
    }

    /// Moves `progress` past the envelope.
    pub fn admit(&mut self, progress: &mut TopicProgress, envelope: &Envelope) -> Admitted {
        let Stamp { edge, generation, first_sequence, .. } = &envelope.stamp;
        let rows = *first_sequence..envelope.end_sequence();
        let next = self.next_sequence(&progress.position, &envelope.stamp);
        let latest = progress.position.edges.get(edge).copied();
        let is_superseded = latest.is_some_and(|latest| *generation < latest.generation);
        let fork = latest.filter(|_| next != u64::MAX).and_then(|latest| self.fork(&envelope.stamp, &latest));
        progress.position.admit(&envelope.stamp, envelope.len());
        match latest {
            Some(latest) if is_superseded && next != u64::MAX => {
                self.supersede(edge, *generation, next.max(rows.end), latest.clock);
            }
            Some(latest) if *generation > latest.generation => {
                self.supersede(edge, latest.generation, latest.next_sequence, latest.clock);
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
            own.map_or(Some(latest.clock), |own| Some(own.at).filter(|at| stamp.clock > *at))?
        } else if stamp.generation > latest.generation && stamp.first_sequence != latest.next_sequence {
            self.predecessor(stamp).map_or(latest.clock, |earlier| earlier.at)
        } else {
            return None;
        };
        Some(Fork { since: since.micros(), watermark: latest.watermark })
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

    fn supersede(&mut self, edge: &str, generation: u64, next_sequence: u64, clock: Watermark) {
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
        let gap = |sequences| MissingRange {
            edge: edge.into(),
            rows: MissingRows { generation, sequences },
            found_at: time::now(),
        };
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
                        left.map(|sequences| MissingRange {
                            rows: MissingRows { sequences, ..gap.rows },
                            ..gap.clone()
                        }),
                    );
                    filled.extend(ranges::subtract(both, &filled));
                    self.has_unsaved_gaps = true;
                }
            }
        }
        filled
    }
}

impl MissingRange {
    fn may_be_of(&self, edge: &str, generation: u64) -> bool {
        self.edge == edge && generation <= self.rows.generation
    }
}

/// Such a generation may have been stored whole before the core kept count of superseded ones.
fn is_forgotten(generation: u64, latest: u64) -> bool {
    generation < latest.min(FIRST_GENERATION)
}

pub async fn acknowledge(
    connection: &mut AnyConnection,
    feed: &str,
    edge: &str,
    sent: Option<SentUntil>,
) -> sqlx::Result<Acknowledgement> {
    // Read before the gaps, so that it has passed none that they lack.
    let position = db::topics::position(connection, &Topic::Feed(feed.into())).await?;
    let Some(latest) = position.edges.get(edge) else { return Ok(Acknowledgement::default()) };
    let has_read = match sent {
        None => false,
        Some(sent) if sent.generation == latest.generation => sent.sequence <= latest.next_sequence,
        Some(SentUntil { generation, sequence }) => {
            let next = db::sequences::next_sequence(connection, feed, edge, generation).await?;
            next.map_or(is_forgotten(generation, latest.generation), |next| sequence <= next)
        }
    };
    let missing = db::sequences::missing_from_edge(connection, feed, edge, MOST_GAPS_TOLD).await?;
    Ok(Acknowledgement { has_read, missing, latest_generation: latest.generation })
}
