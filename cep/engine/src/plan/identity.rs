//! What makes two results one: the same window and group, or the same causing rows, whatever their values.

use serde::{Deserialize, Serialize};

use super::{Column, Group, Join, JoinKind, Matching, Node, Plan, Standing, Step};

/// The parts of a result that stay when a late row, or an edit of its rule, changes its values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The columns of the result that are keys of its group.
    pub columns: Vec<String>,
    /// Which of the rows that it cites count.
    pub rows: CitedRows,
    /// Whether its time counts, as a window's end does.
    pub has_time: bool,
    /// It sums up rows, so a late one can take the place of the first that it cites.
    pub is_aggregate: bool,
}

/// Some of a result's evidence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CitedRows {
    /// The keys of its group say it all.
    None,
    /// The row that it is about.
    #[default]
    First,
    /// It is a pair, and one row can be in several.
    All,
}

impl Plan {
    /// What tells one of its results from another.
    pub fn identity(&self) -> Identity {
        self.identity_of(&self.root)
    }

    fn identity_of(&self, node: &Node) -> Identity {
        let of_input = |index: usize| self.identity_of(&node.inputs[index]);
        match &node.step {
            Step::Scan { .. } | Step::Table { .. } => Identity::default(),
            Step::Changes => {
                let key = key_of(node).into_iter().map(|column| self.name_of(column)).collect::<Option<Vec<_>>>();
                let all = || self.schema.fields().iter().map(|field| field.name().clone()).collect();
                Identity {
                    columns: key.unwrap_or_else(all),
                    rows: CitedRows::None,
                    has_time: false,
                    is_aggregate: false,
                }
            }
            Step::Group(group) => self.identity_of_group(group, node),
            Step::Ticks { .. } => Identity { has_time: true, ..Identity::default() },
            Step::Windows(_) => Identity { has_time: true, ..of_input(0) },
            Step::Join(join) if matches!(join.matching.kind, JoinKind::Inner | JoinKind::Left) => {
                Identity { rows: CitedRows::All, ..either([of_input(0), of_input(1)]) }
            }
            Step::Union(_) => either((0..node.inputs.len()).map(of_input)),
            _ => of_input(0),
        }
    }

    fn identity_of_group(&self, group: &Group, node: &Node) -> Identity {
        let sessions = node.walk_streams().into_iter().find_map(|below| match &below.step {
            Step::Sessions(sessions) if group.keys.contains(&sessions.end) => Some(sessions),
            _ => None,
        });
        let bounds = group.closes.iter().flat_map(|closing| [&closing.key].into_iter().chain(&closing.start));
        let bounds = Vec::from_iter(bounds.chain(sessions.map(|sessions| &sessions.start)));
        let names = Vec::from_iter(group.keys.iter().filter(|key| !bounds.contains(key)).map(|key| self.name_of(key)));
        // A session's end moves when a row joins it, so its first row stands in for its window.
        let are_keys_enough = sessions.is_none() && names.iter().all(Option::is_some);
        Identity {
            columns: names.into_iter().flatten().collect(),
            rows: if are_keys_enough { CitedRows::None } else { CitedRows::First },
            has_time: sessions.is_none(),
            is_aggregate: true,
        }
    }

    fn name_of(&self, column: &Column) -> Option<String> {
        let index = self.outputs.iter().position(|output| self.root.columns[*output] == *column)?;
        Some(self.schema.field(index).name().clone())
    }
}

/// The columns that stay the same while the other values of one of a condition's rows change.
fn key_of(node: &Node) -> Vec<&Column> {
    match &node.step {
        Step::Standing(Standing { keys: Some(keys), .. }) | Step::Group(Group { keys, .. }) => keys.iter().collect(),
        Step::Join(Join { matching: Matching { kind: JoinKind::Inner | JoinKind::Left, keys, .. }, .. }) => {
            let is_implied = |column: &&Column| keys.iter().any(|(_, right)| right == *column);
            let right = key_of(&node.inputs[1]).into_iter().filter(|column| !is_implied(column));
            key_of(&node.inputs[0]).into_iter().chain(right).collect()
        }
        Step::Standing(_) | Step::Table { .. } | Step::Union(_) => node.columns.iter().collect(),
        _ => key_of(&node.inputs[0]),
    }
}

/// An identity that serves the results of any of these.
fn either(identities: impl IntoIterator<Item = Identity>) -> Identity {
    identities.into_iter().fold(Identity::default(), |all, own| Identity {
        columns: Vec::new(),
        rows: all.rows.max(own.rows),
        has_time: all.has_time || own.has_time,
        is_aggregate: all.is_aggregate || own.is_aggregate,
    })
}
