//! Which fields of feeds the columns of a result can show.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Column, OverFunction, Pick, Plan, Reading, Step};
use crate::functions::{Aggregate, AggregateKind};

/// How a column comes from a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Descent {
    /// It holds one row's value as it is.
    Copied,
    /// The value may be anywhere in it.
    Computed,
}

/// A feed and a field of it.
type Source = (String, String);

/// What a plan reads, and what its results can show of that.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Every field that it reads, and so may hold in its state.
    pub read: BTreeSet<Source>,
    /// By the result's column.
    pub shown: BTreeMap<String, BTreeSet<(Source, Descent)>>,
}

impl Plan {
    /// Where the values in its results come from. A count, or a truth, shows none.
    pub fn lineage(&self) -> Lineage {
        let (mut read, mut known) = (BTreeSet::new(), BTreeMap::<Column, BTreeSet<(Source, Descent)>>::new());
        for node in self.root.walk() {
            if let Step::Scan { feed, fields, .. } = &node.step {
                for (column, field) in fields {
                    let source = (feed.clone(), field.clone());
                    known.entry(column.clone()).or_default().insert((source.clone(), Descent::Copied));
                    read.insert(source);
                }
            }
            for (column, descent, parents) in node.step.made() {
                let inherited = parents.into_iter().filter_map(|parent| known.get(parent)).flatten();
                let inherited = Vec::from_iter(inherited.map(|(source, own)| (source.clone(), descent.max(*own))));
                known.entry(column.clone()).or_default().extend(inherited);
            }
        }
        let names = self.schema.fields().iter().map(|field| field.name().clone());
        let sources =
            self.outputs.iter().map(|output| known.get(&self.root.columns[*output]).cloned().unwrap_or_default());
        Lineage { read, shown: names.zip(sources).collect() }
    }
}

fn descent_of(aggregate: &Aggregate) -> Option<Descent> {
    match aggregate.kind {
        AggregateKind::Count => None,
        AggregateKind::Min | AggregateKind::Max | AggregateKind::First { .. } | AggregateKind::Last { .. } => {
            Some(Descent::Copied)
        }
        _ => Some(Descent::Computed),
    }
}

impl Step {
    /// Each column that it makes from others, with those.
    fn made(&self) -> Vec<(&Column, Descent, Vec<&Column>)> {
        match self {
            Self::Extend(scalars) => {
                let values =
                    scalars.iter().filter(|(_, scalar)| scalar.data_type != arrow::datatypes::DataType::Boolean);
                let made = values.map(|(column, scalar)| {
                    let descent = scalar.column(&scalar.expr).map_or(Descent::Computed, |_| Descent::Copied);
                    (column, descent, scalar.columns.iter().collect())
                });
                made.collect()
            }
            Self::Union(columns) => {
                columns.iter().map(|(column, sources)| (column, Descent::Copied, sources.iter().collect())).collect()
            }
            Self::Group(group) => {
                let made = group.aggregates.iter();
                made.filter_map(|(column, (aggregate, argument))| {
                    Some((column, descent_of(aggregate)?, vec![argument]))
                })
                .collect()
            }
            Self::Over(over) => {
                let made = over.calls.iter().filter_map(|(column, call)| {
                    let descent = match &call.function {
                        OverFunction::Lag { .. } => Descent::Copied,
                        OverFunction::Aggregate(aggregate, _) => descent_of(aggregate)?,
                        _ => Descent::Computed,
                    };
                    Some((column, descent, call.arguments.iter().collect()))
                });
                made.collect()
            }
            Self::Lead(lead) => lead
                .calls
                .iter()
                .map(|(column, call)| (column, Descent::Copied, call.arguments.iter().collect()))
                .collect(),
            Self::Recognize(recognize) => {
                let made = recognize.measures.iter().filter_map(|(column, navigation)| {
                    let picked = match &navigation.pick {
                        Pick::Aggregate(aggregate) => descent_of(aggregate)?,
                        Pick::First(_) | Pick::Last(_) => Descent::Copied,
                    };
                    match &navigation.reading {
                        Reading::Column { column: read, .. } => Some((column, picked, vec![read])),
                        Reading::Computed(own) => {
                            Some((column, Descent::Computed, own.scalar.columns.iter().collect()))
                        }
                        Reading::Classifier | Reading::MatchNumber => None,
                    }
                });
                made.collect()
            }
            Self::Scan { .. } | Self::Table { .. } | Self::Filter(_) | Self::Retime { .. } | Self::Sort(_) => {
                Vec::new()
            }
            Self::Windows(_) | Self::Sessions(_) | Self::Ticks { .. } => Vec::new(),
            Self::Join(_) | Self::Lookup(_) | Self::AsOf { .. } => Vec::new(),
            Self::Changes | Self::Standing(_) | Self::Passed(_) => Vec::new(),
        }
    }
}
