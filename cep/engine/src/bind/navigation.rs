//! References to other rows in `DEFINE` and `MEASURES`.
//!
//! Each becomes a column that the matcher fills in, so what is left is a plain expression. `PREV` depends on the
//! partition and not on the match, so it is computed beforehand, as `LAG` is.

use arrow::datatypes::DataType;
use citypro_sql::pseudonyms::kind_of;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Spanned, Value,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::binder::Binder;
use super::diagnostics::{Result, explain};
use super::expand::{arguments, function_name, reference, referenced, resolve, rewrite, search};
use super::function_names::AGGREGATES;
use super::relation::Relation;
use crate::RuleError;
use crate::data::storable;
use crate::plan::{Column, Computed, Navigation, Over, OverCall, OverFunction, Pick, Reading, Scalar, Step, Variables};

const EVERY_VARIABLE: Variables = Variables::MAX;

/// As `CLASSIFIER()` gives it.
pub fn canonical(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_uppercase() }
}

#[derive(Default)]
pub struct VariableNames {
    pub primary: Vec<String>,
    pub subsets: Vec<(String, Variables)>,
}

impl VariableNames {
    /// Of a variable that is in the pattern.
    pub fn index_of(&self, name: &Ident) -> u8 {
        self.set_of(name).map_or(0, |set| set.trailing_zeros() as u8)
    }

    pub fn set_of(&self, name: &Ident) -> Result<Variables> {
        let primary = self.primary.iter().enumerate().map(|(index, name)| (name, 1 << index));
        let all = primary.chain(self.subsets.iter().map(|(name, set)| (name, *set)));
        all.clone().find(|(known, _)| **known == canonical(name)).map(|(_, set)| set).ok_or_else(|| {
            RuleError::at(name.span, format!("the pattern has no variable `{}`", name.value))
                .suggest_among(&name.value, all.map(|(known, _)| known.as_str()))
        })
    }
}

pub struct Navigating<'a> {
    pub names: &'a VariableNames,
    keys: &'a [Column],
    /// The event time that the rows are ordered by.
    time: &'a Column,
    /// The matcher's input, which gains a column for each value that is read from a row.
    pub relation: Relation,
    pub found: Vec<(Column, Navigation)>,
    lags: Vec<((Column, usize), Column)>,
    /// What stand for `CLASSIFIER` and `MATCH_NUMBER` within an expression over one row, once either is met there.
    of_match: Option<[Column; 2]>,
}

impl<'a> Navigating<'a> {
    pub fn new(names: &'a VariableNames, keys: &'a [Column], time: &'a Column, relation: Relation) -> Self {
        Self { names, keys, time, relation, found: Vec::new(), lags: Vec::new(), of_match: None }
    }
}

