//! `MATCH_RECOGNIZE`: its variables, conditions and result columns.

use arrow::datatypes::DataType;
use datafusion::logical_expr::utils::conjunction;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Spanned};

use super::binder::Binder;
use super::diagnostics::Result;
use super::expand::conjuncts;
use super::navigation::{Navigating, VariableNames, canonical};
use super::relation::{Name, Relation};
use crate::RuleError;
use crate::limits::{MAX_PATTERN_INSTRUCTIONS, MAX_PATTERN_VARIABLES};
use crate::plan::{Clock, Column, Navigation, Pick, Program, Reading, Recognize, Scalar, SortKey, Step, Variable};
use crate::syntax::{Pattern, Recognition, RowsPerMatch, Skip};

impl Binder<'_> {
    pub(super) fn recognize(&mut self, clause: &Recognition) -> Result<Relation> {
        self.require_events(clause.span, "a pattern")?;
        let mut relation = self.factor(&clause.input)?;
        let keys = self.key_columns(&mut relation, &clause.partition_by)?;
        let order = self.order_rows(&mut relation, clause)?;
        let names = variable_names(clause)?;
        let program = Program::compile(&clause.pattern, &|name| names.index_of(name)).map_err(|_| {
            let message = format!("written out, the pattern has more than {MAX_PATTERN_INSTRUCTIONS} steps");
            RuleError::at(clause.span, message)
                .suggest("use + with COUNT(*) in DEFINE for a long repeat, and PERMUTE at most six parts")
        })?;
        let within = clause.within.as_ref().map(|within| self.length(within, 1)).transpose()?;
        let skip = match &clause.skip {
            Skip::PastLastRow => Skip::PastLastRow,
            Skip::ToNextRow => Skip::ToNextRow,
            Skip::ToFirst(name) => Skip::ToFirst(names.set_of(name)?),
            Skip::ToLast(name) => Skip::ToLast(names.set_of(name)?),
        };

        let mut navigating = Navigating::new(&names, &keys, &order[0], relation);
        let variables = (0..names.primary.len()).map(|index| self.variable(&mut navigating, clause, index));
        let variables = variables.collect::<Result<Vec<_>>>()?;
        let registers = std::mem::take(&mut navigating.found);
        let measured = clause.measures.iter().map(|(measure, _)| self.navigate(&mut navigating, measure, None));
        let measured = measured.collect::<Result<Vec<_>>>()?;
        let Navigating { mut relation, found: measures, .. } = navigating;

        relation.clocks = measures
            .iter()
            .filter_map(|(column, navigation)| {
                Some((column.clone(), measure_clock(navigation, &relation, within, clause.rows)?))
            })
            .chain(relation.clocks.clone().into_iter().filter(|_| clause.rows != RowsPerMatch::One))
            .collect();
        let recognize =
            Recognize { keys: keys.clone(), program, variables, registers, measures, rows: clause.rows, skip, within };
        relation.node.then(Step::Recognize(Box::new(recognize)));

        let (input, leading) = (
            std::mem::take(&mut relation.names),
            if clause.rows == RowsPerMatch::One { keys } else { [keys, order].concat() },
        );
        let named = |column: &Column| {
            input.iter().find(|name| name.column == *column).map(|name| Name::new(&name.name, column.clone()))
        };
        let mut output: Vec<Name> = leading.iter().filter_map(named).collect();
        for (measure, (_, name)) in measured.iter().zip(&clause.measures) {
            output.retain(|earlier| earlier.name != name.value);
            output.push(Name::new(&name.value, self.column(&mut relation, measure)?));
        }
        if clause.rows != RowsPerMatch::One {
            let rest = input.iter().filter(|name| output.iter().all(|earlier| earlier.name != name.name));
            output.extend(rest.map(|name| Name::new(&name.name, name.column.clone())).collect::<Vec<_>>());
        }
        relation.names = output;
        Ok(relation)
    }

    /// Sorts the rows, and gives the columns that they are sorted by.
    fn order_rows(&mut self, relation: &mut Relation, clause: &Recognition) -> Result<Vec<Column>> {
        let mut order: Vec<SortKey> = Vec::new();
        for key in &clause.order_by {
            let resolved = self.resolved(&key.expr, &[&relation.names])?;
            order.push(self.sort_key(relation, key, &resolved)?);
        }
        match (order.first(), clause.order_by.first()) {
            (Some(key), Some(written)) if !relation.clocks.contains_key(&key.column) => {
                Err(relation.not_a_time(written.expr.span(), &written.expr))
            }
            (Some(key), _) if !key.is_descending => {
                self.order_by_time(relation, &key.column);
                relation.sort(order[1..].to_vec());
                Ok(order.into_iter().map(|key| key.column).collect())
            }
            _ => {
                let time = relation.time_names().first().copied().unwrap_or("time");
                Err(RuleError::at(clause.span, "a pattern reads rows in order of event time")
                    .suggest(format!("write ORDER BY {time}")))
            }
        }
    }

    /// Splits a variable's condition into what one row settles, which is evaluated by the column, and the rest.
    fn variable(&mut self, navigating: &mut Navigating, clause: &Recognition, index: usize) -> Result<Variable> {
        let name = navigating.names.primary[index].clone();
        let definition = clause.definitions.iter().find(|(defined, _)| canonical(defined) == name);
        let condition: Option<Expr> =
            definition.map(|(_, condition)| self.navigate(navigating, condition, Some(index))).transpose()?;
        let (mut own, mut comparisons): (Vec<Scalar>, Vec<Scalar>) = Default::default();
        for conjunct in condition.into_iter().flat_map(conjuncts) {
            let conjunct = self.without_subqueries(&mut navigating.relation, &conjunct)?;
            let conjunct = self.condition(&conjunct)?;
            if conjunct.reads_only(&navigating.relation.node.columns) { &mut own } else { &mut comparisons }
                .push(conjunct);
        }
        let columns: std::collections::BTreeSet<_> = own.iter().flat_map(|conjunct| conjunct.columns.clone()).collect();
        let flag = conjunction(own.into_iter().map(|conjunct| conjunct.expr)).map(|expr| {
            let scalar = Scalar { expr, data_type: DataType::Boolean, columns: columns.into_iter().collect() };
            self.materialise(&mut navigating.relation, scalar, clause.span)
        });
        Ok(Variable { name, flag: flag.transpose()?, comparisons })
    }
}

