//! The span of event time that a rule's results can depend on.

use super::{Node, PortablePlan, PortableStep, Shape};

/// In microseconds. A rule that is given again every row from `held + back` before its watermark gives again, exactly,
/// every result that it had yet to give.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reach {
    /// This engine has given every result whose time is more than this before the slowest feed's watermark.
    pub held: i64,
    /// A result depends on no row that is more than this before it.
    pub back: i64,
}

impl Reach {
    /// The whole span.
    pub fn span(self) -> i64 {
        self.held.saturating_add(self.back)
    }

    fn plus(self, held: i64, back: i64) -> Self {
        Self { held: self.held.saturating_add(held.max(0)), back: self.back.saturating_add(back.max(0)) }
    }
}

impl PortablePlan {
    /// `None` if a result can depend on rows of any age, as a session's can.
    pub fn reach(&self) -> Option<Reach> {
        let late_horizon = self.feeds.iter().filter_map(|feed| feed.late_horizon).max().unwrap_or(0);
        Some(reach(&self.root)?.plus(late_horizon, 0))
    }
}

fn reach(node: &Node) -> Option<Reach> {
    let below = node.inputs.iter().try_fold(Reach::default(), |widest, input| {
        reach(input).map(|own| Reach { held: own.held.max(widest.held), back: own.back.max(widest.back) })
    })?;
    Some(match &node.step {
        PortableStep::Scan { .. }
        | PortableStep::Filter { .. }
        | PortableStep::Extend { .. }
        | PortableStep::Union { .. } => below,
        PortableStep::Retime { least, greatest, .. } => below.plus(least.saturating_neg(), *greatest),
        PortableStep::Window { shape: Shape::Fixed { size, .. }, .. } => below.plus(0, *size),
        PortableStep::Window { shape: Shape::Session { .. }, .. } => return None,
        PortableStep::Join { least, greatest, .. } => below.plus(0, *greatest).plus(0, least.saturating_neg()),
        PortableStep::Pattern(pattern) => {
            let within = pattern.within.filter(|_| pattern.has_independent_matches())?;
            below.plus(within, within)
        }
    })
}