impl Binder<'_> {
    /// Resolves the condition of the variable `defining`, or else a measure.
    pub(super) fn navigate(
        &mut self,
        navigating: &mut Navigating,
        expr: &Expr,
        defining: Option<usize>,
    ) -> Result<Expr> {
        let mut expr = self.expand(expr)?;
        rewrite(&mut expr, &mut |node| {
            let span = node.span();
            let Some((navigation, data_type)) =
                self.navigation(navigating, node).map_err(|error| error.within(span))?
            else {
                return Ok(());
            };
            let column = match (&navigation, defining) {
                (Navigation { is_final: true, .. }, Some(_)) => {
                    return Err(RuleError::at(span, "DEFINE sees only the match so far").suggest("leave out FINAL"));
                }
                // The last row of the variable being defined is the row being tested.
                (
                    Navigation {
                        variables, pick: Pick::Last(0), reading: Reading::Column { column, ahead: 0 }, ..
                    },
                    Some(index),
                ) if variables >> index & 1 == 1 => column.clone(),
                _ => match navigating.found.iter().find(|(_, known)| *known == navigation) {
                    Some((column, _)) => column.clone(),
                    None => {
                        let column = self.new_column(data_type);
                        self.kinds.extend(navigation.source().map(|source| (column.id.clone(), self.kind_of(source))));
                        navigating.found.push((column.clone(), navigation));
                        column
                    }
                },
            };
            *node = reference(&column, span);
            Ok(())
        })?;
        resolve(&mut expr, &[]).map(|()| expr)
    }

    fn navigation(&mut self, navigating: &mut Navigating, node: &Expr) -> Result<Option<(Navigation, DataType)>> {
        let function = match node {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) if referenced(node).is_none() => {
                return self.pick(navigating, node, Pick::Last(0)).map(Some);
            }
            Expr::Function(function) if function.over.is_none() => function,
            _ => return Ok(None),
        };
        let written = function_name(function);
        let name = written.trim_start_matches("final ");
        let (mut navigation, data_type) = match (name, &arguments(function)[..]) {
            ("classifier", _) => self.pick(navigating, node, Pick::Last(0))?,
            ("match_number", []) => (whole_match(Reading::MatchNumber, Pick::Last(0)), DataType::Int64),
            ("match_rowtime", []) => {
                let time = reference(navigating.time, function.name.span());
                self.pick(navigating, &time, Pick::Last(0))?
            }
            ("first" | "last", [value, offset @ ..]) if offset.len() <= 1 => {
                let offset = offset.first().map_or(Ok(0), |offset| self.count(offset))?;
                self.pick(navigating, value, if name == "first" { Pick::First(offset) } else { Pick::Last(offset) })?
            }
            ("prev" | "next", [value, offset @ ..]) if offset.len() <= 1 => {
                let offset = offset.first().map_or(Ok(1), |offset| self.count(offset))?;
                self.neighbour(navigating, value, offset, name == "next")?
            }
            ("match_number" | "match_rowtime" | "first" | "last" | "prev" | "next", _) => {
                return Err(RuleError::at(
                    function.name.span(),
                    format!("these are not the arguments of `{}`", name.to_uppercase()),
                ));
            }
            _ if AGGREGATES.contains(&name) => self.match_aggregate(navigating, function, name)?,
            _ => return Ok(None),
        };
        navigation.is_final |= name != written;
        Ok(Some((navigation, data_type)))
    }

    fn pick(&mut self, navigating: &mut Navigating, value: &Expr, pick: Pick) -> Result<(Navigation, DataType)> {
        if let Some(variables) = classified(value, navigating.names)? {
            return Ok((Navigation { variables, ..whole_match(Reading::Classifier, pick) }, DataType::Utf8));
        }
        let (value, variables) = self.of_one_row(navigating, value)?;
        let plain = self.without_subqueries(&mut navigating.relation, &value)?;
        let (reading, data_type) = self.reading(navigating, self.scalar(&plain)?, value.span())?;
        Ok((Navigation { variables, ..whole_match(reading, pick) }, data_type))
    }

    /// An expression over one row is computed by the column beforehand, unless it depends on the match.
    fn reading(&mut self, navigating: &mut Navigating, scalar: Scalar, span: Span) -> Result<(Reading, DataType)> {
        let is_read = |own: &[Column; 2]| own.iter().any(|column| scalar.columns.contains(column));
        let (Some([classifier, match_number]), Some(data_type)) =
            (navigating.of_match.clone().filter(is_read), storable(&scalar.data_type))
        else {
            let column = self.materialise(&mut navigating.relation, scalar, span)?;
            return Ok((Reading::Column { column: column.clone(), ahead: 0 }, column.data_type));
        };
        let column = self.new_column(data_type.clone());
        self.kinds.insert(column.id.clone(), kind_of(&scalar.expr, self).map_err(|error| explain(span, &error))?);
        let scalar = Scalar { data_type: data_type.clone(), ..scalar };
        Ok((Reading::Computed(Box::new(Computed { column, scalar, classifier, match_number })), data_type))
    }

    /// `PREV` or `NEXT`, from the row that `FIRST` or `LAST` picks, or else from the last.
    fn neighbour(
        &mut self,
        navigating: &mut Navigating,
        value: &Expr,
        rows: usize,
        is_next: bool,
    ) -> Result<(Navigation, DataType)> {
        let picks =
            |function: &Function| ["first", "last"].contains(&function_name(function).trim_start_matches("final "));
        let picked = if matches!(value, Expr::Function(function) if picks(function)) {
            self.navigation(navigating, value)?
        } else {
            None
        };
        let (mut navigation, data_type) = picked.map_or_else(|| self.pick(navigating, value, Pick::Last(0)), Ok)?;
        match (&mut navigation.reading, &mut navigation.pick) {
            (Reading::Column { ahead, .. }, _) if is_next => *ahead = rows,
            (Reading::Column { column, .. }, _) => *column = self.lag(navigating, column.clone(), rows),
            (Reading::Classifier, Pick::Last(back)) if !is_next && navigation.variables == EVERY_VARIABLE => {
                *back += rows
            }
            _ => {
                return Err(RuleError::at(
                    value.span(),
                    "of the classifiers of neighbouring rows, only PREV(CLASSIFIER()) can be read",
                ));
            }
        }
        Ok((navigation, data_type))
    }

    fn match_aggregate(
        &mut self,
        navigating: &mut Navigating,
        function: &Function,
        name: &str,
    ) -> Result<(Navigation, DataType)> {
        let mut call =
            Function { name: ObjectName::from(vec![Ident::with_span(function.name.span(), name)]), ..function.clone() };
        // `COUNT(A.*)` and `CLASSIFIER()` name their variables in ways of their own.
        let (mut named, mut reads_classifier) = (None, false);
        let reads_one_value = call.filter.is_none() && !name.ends_with("_by");
        if let FunctionArguments::List(list) = &mut call.args
            && let Some(FunctionArg::Unnamed(first)) = list.args.first_mut()
        {
            if let FunctionArgExpr::QualifiedWildcard(owner) = first {
                named = owner
                    .0
                    .first()
                    .and_then(|part| part.as_ident())
                    .map(|owner| navigating.names.set_of(owner))
                    .transpose()?;
            } else if let FunctionArgExpr::Expr(value) = first
                && reads_one_value
                && let Some(variables) = classified(value, navigating.names)?
            {
                (named, reads_classifier, *value) =
                    (Some(variables), true, Expr::value(Value::SingleQuotedString(String::new())));
            }
        }
        let (Expr::Function(call), variables) = self.of_one_row(navigating, &Expr::Function(call))? else {
            return Err(RuleError::at(Span::empty(), "this is not an aggregate"));
        };
        let call = self.typed_aggregate(&mut navigating.relation, &call)?;
        let (reading, _) = self.reading(navigating, call.argument, function.name.span())?;
        let reading = if reads_classifier { Reading::Classifier } else { reading };
        Ok((
            Navigation {
                variables: named.unwrap_or(variables),
                ..whole_match(reading, Pick::Aggregate(call.aggregate))
            },
            call.returns,
        ))
    }

    /// Resolves an expression over a single row, and says which variables' rows it speaks of.
    fn of_one_row(&mut self, navigating: &mut Navigating, expr: &Expr) -> Result<(Expr, Variables)> {
        let (mut expr, mut found) = (expr.clone(), None);
        rewrite(&mut expr, &mut |node| {
            let span = node.span();
            let variables = match &*node {
                Expr::CompoundIdentifier(parts) if parts.len() == 2 => {
                    let is_input = navigating.relation.names.iter().any(|name| name.is_qualified_by(&parts[0]));
                    let variables = navigating
                        .names
                        .set_of(&parts[0])
                        .or_else(|error| if is_input { Ok(EVERY_VARIABLE) } else { Err(error) })?;
                    *node = Expr::Identifier(parts[1].clone());
                    variables
                }
                Expr::Function(function) if function_name(function) == "prev" => {
                    let Some((
                        Navigation { variables, reading: Reading::Column { column, .. }, pick: Pick::Last(0), .. },
                        _,
                    )) = self.navigation(navigating, node)?
                    else {
                        return Err(RuleError::at(
                            span,
                            "only a plain PREV can go inside another function of the match",
                        ));
                    };
                    *node = reference(&column, span);
                    variables
                }
                Expr::Function(function)
                    if function_name(function) == "match_number" && arguments(function).is_empty() =>
                {
                    *node = reference(&self.of_match(navigating)[1], span);
                    return Ok(());
                }
                _ if let Some(variables) = classified(node, navigating.names)? => {
                    *node = reference(&self.of_match(navigating)[0], span);
                    // As a bare column does, it speaks of whichever rows the rest of the expression names.
                    if variables == EVERY_VARIABLE {
                        return Ok(());
                    }
                    variables
                }
                _ => return Ok(()),
            };
            if *found.get_or_insert(variables) != variables {
                return Err(RuleError::at(span, "one function of the match cannot mix two variables")
                    .suggest("name their union with SUBSET"));
            }
            Ok(())
        })?;
        resolve(&mut expr, &[&navigating.relation.names])?;
        let is_of_match = |id: &str| navigating.of_match.iter().flatten().any(|column| *column.id == *id);
        let reads_match = |expr: &Expr| search(expr, |node| referenced(node).filter(|id| is_of_match(id)).map(drop));
        let looked_up = search(&expr, |node| match node {
            Expr::InSubquery { expr, .. } => reads_match(expr).map(|()| expr.span()),
            _ => None,
        });
        if let Some(span) = looked_up {
            return Err(RuleError::at(span, "a subquery cannot be asked about `CLASSIFIER` or `MATCH_NUMBER`")
                .suggest("write the values out, as in IN ('A', 'B')"));
        }
        Ok((expr, found.unwrap_or(EVERY_VARIABLE)))
    }

    fn of_match(&mut self, navigating: &mut Navigating) -> [Column; 2] {
        let make = || [DataType::Utf8, DataType::Int64].map(|data_type| self.new_column(data_type));
        navigating.of_match.get_or_insert_with(make).clone()
    }

    fn lag(&mut self, navigating: &mut Navigating, column: Column, rows: usize) -> Column {
        if let Some((_, lagged)) = navigating.lags.iter().find(|(known, _)| known.0 == column && known.1 == rows) {
            return lagged.clone();
        }
        let lagged = self.new_column(column.data_type.clone());
        self.kinds.insert(lagged.id.clone(), self.kind_of(&column));
        let call =
            OverCall { function: OverFunction::Lag { rows, ignores_nulls: false }, arguments: vec![column.clone()] };
        let (keys, calls) = (navigating.keys.to_vec(), vec![(lagged.clone(), call)]);
        navigating.relation.node.then(Step::Over(Over {
            keys,
            order: Vec::new(),
            calls,
            retention: None,
            cites_frames: false,
        }));
        navigating.lags.push(((column, rows), lagged.clone()));
        lagged
    }
}

fn whole_match(reading: Reading, pick: Pick) -> Navigation {
    Navigation { variables: EVERY_VARIABLE, reading, pick, is_final: false }
}

/// If `expr` is a call of `CLASSIFIER`, the variables that it is limited to.
fn classified(expr: &Expr, names: &VariableNames) -> Result<Option<Variables>> {
    let Expr::Function(function) = expr else { return Ok(None) };
    match &arguments(function)[..] {
        _ if function_name(function) != "classifier" => Ok(None),
        [] => Ok(Some(EVERY_VARIABLE)),
        [Expr::Identifier(name)] => names.set_of(name).map(Some),
        _ => Err(RuleError::at(function.name.span(), "`CLASSIFIER` takes nothing, or the name of a subset")),
    }
}