fn variable_names(clause: &Recognition) -> Result<VariableNames> {
    fn gather(pattern: &Pattern, names: &mut Vec<String>) {
        match pattern {
            Pattern::Variable(name) => names.extend(Some(canonical(name)).filter(|name| !names.contains(name))),
            Pattern::Sequence(parts) | Pattern::Either(parts) | Pattern::Permute(parts) => {
                parts.iter().for_each(|part| gather(part, names))
            }
            Pattern::Excluded(body) | Pattern::Repeat { body, .. } => gather(body, names),
        }
    }
    let mut names = VariableNames::default();
    gather(&clause.pattern, &mut names.primary);
    if names.primary.len() > MAX_PATTERN_VARIABLES {
        return Err(RuleError::at(clause.span, format!("a pattern has at most {MAX_PATTERN_VARIABLES} variables")));
    }
    let twice = |name: &Ident| Err(RuleError::at(name.span, format!("`{}` is defined twice", name.value)));
    let mut defined = 0;
    for (name, _) in &clause.definitions {
        let variable = names.set_of(name)?;
        if defined & variable != 0 {
            return twice(name);
        }
        defined |= variable;
    }
    for (name, members) in &clause.subsets {
        if names.set_of(name).is_ok() {
            return twice(name);
        }
        let members = members.iter().try_fold(0, |set, member| Ok::<_, RuleError>(set | names.set_of(member)?))?;
        names.subsets.push((canonical(name), members));
    }
    Ok(names)
}

/// A measure that is the time of one of the match's rows is a time itself.
fn measure_clock(navigation: &Navigation, input: &Relation, within: Option<i64>, rows: RowsPerMatch) -> Option<Clock> {
    let Reading::Column { column, ahead: 0 } = &navigation.reading else { return None };
    let (least, greatest) = input.clocks.get(column)?.offsets?;
    if matches!(&navigation.pick, Pick::Aggregate(aggregate) if !aggregate.picks_a_value()) {
        return None;
    }
    let can_be_later = navigation.is_final && rows != RowsPerMatch::One;
    let offsets = within
        .map(|within| (least.saturating_sub(within), greatest.saturating_add(if can_be_later { within } else { 0 })));
    Some(Clock { offsets, after_earliest: Some(least) })
}
