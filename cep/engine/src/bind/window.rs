//! `TUMBLE`, `HOP`, `SESSION` and `TICKS`.

use chrono_tz::{TZ_VARIANTS, Tz};
use citypro_model::schema::timestamp_type;
use datafusion::sql::sqlparser::ast::{Expr, Spanned};

use super::binder::Binder;
use super::diagnostics::Result;
use super::expand::find;
use super::relation::{Name, Relation, WindowColumns};
use crate::RuleError;
use crate::limits::MAX_WINDOWS_PER_ROW;
use crate::plan::{Clock, Column, Grid, Sessions, Step, Windows};
use crate::syntax::{WindowCall, WindowKind};

impl Binder<'_> {
    pub(super) fn window(&mut self, call: &WindowCall) -> Result<Relation> {
        self.require_events(call.span, "a window")?;
        let mut relation = self.factor(&call.input)?;
        let time = find(std::slice::from_ref(&call.time), &[&relation.names])?.column.clone();
        if !relation.clocks.contains_key(&time) {
            return Err(relation.not_a_time(call.time.span, &call.time.value));
        }
        self.order_by_time(&mut relation, &time);
        let grid = |size, slide| Grid { size, slide, offset: 0, zone: None };
        let grid = match (call.kind, &call.arguments[..], call.partition_by.is_empty()) {
            (WindowKind::Session, [gap], _) => return self.sessions(relation, call, gap),
            (WindowKind::Ticks, [period], true) => return self.ticks(relation, period),
            (WindowKind::Tumble, [size, options @ ..], true) if options.len() <= 2 => {
                let size = self.length(size, 1)?;
                options.iter().try_fold(grid(size, size), |grid, option| self.aligned(grid, option))?
            }
            (WindowKind::Hop, [slide, size, offset @ ..], true) if offset.len() <= 1 => {
                let grid = grid(self.length(size, 1)?, self.length(slide, 1)?);
                if grid.size / grid.slide > MAX_WINDOWS_PER_ROW {
                    let error = RuleError::at(
                        call.span,
                        format!("each row would be in more than {MAX_WINDOWS_PER_ROW} windows"),
                    );
                    return Err(error.suggest("slide further, or use OVER with RANGE"));
                }
                Grid { offset: offset.first().map_or(Ok(0), |offset| self.length(offset, i64::MIN))?, ..grid }
            }
            _ => {
                return Err(RuleError::at(call.span, "these are not the arguments of this window")
                    .suggest(format!("write {}", call.kind.usage())));
            }
        };
        let (start, end) = self.window_columns(&mut relation, Some(grid));
        let longest = grid.lengths().1;
        relation
            .clocks
            .extend([(start.clone(), Clock::between(1 - longest, 0)), (end.clone(), Clock::between(1, longest))]);
        relation.node.then(Step::Windows(Windows { start, end, grid }));
        Ok(relation)
    }

    /// Applies an offset or a time zone.
    fn aligned(&mut self, grid: Grid, option: &Expr) -> Result<Grid> {
        if self.constant(option)?.try_as_str().is_some() {
            return Ok(Grid { zone: Some(self.zone(option)?), ..grid });
        }
        Ok(Grid { offset: self.length(option, i64::MIN)?, ..grid })
    }

    pub(super) fn zone(&mut self, expr: &Expr) -> Result<Tz> {
        let name = self.constant(expr)?.to_string();
        name.parse().map_err(|_| {
            RuleError::at(expr.span(), format!("no time zone is named '{name}'"))
                .suggest_among(&name, TZ_VARIANTS.map(Tz::name))
        })
    }

    fn sessions(&mut self, mut relation: Relation, call: &WindowCall, gap: &Expr) -> Result<Relation> {
        let (gap, keys) = (self.length(gap, 1)?, self.key_columns(&mut relation, &call.partition_by)?);
        relation.sort(Vec::new());
        // Rows take their session's end as their time, and a session can be of any length.
        for clock in relation.clocks.values_mut() {
            *clock = Clock { offsets: None, after_earliest: clock.offsets.map(|(least, _)| least) };
        }
        let (start, end) = self.window_columns(&mut relation, None);
        relation
            .clocks
            .extend([(start.clone(), Clock { offsets: None, after_earliest: Some(0) }), (end.clone(), Clock::EXACT)]);
        relation.node.then(Step::Sessions(Sessions { start, end, keys, gap }));
        Ok(relation)
    }

    fn ticks(&mut self, mut relation: Relation, period: &Expr) -> Result<Relation> {
        let tick = self.new_column(timestamp_type());
        relation.node.then(Step::Ticks { period: self.length(period, 1)?, tick: tick.clone() });
        Ok(Relation { names: vec![Name::new("tick", tick.clone())], clocks: [(tick, Clock::EXACT)].into(), ..relation })
    }

    /// A window over windows takes their names.
    fn window_columns(&mut self, relation: &mut Relation, grid: Option<Grid>) -> (Column, Column) {
        let qualifier = relation.names.first().and_then(|name| name.qualifier.clone());
        let [start, end] = ["window_start", "window_end"].map(|name| {
            let column = self.new_column(timestamp_type());
            relation.names.retain(|other| other.name != name);
            relation.names.push(Name { qualifier: qualifier.clone(), ..Name::new(name, column.clone()) });
            column
        });
        self.windows.push(WindowColumns { start: start.clone(), end: end.clone(), grid });
        (start, end)
    }
}
