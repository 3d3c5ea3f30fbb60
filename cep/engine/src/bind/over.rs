//! Window functions.
//!
//! One of two things must make a row's frame final: the rows are ordered by event time, or the partition has a time
//! among its keys and so comes to an end. The second is how top-N is written.

use arrow::datatypes::DataType;
use chrono_tz::Tz;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, NamedWindowDefinition, NamedWindowExpr, OrderByExpr, OrderBySort, Spanned, WindowFrame,
    WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::aggregate::ignores_nulls;
use super::binder::Binder;
use super::diagnostics::{Result, TypeMismatch};
use super::expand::{arguments, function_name, reference, rewrite};
use super::function_names::{AGGREGATES, WINDOW_FUNCTIONS};
use super::relation::{Relation, names};
use crate::RuleError;
use crate::functions::{Outlook, Question};
use crate::plan::{Clock, Column, Frame, Lead, LeadCall, Over, OverCall, OverFunction, SortKey, Step};

/// Writes `OVER w` out in full.
pub fn inline_named_windows(expr: &Expr, definitions: &[NamedWindowDefinition]) -> Result<Expr> {
    let mut expr = expr.clone();
    rewrite(&mut expr, &mut |node| {
        let Expr::Function(Function { over: Some(over), .. }) = node else { return Ok(()) };
        let mut spec = match over {
            WindowType::WindowSpec(spec) => spec.clone(),
            WindowType::NamedWindow(name) => based_on(name),
        };
        // A definition may build only on those before it.
        let mut earlier = definitions;
        while let Some(name) = spec.window_name.take() {
            let Some(index) = earlier.iter().position(|definition| names(&name, &definition.0.value)) else {
                let error = RuleError::at(name.span, format!("no window is named `{}`", name.value));
                return Err(
                    error.suggest_among(&name.value, earlier.iter().map(|definition| definition.0.value.as_str()))
                );
            };
            let base = match &earlier[index].1 {
                NamedWindowExpr::WindowSpec(base) => base.clone(),
                NamedWindowExpr::NamedWindow(name) => based_on(name),
            };
            let partition_by = if spec.partition_by.is_empty() { base.partition_by } else { spec.partition_by };
            let order_by = if spec.order_by.is_empty() { base.order_by } else { spec.order_by };
            spec = WindowSpec {
                window_name: base.window_name,
                partition_by,
                order_by,
                window_frame: spec.window_frame.or(base.window_frame),
            };
            earlier = &earlier[..index];
        }
        *over = WindowType::WindowSpec(spec);
        Ok(())
    })?;
    Ok(expr)
}

fn based_on(name: &datafusion::sql::sqlparser::ast::Ident) -> WindowSpec {
    WindowSpec { window_name: Some(name.clone()), partition_by: Vec::new(), order_by: Vec::new(), window_frame: None }
}

fn spec_of(expr: &Expr) -> Option<(&Function, &WindowSpec)> {
    match expr {
        Expr::Function(function @ Function { over: Some(WindowType::WindowSpec(spec)), .. }) => Some((function, spec)),
        _ => None,
    }
}

fn is_lead(expr: &Expr) -> bool {
    spec_of(expr).is_some_and(|(function, _)| function_name(function) == "lead")
}

