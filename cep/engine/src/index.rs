//! An index of the conditions that rules put on one feed, so that a row reaches only the rules that may want it.
//!
//! It says which conditions the look-up has settled. A rule evaluates the rest on the rows that it is given.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::Plan;
use crate::data::{Cells, ConditionSet, KeySet, Keys, Pool, Selection, Value, conform};
use crate::plan::{Column, Scalar, Step};

/// Fewer rules than this on the same fields are quicker to evaluate by the column than to look up by the row.
const FEWEST_RULES_TO_INDEX: usize = 4;
/// The most combinations of values under which one rule is listed.
const MOST_KEYS_PER_RULE: usize = 1_024;
/// Rules' rows are pooled unless they would make the pool this many times longer than the batch.
const MOST_COPIES_IN_A_POOL: usize = 4;

/// A feed's field, with the type that rules read it as.
type Field = (String, DataType);

#[derive(Default)]
pub struct ConditionIndex {
    /// Rules that are given every row.
    unindexed: Vec<usize>,
    /// Rules that name values for these fields, by those values. A row costs one probe for each set of fields.
    by_value: Vec<ValueIndex>,
    /// Rules that bound this field. The batch is sorted by it once, and each rule finds its rows by bisection.
    by_range: Vec<(Field, Vec<(usize, Range)>)>,
    /// For each rule, its rows of the current batch. Kept between batches for its allocations.
    selections: Vec<Vec<u32>>,
    /// For each rule, what a row that is found by value is sure to meet.
    met: Vec<ConditionSet>,
}

struct ValueIndex {
    fields: Vec<Field>,
    keys: KeySet,
    /// For each key.
    rules: Vec<Vec<usize>>,
}

/// Both ends are included, which only lets through a few rows too many.
#[derive(Default)]
struct Range {
    least: Option<Value>,
    greatest: Option<Value>,
}

impl ConditionIndex {
    pub fn new(feed: &str, plans: &[(usize, &Plan)]) -> Self {
        let mut index = Self::default();
        let mut by_value = BTreeMap::<Vec<Field>, Vec<(usize, Vec<Vec<u8>>)>>::new();
        let mut by_range = BTreeMap::<Field, Vec<(usize, Range)>>::new();
        for (rule, plan) in plans {
            let (values, mut ranges) = demands(feed, plan).unwrap_or_default();
            let (fields, keys, met) = combine(values);
            if !fields.is_empty() {
                by_value.entry(fields).or_default().push((*rule, keys));
            } else if let Some((field, range)) = ranges.pop_first() {
                by_range.entry(field).or_default().push((*rule, range));
            } else {
                index.unindexed.push(*rule);
            }
            index.selections.resize(rule + 1, Vec::new());
            index.met.resize(rule + 1, met);
        }
        for (fields, rules) in by_value {
            if index.is_worthwhile(&rules) {
                let mut listed = ValueIndex { fields, keys: KeySet::default(), rules: Vec::new() };
                for (rule, key) in rules.iter().flat_map(|(rule, keys)| keys.iter().map(move |key| (*rule, key))) {
                    let number = listed.keys.find(key).unwrap_or_else(|| listed.keys.insert(key));
                    listed.rules.resize(listed.keys.iter().len(), Vec::new());
                    listed.rules[number].push(rule);
                }
                index.by_value.push(listed);
            }
        }
        for (field, rules) in by_range {
            if index.is_worthwhile(&rules) {
                index.by_range.push((field, rules));
            }
        }
        index
    }

    /// The conditions that a rule's rows are sure to meet, if they are found by value.
    pub fn met(&self, rule: usize) -> ConditionSet {
        self.met[rule]
    }

    /// Rules that are too few to index are given every row.
    fn is_worthwhile<T>(&mut self, rules: &[(usize, T)]) -> bool {
        if rules.len() < FEWEST_RULES_TO_INDEX {
            self.unindexed.extend(rules.iter().map(|(rule, _)| rule));
        }
        rules.len() >= FEWEST_RULES_TO_INDEX
    }

