//! The key that all of a rule's stateful steps share, if there is one. Rows of different keys then never meet.

use std::collections::BTreeMap;

use super::{Column, Node, Plan, Step};

/// By feed, the field that holds the key.
type Fields = BTreeMap<String, String>;

impl Plan {
    /// For each feed, a field such that running the rule apart for each of its values gives the same results.
    pub fn partition_fields(&self) -> Option<BTreeMap<String, String>> {
        partition_fields(&self.root).filter(|fields| fields.len() == self.feeds.len())
    }
}

fn partition_fields(node: &Node) -> Option<Fields> {
    match keys(node) {
        Some(keys) => keys.into_iter().find_map(|key| trace(node, key)),
        None if node.streams().is_empty() => None,
        None => merged(node.streams().iter().map(partition_fields)),
    }
}

/// The columns that a step keeps its state by, if it has state that rows share.
fn keys(node: &Node) -> Option<Vec<&Column>> {
    match &node.step {
        Step::Group(group) => Some(group.keys.iter().collect()),
        Step::Over(over) => Some(over.keys.iter().collect()),
        Step::Lead(lead) => Some(lead.keys.iter().collect()),
        Step::Sessions(sessions) => Some(sessions.keys.iter().collect()),
        Step::Recognize(recognize) => Some(recognize.keys.iter().collect()),
        Step::Join(super::Join { matching: super::Matching { keys, .. }, .. }) | Step::AsOf { keys, .. } => {
            Some(keys.iter().map(|(left, _)| left).collect())
        }
        Step::Ticks { .. } | Step::Changes => Some(Vec::new()),
        _ => None,
    }
}

/// The fields that `column` is a copy of, if every stateful step from here down is keyed by it.
fn trace(node: &Node, column: &Column) -> Option<Fields> {
    match &node.step {
        Step::Scan { feed, fields, .. } => {
            let (_, field) = fields.iter().find(|(own, _)| own == column)?;
            Some(Fields::from([(feed.clone(), field.clone())]))
        }
        Step::Union(columns) => {
            let (_, sources) = columns.iter().find(|(own, _)| own == column)?;
            merged(node.inputs.iter().zip(sources).map(|(input, source)| trace(input, source)))
        }
        Step::Join(super::Join { matching: super::Matching { keys, .. }, .. }) | Step::AsOf { keys, .. } => {
            // An unmatched row's right key is null, and nulls of every partition would meet further up.
            let keeps_right = matches!(&node.step, Step::Join(join) if join.matching.kind == super::JoinKind::Inner);
            let (left, right) = keys.iter().find(|(left, right)| left == column || (keeps_right && right == column))?;
            merged([trace(&node.inputs[0], left), trace(&node.inputs[1], right)])
        }
        _ if keys(node).is_some_and(|keys| !keys.contains(&column)) => None,
        _ => trace(node.streams().first()?, column),
    }
}

/// A feed that is read twice must be keyed by one field both times.
fn merged(parts: impl IntoIterator<Item = Option<Fields>>) -> Option<Fields> {
    let mut all = Fields::new();
    for part in parts {
        for (feed, field) in part? {
            if *all.entry(feed).or_insert_with(|| field.clone()) != field {
                return None;
            }
        }
    }
    Some(all)
}