impl Binder<'_> {
    /// Computes the window functions in resolved expressions, and rewrites those to read the answers.
    pub(super) fn over(&mut self, relation: &mut Relation, mut exprs: Vec<&mut Expr>) -> Result<()> {
        let mut pending: Vec<Expr> = Vec::new();
        for expr in &mut exprs {
            rewrite(expr, &mut |node| {
                pending.extend((spec_of(node).is_some() && !pending.contains(node)).then(|| node.clone()));
                Ok(())
            })?;
        }
        // `LEAD` goes last, since rows leave it out of order.
        pending.sort_by_key(is_lead);
        let mut answers: Vec<(Expr, Column)> = Vec::new();
        while let Some((function, spec)) = pending.first().and_then(spec_of) {
            let (spec, span) = (spec.clone(), function.name.span());
            let looks_ahead = is_lead(&pending[0]);
            let shares_order = |call: &mut Expr| {
                is_lead(call) == looks_ahead
                    && spec_of(call)
                        .is_some_and(|(_, own)| own.partition_by == spec.partition_by && own.order_by == spec.order_by)
            };
            let calls: Vec<Expr> = pending.extract_if(.., shares_order).collect();
            let columns = self.over_partition(relation, &spec, &calls).map_err(|error| error.within(span))?;
            answers.extend(calls.into_iter().zip(columns));
        }
        exprs.into_iter().try_for_each(|expr| {
            rewrite(expr, &mut |node| {
                if let Some((_, column)) = answers.iter().find(|(call, _)| call == node) {
                    *node = reference(column, node.span());
                }
                Ok(())
            })
        })
    }

    fn over_partition(&mut self, relation: &mut Relation, spec: &WindowSpec, calls: &[Expr]) -> Result<Vec<Column>> {
        let keys = spec.partition_by.iter().map(|key| self.column(relation, key)).collect::<Result<Vec<_>>>()?;
        let mut order =
            spec.order_by.iter().map(|key| self.sort_key(relation, key, &key.expr)).collect::<Result<Vec<_>>>()?;
        if self.is_condition {
            let functions = calls.iter().filter_map(spec_of).map(|(function, _)| self.ranking_function(function));
            let functions = functions.collect::<Result<_>>()?;
            return Ok(self.rank(relation, keys, order, functions));
        }
        let is_time = |key: &SortKey| !key.is_descending && relation.clocks.contains_key(&key.column);
        let ordering_time = order.first().is_some_and(is_time).then(|| order.remove(0).column);
        let Some(time) = ordering_time.clone().or_else(|| self.closing_key(relation, &keys)) else {
            let time = relation.time_names().first().copied().unwrap_or("time");
            let error = RuleError::at(Span::empty(), "a later row could always change this window function's answer");
            return Err(error.suggest(format!(
                "ORDER BY {time} ascending, or rank within a window by adding window_end to PARTITION BY"
            )));
        };
        self.order_by_time(relation, &time);

        let mut bound = Vec::new();
        for (function, spec) in calls.iter().filter_map(spec_of) {
            let (call, data_type) = self.over_call(relation, function, spec, ordering_time.as_ref())?;
            let (column, form) = (self.new_column(data_type), format!("`{}`", function_name(function).to_uppercase()));
            self.inherit_kind(&column, &form, call.sources()).map_err(|error| error.within(function.name.span()))?;
            bound.push((column, call));
        }
        let reach = |(_, call): &(Column, OverCall)| match call.function {
            OverFunction::Aggregate(_, Frame { counts_rows: false, far, .. }) => far,
            _ => None,
        };
        let by_frames = bound.iter().map(reach).try_fold(0, |longest: i64, reach| Some(longest.max(reach?)));
        let spans = keys
            .iter()
            .filter_map(|key| relation.clocks.get(key)?.offsets)
            .map(|(least, greatest)| greatest.saturating_sub(least));
        let retention = if ordering_time.is_some() { spans.chain(by_frames).min() } else { Some(0) };
        let columns = bound.iter().map(|(column, _)| column.clone()).collect();
        relation.sort(order.clone());
        if calls.iter().any(is_lead) {
            lead(relation, keys, bound, retention);
            return Ok(columns);
        }
        relation.node.then(Step::Over(Over {
            keys,
            order,
            calls: bound,
            retention,
            cites_frames: ordering_time.is_some(),
        }));
        Ok(columns)
    }

    /// `resolved` is the key's expression.
    pub(super) fn sort_key(&mut self, relation: &mut Relation, key: &OrderByExpr, resolved: &Expr) -> Result<SortKey> {
        let is_descending = key.options.sort == Some(OrderBySort::Desc);
        let nulls_first = key.options.nulls_first.unwrap_or(is_descending);
        Ok(SortKey { column: self.column(relation, resolved)?, is_descending, nulls_first })
    }

    /// `time` is the event time that the rows are ordered by, if they are.
    fn over_call(
        &mut self,
        relation: &mut Relation,
        function: &Function,
        spec: &WindowSpec,
        time: Option<&Column>,
    ) -> Result<(OverCall, DataType)> {
        let (name, span) = (function_name(function), function.name.span());
        let ranking = |function| Ok((OverCall { function, arguments: Vec::new() }, DataType::Int64));
        match (name.as_str(), &arguments(function)[..]) {
            ("row_number", []) => ranking(OverFunction::RowNumber),
            ("rank", []) => ranking(OverFunction::Rank),
            ("dense_rank", []) => ranking(OverFunction::DenseRank),
            // `LEAD` has the same arguments, and `lead` turns them to face the other way.
            ("lag" | "lead", [value, options @ ..]) if options.len() <= 2 => {
                let mut arguments = vec![self.column(relation, value)?];
                let data_type = arguments[0].data_type.clone();
                let rows = options.first().map_or(Ok(1), |rows| self.count(rows))?;
                if let Some(default) = options.get(1) {
                    arguments.push(self.materialise(
                        relation,
                        self.scalar_as(default, |_| Ok(data_type.clone()))?,
                        span,
                    )?);
                }
                Ok((
                    OverCall {
                        function: OverFunction::Lag { rows, ignores_nulls: ignores_nulls(function) },
                        arguments,
                    },
                    data_type,
                ))
            }
            ("expected" | "surprise" | "forecast", [count, options @ ..]) => {
                let function =
                    OverFunction::Outlook(self.outlook(&name, options, time).map_err(|error| error.within(span))?);
                let as_number =
                    |given: &DataType| given.is_numeric().then_some(DataType::Float64).ok_or(TypeMismatch::NotACount);
                let arguments = vec![self.materialise(relation, self.scalar_as(count, as_number)?, span)?];
                Ok((OverCall { function, arguments }, DataType::Float64))
            }
            (name, _) if AGGREGATES.contains(&name) => {
                let call = self.aggregate(relation, function)?;
                let frame = self.frame(spec, time.is_some()).map_err(|error| error.within(span))?;
                Ok((
                    OverCall {
                        function: OverFunction::Aggregate(call.aggregate, frame),
                        arguments: vec![call.argument],
                    },
                    call.returns,
                ))
            }
            (name, _) if WINDOW_FUNCTIONS.contains(&name) => {
                Err(RuleError::at(span, format!("these are not the arguments of `{}`", name.to_uppercase())))
            }
            (name, _) => Err(RuleError::at(span, format!("no window function `{name}`"))
                .suggest_among(name, [WINDOW_FUNCTIONS, AGGREGATES].concat())),
        }
    }

    fn outlook(&mut self, name: &str, options: &[&Expr], time: Option<&Column>) -> Result<Outlook> {
        let Some(grid) = time
            .and_then(|time| self.grid_of(time))
            .filter(|_| self.windows.iter().any(|window| Some(&window.end) == time))
        else {
            let error = RuleError::at(
                Span::empty(),
                format!("`{}` needs the counts of tumbling or hopping windows", name.to_uppercase()),
            );
            return Err(error.suggest("write OVER (PARTITION BY area ORDER BY window_end)"));
        };
        let (question, zone) = match (name, options) {
            ("expected", zone @ ([] | [_])) => (Question::Expected, zone),
            ("surprise", zone @ ([] | [_])) => (Question::Surprise, zone),
            ("forecast", [lead, zone @ ..]) if zone.len() <= 1 => {
                (Question::Forecast { lead: self.length(lead, 1)? }, zone)
            }
            _ => {
                let error =
                    RuleError::at(Span::empty(), format!("these are not the arguments of `{}`", name.to_uppercase()));
                return Err(error.suggest(
                    "write EXPECTED(count), SURPRISE(count) or FORECAST(count, lead), and optionally a 'time zone'",
                ));
            }
        };
        let zone = zone.first().map_or(Ok(grid.zone.unwrap_or(Tz::UTC)), |zone| self.zone(zone))?;
        Ok(Outlook { question, size: grid.size, slide: grid.slide, zone })
    }

    fn frame(&mut self, spec: &WindowSpec, is_by_time: bool) -> Result<Frame> {
        let Some(WindowFrame { units, start_bound, end_bound }) = &spec.window_frame else {
            return Ok(Frame { counts_rows: false, far: None, near: 0 });
        };
        let counts_rows = *units == WindowFrameUnits::Rows;
        let mut distance = |bound: &WindowFrameBound| match bound {
            _ if *units == WindowFrameUnits::Groups => Err(RuleError::at(Span::empty(), "a frame is ROWS or RANGE")),
            WindowFrameBound::CurrentRow => Ok(Some(0)),
            WindowFrameBound::Preceding(None) => Ok(None),
            WindowFrameBound::Preceding(Some(rows)) if counts_rows => Ok(Some(self.count(rows)? as i64)),
            WindowFrameBound::Preceding(Some(length)) if is_by_time && spec.order_by.len() == 1 => {
                self.length(length, 0).map(Some)
            }
            WindowFrameBound::Preceding(Some(length)) => {
                Err(RuleError::at(length.span(), "RANGE with a length needs ORDER BY the event time alone"))
            }
            WindowFrameBound::Following(_) => {
                Err(RuleError::at(Span::empty(), "a frame cannot reach rows that have not come")
                    .suggest("end it at CURRENT ROW, or look ahead with a join that is bounded in time"))
            }
        };
        match (distance(start_bound)?, end_bound.as_ref().map_or(Ok(Some(0)), distance)?) {
            (far, Some(near)) if far.is_none_or(|far| far >= near) => Ok(Frame { counts_rows, far, near }),
            _ => Err(RuleError::at(Span::empty(), "this frame ends before it starts")),
        }
    }
}

/// Adds the step for calls of `LEAD` that have been bound as `LAG` is.
fn lead(relation: &mut Relation, keys: Vec<Column>, lags: Vec<(Column, OverCall)>, ends_within: Option<i64>) {
    let calls = lags.into_iter().filter_map(|(column, OverCall { function, arguments })| match function {
        OverFunction::Lag { rows, ignores_nulls } => Some((column, LeadCall { rows, ignores_nulls, arguments })),
        _ => None,
    });
    // A row takes the time of whatever ends its wait, which may be long after its own.
    relation.hold();
    for clock in relation.clocks.values_mut() {
        let offsets = clock.offsets.zip(ends_within);
        *clock = Clock {
            offsets: offsets.map(|((least, greatest), span)| (least.saturating_sub(span.saturating_mul(2)), greatest)),
            after_earliest: clock.offsets.map(|(least, _)| least),
        };
    }
    relation.node.then(Step::Lead(Lead { keys, calls: calls.collect(), ends_within }));
}
