//! What applying a file has done, found by comparing the city before and after. So a plan cannot differ from its deed.

use std::collections::BTreeSet;

use citypro_model::api::{Difference, Effect};
use serde_json::{Value, from_value};
use sqlx::AnyConnection;

use super::inventory::{AgencyContract, Inventory, Part};
use crate::db;
use crate::db::city_file::Conflict;
use crate::registry::Effects;

const LONGEST_SHOWN_VALUE: usize = 70;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Add,
    Change,
    Delete,
}

#[derive(Debug)]
pub struct Step {
    pub action: Action,
    pub kind: &'static str,
    pub name: String,
    pub details: Vec<Difference>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What the file names, and stays removed.
    pub left_removed: Vec<String>,
    pub is_applied: bool,
}

impl Plan {
    /// Whether it deletes anything, or loses rows, state or someone's edit.
    pub fn loses_something(&self) -> bool {
        self.steps.iter().any(Step::loses_something)
    }
}

impl Step {
    pub fn loses_something(&self) -> bool {
        self.action == Action::Delete || self.details.iter().any(|detail| detail.effect == Effect::Destroys)
    }
}

fn detail(effect: Effect, text: impl Into<String>) -> Difference {
    Difference { effect, text: text.into() }
}

pub async fn steps(
    connection: &mut AnyConnection,
    [before, after]: [&Inventory; 2],
    effects: &Effects,
    conflicts: &[Conflict],
) -> anyhow::Result<Vec<Step>> {
    let mut steps = Vec::new();
    for key @ (part, name) in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        let (action, mut details) = match (before.get(key), after.get(key)) {
            (None, _) if *part == Part::Source && has_left_an_edge(name, [before, after]) => {
                let text = "This edge does not know what the other has read or withdrawn. Rows that its source still holds are stored and alerted again, unless you first move them away.";
                (Action::Add, vec![detail(Effect::Destroys, text)])
            }
            (None, _) => (Action::Add, Vec::new()),
            (_, None) if *part == Part::Rule => {
                (Action::Delete, vec![detail(Effect::Destroys, "Its state and its history go. Its alerts stay.")])
            }
            (_, None) if *part == Part::Source => (
                Action::Delete,
                vec![detail(Effect::Destroys, "An edge that runs from this file stops reading the feed.")],
            ),
            (_, None) => (Action::Delete, Vec::new()),
            (Some(old), Some(new)) if old == new => (Action::Change, Vec::new()),
            (Some(old), Some(new)) => (Action::Change, describe(connection, *part, name, [old, new]).await?),
        };
        if *part == Part::Rule {
            details.extend(of_rule(name, action, effects));
        }
        let kind = if *part == Part::Feed { ["feed", "contract"] } else { [part.word(); 2] };
        let overridden = conflicts.iter().filter(|own| kind.contains(&own.kind.as_str()) && own.name == *name);
        details.extend(
            overridden.map(|_| detail(Effect::Destroys, "This overrides a change that was made through the API.")),
        );
        if action != Action::Change || !details.is_empty() {
            steps.push(Step { action, kind: part.word(), name: name.clone(), details });
        }
    }
    Ok(steps)
}

/// A source is named `FEED at EDGE`.
fn has_left_an_edge(source: &str, [before, after]: [&Inventory; 2]) -> bool {
    let feed_of = |source: &str| source.split_once(" at ").map(|(feed, _)| feed.to_owned());
    before.keys().any(|key| key.0 == Part::Source && feed_of(&key.1) == feed_of(source) && !after.contains_key(key))
}

fn of_rule(name: &str, action: Action, effects: &Effects) -> Option<Difference> {
    if let Some((_, kept)) = effects.resets.iter().find(|(rule, _)| rule == name) {
        return Some(detail(Effect::Destroys, format!("It loses {kept}, since its rows stay at their agency.")));
    }
    let started = effects.started.iter().find(|started| started.rule == name)?;
    let place = started.edge.as_ref().map_or("in the cluster".into(), |edge| format!("on the edge `{edge}`"));
    let text = match action {
        Action::Add if started.reads_history => format!("It runs {place}, from the earliest row."),
        Action::Add => format!("It runs {place}."),
        _ => format!("A new version takes over, {place}."),
    };
    Some(detail(Effect::Changes, text))
}

async fn describe(
    connection: &mut AnyConnection,
    part: Part,
    name: &str,
    [old, new]: [&Value; 2],
) -> anyhow::Result<Vec<Difference>> {
    if part == Part::Feed {
        let [old, new]: [AgencyContract; 2] = [from_value(old.clone())?, from_value(new.clone())?];
        let rows = db::event_files::extent(connection, name).await?.rows;
        let mut found = citypro_sql::contracts::differences(&old.contract, &new.contract, (rows > 0).then_some(rows));
        if rows > 0 && new.contract.lacks(&old.contract).next().is_some() {
            found.push(detail(Effect::Destroys, "Queries no longer see the dropped values."));
        }
        return Ok(found);
    }
    if part == Part::Source {
        return Ok(vec![detail(Effect::Changes, "Its edge takes that when it is reopened.")]);
    }
    if part == Part::Table {
        return Ok(vec![detail(Effect::Changes, "Its rows are replaced, and the earlier ones go to its history.")]);
    }
    let (Some(old_fields), Some(new_fields)) = (old.as_object(), new.as_object()) else {
        return Ok(vec![change_of("It", old, new, false)]);
    };
    let fields = BTreeSet::from_iter(old_fields.keys().chain(new_fields.keys())).into_iter();
    let changed = fields.filter(|field| old[field] != new[field]);
    Ok(changed.map(|field| change_of(&format!("`{field}`"), &old[field], &new[field], field == "to")).collect())
}

fn change_of(subject: &str, old: &Value, new: &Value, is_secret: bool) -> Difference {
    let [old, new] = [old, new].map(|value| if value.is_null() { "not set".into() } else { value.to_string() });
    let is_shown = !is_secret && old.len().max(new.len()) <= LONGEST_SHOWN_VALUE;
    detail(
        Effect::Changes,
        if is_shown { format!("{subject} is {new}, where it was {old}.") } else { format!("{subject} changes.") },
    )
}
