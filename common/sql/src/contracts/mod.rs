//! What a change of contract does: in words for whoever approves it, and to rows.

mod coarsening;
mod differences;

use citypro_model::Contract;
use citypro_model::contract::Field;
use citypro_model::name::mentioned_in;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

pub use self::coarsening::coarsen;
pub use self::differences::differences;
use crate::limits;

/// The conditions that a filter joins with `AND`, each spelt in one way. Nothing if it cannot be read.
fn conditions(filter: Option<&str>) -> Option<Vec<String>> {
    let Some(filter) = filter else { return Some(Vec::new()) };
    limits::check_text(filter).ok()?;
    let mut parser = Parser::new(&GenericDialect {}).try_with_sql(filter).ok()?;
    let (mut rest, mut conditions) = (vec![parser.parse_expr().ok()?], Vec::new());
    while let Some(part) = rest.pop() {
        match part {
            Expr::Nested(inner) => rest.push(*inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => rest.extend([*right, *left]),
            other => conditions.push(other.to_string()),
        }
    }
    (parser.peek_token().token == Token::EOF).then_some(conditions)
}

/// The conditions that `new` adds, if it keeps all those of `old`.
pub fn added_conditions(old: &Contract, new: &Contract) -> Option<Vec<String>> {
    if old.filter == new.filter {
        return Some(Vec::new());
    }
    let (old, mut new) = (conditions(old.filter.as_deref())?, conditions(new.filter.as_deref())?);
    let keeps_all = old.iter().all(|condition| new.contains(condition));
    new.retain(|condition| !old.contains(condition));
    keeps_all.then_some(new)
}

/// Whether `new` differs from `old` only by a stricter filter, a shorter retention, or fields that hide more.
///
/// A filter sees plain values, and which rows leave would tell of them, so it may name no private field.
pub fn only_narrows(old: &Contract, new: &Contract) -> bool {
    let as_before = |(old_field, field): (&Field, &Field)| {
        let (mut field, may_hide) = (field.clone(), !old.identifies_rows(&field.name));
        if may_hide && old_field.pseudonym.is_none() {
            (field.pseudonym, field.phone_country) = (None, None);
        }
        if may_hide && field.coarseness() >= old_field.coarseness() {
            field.coarsen.clone_from(&old_field.coarsen);
        }
        field
    };
    let fields = old.fields.iter().zip(&new.fields).map(as_before).collect();
    let rest = Contract { fields, filter: old.filter.clone(), retention: old.retention, ..new.clone() };
    let names_private_field = |condition: &String| {
        let (words, text) = (mentioned_in(condition), condition.to_lowercase());
        new.fields
            .iter()
            .filter(|field| field.is_private())
            .map(|field| field.name.to_lowercase())
            .any(|name| words.contains(&name) || (!mentioned_in(&name).contains(&name) && text.contains(&name)))
    };
    old.fields.len() == new.fields.len()
        && rest == *old
        && old.retention.is_none_or(|old| new.retention.is_some_and(|new| new <= old))
        && added_conditions(old, new).is_some_and(|added| !added.iter().any(names_private_field))
}

/// `file`, narrowed in each way in which `adopted` narrows `base`, which is what the file said before.
pub fn narrow_alike(file: &Contract, base: &Contract, adopted: &Contract) -> Contract {
    if file == base {
        return adopted.clone();
    }
    let mut narrowed = file.clone();
    let own = conditions(file.filter.as_deref()).unwrap_or_default();
    let added = added_conditions(base, adopted).unwrap_or_default().into_iter().filter(|added| !own.contains(added));
    for condition in added {
        narrowed.filter = Some(narrowed.filter.map_or(condition.clone(), |own| format!("({own}\n) AND ({condition})")));
    }
    if adopted.retention != base.retention {
        narrowed.retention = file.retention.into_iter().chain(adopted.retention).min();
    }
    for hidden in adopted.concealed_since(base) {
        let Some(field) =
            narrowed.fields.iter_mut().find(|field| field.name == hidden.name && hidden.hides_more_than(field))
        else {
            continue;
        };
        (field.pseudonym, field.phone_country) = (hidden.pseudonym.clone(), hidden.phone_country);
        field.coarsen.clone_from(&hidden.coarsen);
    }
    narrowed
}
