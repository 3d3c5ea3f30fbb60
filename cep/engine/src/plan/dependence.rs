//! Which rows a result can depend on. That says what a late row can change, and what must be read again to find out.

use std::ops::RangeInclusive;

use citypro_model::time::Watermark;
use serde::{Deserialize, Serialize};

use super::{JoinKind, Navigation, Node, Plan, Reading, Recognize, Step};
use crate::syntax::Skip;

/// How far in event time, in microseconds, a result's rows can lie from it. `None` is any distance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependence {
    /// Before the result.
    pub back: Option<i64>,
    /// After the result, as the rows that end a pattern's last repeat are.
    pub ahead: Option<i64>,
    /// A further row can only add results, and each is given as soon as its rows have come.
    pub is_monotonic: bool,
}

impl Dependence {
    /// The times of the results that rows of these times can bear on.
    pub fn results_of(self, rows: &RangeInclusive<i64>) -> RangeInclusive<i64> {
        earlier(*rows.start(), self.ahead)..=later(*rows.end(), self.back)
    }

    /// The times of the rows that results of these times can depend on.
    pub fn rows_of(self, results: &RangeInclusive<i64>) -> RangeInclusive<i64> {
        earlier(*results.start(), self.back)..=later(*results.end(), self.ahead)
    }

    /// Once every feed has this watermark, each result from before this time has been given. Where nothing bounds
    /// [`Self::ahead`], a few may still wait for their partition's next row.
    pub fn given_before(self, watermark: Watermark) -> Watermark {
        watermark.shifted(self.ahead.unwrap_or(0).saturating_neg())
    }

    fn plus(self, back: Option<i64>, ahead: Option<i64>) -> Self {
        let add = |own: Option<i64>, more: Option<i64>| Some(own?.saturating_add(more?.max(0)));
        Self { back: add(self.back, back), ahead: add(self.ahead, ahead), ..self }
    }

    fn widest(self, other: Self) -> Self {
        let wider = |a: Option<i64>, b: Option<i64>| Some(a?.max(b?));
        Self { back: wider(self.back, other.back), ahead: wider(self.ahead, other.ahead), ..self }
    }
}

fn earlier(time: i64, by: Option<i64>) -> i64 {
    by.map_or(i64::MIN, |by| time.saturating_sub(by))
}

fn later(time: i64, by: Option<i64>) -> i64 {
    by.map_or(i64::MAX, |by| time.saturating_add(by))
}

impl Plan {
    /// Which rows its results can depend on.
    pub fn dependence(&self) -> Dependence {
        let is_monotonic = self.root.walk_streams().iter().all(|node| node.step.is_monotonic());
        Dependence { is_monotonic, ..dependence(&self.root) }
    }

    /// Whether it gives a result for a row whose partner has not come in time.
    pub fn has_deadline(&self) -> bool {
        let reports_absence = |kind: &JoinKind| matches!(kind, JoinKind::Left | JoinKind::Anti);
        self.root
            .walk_streams()
            .iter()
            .any(|node| matches!(&node.step, Step::Join(join) if reports_absence(&join.matching.kind)))
    }
}

fn dependence(node: &Node) -> Dependence {
    const NONE: Option<i64> = Some(0);
    let alone = Dependence { back: NONE, ahead: NONE, is_monotonic: false };
    let below = node.streams().iter().map(dependence).fold(alone, Dependence::widest);
    match &node.step {
        Step::Scan { .. } | Step::Table { .. } | Step::Filter(_) | Step::Extend(_) | Step::Union(_) => below,
        Step::Sort(_) | Step::Windows(_) | Step::Lookup(_) => below,
        Step::Retime { clock, .. } => match clock.offsets {
            Some((least, greatest)) => below.plus(Some(greatest), Some(least.saturating_neg())),
            None => below.plus(None, None),
        },
        Step::Group(group) => match &group.closes {
            Some(closing) => below.plus(Some(closing.greatest_offset), Some(closing.offset.saturating_neg())),
            None => below,
        },
        Step::Over(over) => below.plus(over.retention, NONE),
        // A result has the time of whatever ended its wait, so a late row can move it to another time, either way.
        Step::Lead(lead) => below.plus(lead.ends_within.map(|span| span.saturating_mul(2)), lead.ends_within),
        Step::Join(join) => {
            let (least, greatest) = join.bounds;
            match join.matching.kind {
                JoinKind::Inner => below.plus(Some(greatest.max(least.saturating_neg())), NONE),
                // A marked row keeps its own time, where an absence takes that of its deadline.
                JoinKind::Mark(_) => below.plus(Some(least.saturating_neg()), Some(greatest)),
                JoinKind::Left | JoinKind::Anti => {
                    below.plus(Some(greatest), NONE).plus(Some(least.saturating_neg()), NONE)
                }
            }
        }
        Step::Sessions(_) | Step::AsOf { .. } | Step::Ticks { .. } => below.plus(None, NONE),
        Step::Changes | Step::Standing(_) | Step::Passed(_) => Dependence { back: None, ..alone },
        Step::Recognize(recognize) => {
            let span = recognize.within.filter(|_| !reads_next_rows(recognize));
            // Under any other skip, where a match may start depends on the match before, and so on back.
            let are_independent = matches!(recognize.skip, Skip::ToNextRow) && !recognize.numbers_matches();
            below.plus(recognize.within.filter(|_| are_independent), span)
        }
    }
}

fn reads_next_rows(recognize: &Recognize) -> bool {
    let is_ahead = |Navigation { reading, .. }: &Navigation| matches!(reading, Reading::Column { ahead: 1.., .. });
    recognize.registers.iter().chain(&recognize.measures).any(|(_, navigation)| is_ahead(navigation))
}