    /// Calls `visit` with each rule that may want some rows, and those rows (`None` for all).
    pub fn select(&mut self, batch: &RecordBatch, mut visit: impl FnMut(usize, Option<Selection>)) {
        let cells =
            |(name, data_type): &Field| Some(Cells::new(&conform(batch.column_by_name(name)?, data_type).ok()?));
        self.unindexed.iter().for_each(|rule| visit(*rule, None));

        let mut touched = Vec::new();
        for ValueIndex { fields, keys, rules } in &self.by_value {
            // A missing column is all nulls, which equal nothing.
            let Some(columns) = fields.iter().map(cells).collect::<Option<Vec<_>>>() else { continue };
            let keys_of_rows = Keys::of_cells(&columns, batch.num_rows());
            for row in 0..batch.num_rows() {
                let Some(key) = keys.find(keys_of_rows.of(row)) else { continue };
                for rule in &rules[key] {
                    if self.selections[*rule].is_empty() {
                        touched.push(*rule);
                    }
                    self.selections[*rule].push(row as u32);
                }
            }
        }
        let selections = || touched.iter().map(|rule| &self.selections[*rule]);
        let is_pooled = selections().map(Vec::len).sum::<usize>() < MOST_COPIES_IN_A_POOL * batch.num_rows();
        let pool =
            (is_pooled && touched.len() > 1).then(|| Pool::new(batch, selections().flatten().copied().collect()));
        let mut start = 0;
        for rule in touched {
            let (rows, pooled) = (&self.selections[rule], pool.as_ref().map(|pool| (pool, start)));
            visit(rule, Some(Selection { rows, met: self.met[rule], pooled }));
            start += rows.len();
            self.selections[rule].clear();
        }

        for (field, rules) in &self.by_range {
            let Some(column) = cells(field) else { continue };
            let present = (0..batch.num_rows()).filter(|row| !column.is_null(*row));
            let mut sorted: Vec<(Value, u32)> = present.map(|row| (column.value(row), row as u32)).collect();
            sorted.sort_unstable();
            for (rule, Range { least, greatest }) in rules {
                let from = sorted.partition_point(|(value, _)| least.as_ref().is_some_and(|least| value < least));
                let to =
                    sorted.partition_point(|(value, _)| greatest.as_ref().is_none_or(|greatest| value <= greatest));
                if from < to {
                    let mut rows: Vec<u32> = sorted[from..to].iter().map(|(_, row)| *row).collect();
                    rows.sort_unstable();
                    visit(*rule, Some(Selection { rows: &rows, met: 0, pooled: None }));
                }
            }
        }
    }
}

/// A field's values, and the condition that asks for exactly those, if one does.
type Listed = (Vec<Value>, ConditionSet);
type Demands = (BTreeMap<Field, Listed>, BTreeMap<Field, Range>);

/// The values and ranges that a plan asks of every row of `feed` that it uses, if it reads the feed in one place.
fn demands(feed: &str, plan: &Plan) -> Option<Demands> {
    let nodes = plan.root.walk();
    let is_scan = |step: &Step| matches!(step, Step::Scan { feed: scanned, .. } if scanned == feed);
    if nodes.iter().filter(|node| is_scan(&node.step)).count() != 1 {
        return None;
    }
    let parent = nodes.iter().find(|node| node.inputs.first().is_some_and(|input| is_scan(&input.step)))?;
    let (Step::Filter(conditions), Step::Scan { fields, .. }) = (&parent.step, &parent.inputs[0].step) else {
        return None;
    };
    let field = |column: &Column| {
        fields.iter().find(|(own, _)| own == column).map(|(_, name)| (name.clone(), column.data_type.clone()))
    };

    let (mut values, mut ranges) = Demands::default();
    for (condition, number) in conditions.iter().zip(0..) {
        let [column] = &condition.columns[..] else { continue };
        if let Some(listed) = listed_values(condition) {
            // Keys take two nulls, or the two zeros of a float, to be equal.
            let is_exact = listed.iter().all(|value| matches!(value, Value::Bool(_) | Value::Int(_) | Value::Text(_)));
            values.insert(field(column)?, (listed, ConditionSet::from(is_exact).unbounded_shl(number)));
        } else if let Some((op, value)) = comparison(condition, &condition.expr) {
            match op {
                Operator::Gt | Operator::GtEq => ranges.entry(field(column)?).or_default().least = Some(value),
                Operator::Lt | Operator::LtEq => ranges.entry(field(column)?).or_default().greatest = Some(value),
                _ => {}
            }
        }
    }
    Some((values, ranges))
}

/// `column = constant`, `column IN (constants)`, or several of them joined by `OR`.
fn listed_values(condition: &Scalar) -> Option<Vec<Value>> {
    let mut values = Vec::new();
    for choice in split_binary(&condition.expr, Operator::Or) {
        match choice {
            Expr::InList(list) if !list.negated => {
                let column = condition.column(&list.expr)?;
                values.extend(list.list.iter().map(|item| constant(item, column)).collect::<Option<Vec<_>>>()?);
            }
            _ => values.push(comparison(condition, choice).filter(|(op, _)| *op == Operator::Eq)?.1),
        }
    }
    values.sort();
    values.dedup();
    Some(values)
}

/// The simplifier has put the column on the left.
fn comparison(condition: &Scalar, expr: &Expr) -> Option<(Operator, Value)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    Some((*op, constant(right, condition.column(left)?)?))
}

fn constant(expr: &Expr, compared_with: &Column) -> Option<Value> {
    let literal = expr.as_literal().filter(|literal| literal.data_type() == compared_with.data_type)?;
    Some(Cells::new(&literal.to_array().ok()?).value(0))
}

/// Every combination of the fields' values, leaving out fields that would make too many.
fn combine(values: BTreeMap<Field, Listed>) -> (Vec<Field>, Vec<Vec<u8>>, ConditionSet) {
    let (mut fields, mut keys, mut met) = (Vec::new(), vec![Vec::new()], 0);
    for (field, (values, condition)) in values {
        if keys.len() * values.len() <= MOST_KEYS_PER_RULE {
            let extended = |key: &Vec<u8>, value: &Value| {
                let mut key = key.clone();
                value.write_key(&mut key);
                key
            };
            keys = keys.iter().flat_map(|key| values.iter().map(move |value| extended(key, value))).collect();
            fields.push(field);
            met |= condition;
        }
    }
    (fields, keys, met)
}
