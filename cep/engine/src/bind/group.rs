//! `GROUP BY` and `DISTINCT`.

use datafusion::sql::sqlparser::ast::{Expr, Function, Spanned};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::Result;
use super::expand::{reference, referenced, rewrite};
use super::function_names::is_aggregate;
use super::now::is_now;
use super::relation::Relation;
use crate::RuleError;
use crate::functions::Aggregate;
use crate::plan::{Clock, Closing, Column, Group, Step};

impl Binder<'_> {
    /// Groups `relation`, and rewrites the `later` expressions to read the groups.
    pub(super) fn group_by(&mut self, relation: &mut Relation, keys: &[Expr], later: &mut [&mut Expr]) -> Result<()> {
        let mut key_columns = keys.iter().map(|key| self.column(relation, key)).collect::<Result<Vec<_>>>()?;
        let mut known: Vec<(Expr, Column)> = keys.iter().cloned().zip(key_columns.clone()).collect();
        // One end of a fixed window settles the other, so either may be selected.
        for window in self.windows.iter().filter(|window| window.grid.is_some()) {
            let ends = [window.start.clone(), window.end.clone()];
            if ends.iter().any(|end| key_columns.contains(end)) {
                key_columns.extend(ends.into_iter().filter(|end| relation.node.columns.contains(end)));
            }
        }
        let mut aggregates = Vec::new();
        for expr in later.iter_mut() {
            rewrite(expr, &mut |node| {
                if let Expr::Function(function) = &*node
                    && is_aggregate(function)
                    && known.iter().all(|(known, _)| known != node)
                {
                    let call = self.aggregate(relation, function)?;
                    let column = self.new_column(call.returns);
                    if call.aggregate.picks_a_value() {
                        self.kinds.insert(column.id.clone(), self.kind_of(&call.argument));
                    }
                    known.push((node.clone(), column.clone()));
                    aggregates.push((column, (call.aggregate, call.argument)));
                }
                if let Some((_, column)) = known.iter().find(|(known, _)| known == node) {
                    *node = reference(column, node.span());
                }
                Ok(())
            })?;
        }
        self.group(relation, key_columns, aggregates)?;

        let (kept, lost): (Vec<_>, Vec<_>) = std::mem::take(&mut relation.names)
            .into_iter()
            .partition(|name| relation.node.columns.contains(&name.column));
        relation.names = kept;
        later.iter_mut().try_for_each(|expr| {
            rewrite(expr, &mut |node| match lost.iter().find(|name| Some(&*name.column.id) == referenced(node)) {
                // A misspelt aggregate is the likelier mistake, and comes before its argument.
                None if is_now(node) => Ok(()),
                None if let Expr::Function(call @ Function { over: None, .. }) = node => {
                    self.function_refusal(call).map_or(Ok(()), Err)
                }
                None => Ok(()),
                Some(name) => {
                    Err(RuleError::at(node.span(), format!("`{}` can differ between the rows of a group", name.name))
                        .suggest(format!("add it to GROUP BY, or pick one value, as in FIRST_VALUE({})", name.name)))
                }
            })
        })
    }

    pub(super) fn group(
        &mut self,
        relation: &mut Relation,
        mut keys: Vec<Column>,
        aggregates: Vec<(Column, (Aggregate, Column))>,
    ) -> Result<()> {
        for (column, (aggregate, argument)) in &aggregates {
            let clock = relation.clocks.get(argument).copied().filter(|_| aggregate.picks_a_value());
            relation.clocks.extend(clock.map(|clock| (column.clone(), clock)));
        }
        let closes = match self.closing_key(relation, &keys) {
            _ if relation.is_table || self.is_condition => None,
            Some(key) => {
                let arguments: Vec<_> = aggregates.iter().map(|(_, (_, argument))| argument).collect();
                let is_sliced = relation.node.slice_windows(&key, &arguments);
                Some(Closing { is_sliced, ..self.close_by(relation, key) })
            }
            None => {
                let time = relation.time_names().first().copied().unwrap_or("time");
                let error =
                    RuleError::at(Span::empty(), "these groups never end, so their results could never be final");
                return Err(error.suggest(if relation.time_names().contains(&"window_end") {
                    "add window_start, window_end to GROUP BY".into()
                } else {
                    format!(
                        "read FROM TUMBLE(feed, {time}, INTERVAL '5' MINUTE), and GROUP BY window_start, window_end"
                    )
                }));
            }
        };
        keys.extend(closes.as_ref().map(|closing| closing.key.clone()));
        let keys = keys.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        relation.node.then(Step::Group(Group { keys, closes, aggregates }));
        relation.clocks.retain(|column, _| relation.node.columns.contains(column));
        Ok(())
    }

    /// Orders the rows for grouping, and makes `key` the time of the groups.
    fn close_by(&mut self, relation: &mut Relation, key: Column) -> Closing {
        if relation.clocks[&key].offsets.is_none() {
            self.order_by_time(relation, &key);
        }
        let (offset, greatest_offset) = relation.clocks[&key].offsets.unwrap_or_default();
        // Otherwise each group comes whole and is given straight out, so the clocks hold as they are.
        if !relation.node.is_ordered() || relation.clocks[&key] != Clock::EXACT {
            relation.node.sort_within_windows();
            self.rebase(relation, &key);
        }
        let window = self.windows.iter().find(|window| window.end == key && window.grid.is_some());
        let (grid, start) = (window.and_then(|window| window.grid), window.map(|window| window.start.clone()));
        Closing { key, offset, greatest_offset, grid, start, is_sliced: false }
    }
}
