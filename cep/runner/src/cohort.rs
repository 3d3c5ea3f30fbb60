//! Rules that stand at the same positions, and so share an engine and one reader of each feed.
//!
//! A rule that is new or behind makes a cohort of its own, and does not hold up the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use bytes::Bytes;
use citypro_broker::envelope::Change;
use citypro_broker::{Envelope, Message, WireError, rows};
use citypro_engine::{Catalog, Engine, Output, Rows};
use citypro_model::Contract;
use citypro_model::contract::OnRepeat;
use citypro_model::link::{AssignedRule, Assignment, Definitions, RuleHealth};
use citypro_model::name::changes_feed;
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_model::timekeeper::Timeliness;

use crate::checkpoint::{Checkpoint, Cursor};
use crate::{Standing, catalog, results};

pub struct Cohort {
    engine: Engine,
    members: BTreeMap<String, Member>,
    feeds: BTreeMap<String, FeedInput>,
}

struct Member {
    rule: RuleVersion,
    feeds: Vec<String>,
}

struct FeedInput {
    contract: Contract,
    edges: Vec<String>,
    cursor: Cursor,
}

type Standings = Vec<(RuleVersion, Standing)>;

/// Sorts the rules into cohorts. Those that cannot run are given apart, each with its reason.
pub fn form(assignment: &Assignment, saved: &[Option<Bytes>]) -> anyhow::Result<(Vec<Cohort>, Standings)> {
    let definitions = &assignment.definitions;
    let catalog = catalog::build(definitions)?;
    let (mut cohorts, mut broken) = (Vec::new(), Vec::new());
    for (assigned, saved) in assignment.rules.iter().zip(saved) {
        let place = |cohorts: &mut Vec<Cohort>, saved| place(cohorts, assigned, saved, &catalog, definitions);
        let placed = place(&mut cohorts, saved.as_deref()).or_else(|error| {
            if saved.is_none() {
                return Err(error);
            }
            tracing::warn!("rule `{}` cannot use its checkpoint, and starts over: {error:#}", assigned.name);
            place(&mut cohorts, None)
        });
        if let Err(error) = placed {
            tracing::error!("rule `{}` cannot run: {error:#}", assigned.name);
            let health = RuleHealth { degraded: Some(format!("it cannot run: {error:#}")), ..RuleHealth::default() };
            broken.push((assigned.rule.clone(), Standing { health, ..Standing::default() }));
        }
    }
    cohorts.retain(|cohort| !cohort.members.is_empty());
    for cohort in &mut cohorts {
        for (name, versions) in &definitions.tables {
            for version in versions.iter().skip(1) {
                cohort.engine.replace_table(name, catalog::decode_table(version)?, version.applies_from)?;
            }
        }
    }
    Ok((cohorts, broken))
}

fn place(
    cohorts: &mut Vec<Cohort>,
    assigned: &AssignedRule,
    saved: Option<&[u8]>,
    catalog: &Catalog,
    definitions: &Definitions,
) -> anyhow::Result<()> {
    let sql = definitions.rules.get(&assigned.name).context("its SQL was not sent")?;
    let plan = citypro_engine::compile(sql, catalog)?;
    let checkpoint = saved.map(Checkpoint::decode).transpose()?;
    let mut feeds = BTreeMap::new();
    for name in catalog::source_feeds(&plan, definitions) {
        let saved_cursor = checkpoint.as_ref().and_then(|checkpoint| checkpoint.cursors.get(&name).cloned());
        let cursor = saved_cursor.unwrap_or_else(|| assigned.start.get(&name).cloned().unwrap_or_default().into());
        let definition = &definitions.feeds[&name];
        let contract = Contract::parse_feed(&definition.contract)?;
        feeds.insert(name, FeedInput { contract, edges: definition.edges.clone(), cursor });
    }

    let is_level = |cohort: &Cohort| {
        feeds.iter().all(|(name, feed)| cohort.feeds.get(name).is_none_or(|other| other.cursor == feed.cursor))
    };
    let index = cohorts.iter().position(is_level).unwrap_or_else(|| {
        cohorts.push(Cohort { engine: Engine::new(), members: BTreeMap::new(), feeds: BTreeMap::new() });
        cohorts.len() - 1
    });
    let cohort = &mut cohorts[index];
    cohort.engine.add_rule(&assigned.name, plan, checkpoint.as_ref().map(|checkpoint| &checkpoint.state[..]))?;
    let member = Member { rule: assigned.rule.clone(), feeds: feeds.keys().cloned().collect() };
    cohort.members.insert(assigned.name.clone(), member);
    cohort.feeds.extend(feeds);
    Ok(())
}

impl Cohort {
    pub fn offsets(&self) -> BTreeMap<String, u64> {
        self.feeds.iter().map(|(name, feed)| (name.clone(), feed.cursor.position.offset)).collect()
    }

    pub fn watermark(&self, feed: &str) -> i64 {
        self.feeds.get(feed).map_or(i64::MIN, |feed| feed.cursor.watermark)
    }

    /// Runs the rules on one message. One that is malformed is passed over.
    pub fn take(&mut self, name: &str, message: &Message) -> anyhow::Result<Vec<RuleResult>> {
        let feed = self.feeds.get_mut(name).context("a message came for a feed that no rule reads")?;
        feed.cursor.position.offset = message.offset + 1;
        let outputs = match Envelope::decode(&message.payload) {
            // Passing over it would lose its rows for good; waiting loses nothing.
            Err(newer @ WireError::NewerFormat(_)) => return Err(newer.into()),
            decoded => decoded.map_err(anyhow::Error::from).and_then(|envelope| feed.take(&mut self.engine, &envelope)),
        };
        let outputs = outputs.unwrap_or_else(|error| {
            tracing::warn!("rules passed over message {} of `{name}`: {error:#}", message.offset);
            Vec::new()
        });
        let mut results = Vec::new();
        for output in &outputs {
            let member = self.members.get(&*output.rule).context("the engine gave results for an unknown rule")?;
            results.extend(results::from_output(&member.rule, output)?);
        }
        Ok(results)
    }

    pub fn checkpoints(&self) -> anyhow::Result<Vec<(RuleVersion, Bytes)>> {
        let checkpoints = self.members.iter().map(|(name, member)| {
            let cursors = self.cursors(member).map(|(feed, cursor)| (feed.clone(), cursor.clone())).collect();
            Ok((member.rule.clone(), Checkpoint { cursors, state: self.engine.save(name)? }.encode()?))
        });
        checkpoints.collect()
    }

    pub fn standings(&self) -> Standings {
        let standings = self.members.iter().filter_map(|(name, member)| {
            let status = self.engine.status(name)?;
            let gap = self.cursors(member).find(|(_, cursor)| cursor.missing_rows > 0).map(|(feed, cursor)| {
                format!("{} rows of `{feed}` were lost or had expired before it read them", cursor.missing_rows)
            });
            let health = RuleHealth {
                state_bytes: status.state_bytes,
                faults: status.faults,
                degraded: status.degraded.or(gap),
            };
            let offsets = self.cursors(member).map(|(feed, cursor)| (feed.clone(), cursor.position.offset)).collect();
            let reached = self
                .cursors(member)
                .map(|(_, cursor)| cursor.watermark)
                .min()
                .map(|watermark| (name.clone(), watermark));
            Some((member.rule.clone(), Standing { health, offsets, reached }))
        });
        standings.collect()
    }

    fn cursors<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = (&'a String, &'a Cursor)> {
        member.feeds.iter().map(|name| (name, &self.feeds[name].cursor))
    }
}

impl FeedInput {
    fn take(&mut self, engine: &mut Engine, envelope: &Envelope) -> anyhow::Result<Vec<Output>> {
        let stamp = &envelope.stamp;
        let rows = rows::conform(&envelope.rows, &self.contract.schema())?;
        let was_known = self.cursor.position.edges.contains_key(&stamp.edge);
        let admission = self.cursor.position.admit(stamp, envelope.len());
        if was_known {
            self.cursor.missing_rows += admission.missing;
        }
        let fresh =
            Envelope { rows, marks: envelope.marks.clone(), ..Envelope::empty(stamp.clone()) }.skip(admission.repeated);

        let mut outputs = self.push_first_versions(engine, &fresh)?;
        self.cursor.watermark = self.cursor.watermark.max(self.cursor.position.watermark(&self.edges));
        outputs.extend(engine.advance(&self.contract.feed, self.cursor.watermark));

        if self.contract.on_repeat == OnRepeat::Update {
            outputs.extend(self.push_revisions(engine, &fresh)?);
            self.cursor.clock = self.cursor.clock.max(self.cursor.position.clock(&self.edges));
            outputs.extend(engine.advance(&changes_feed(&self.contract.feed), self.cursor.clock));
        }
        Ok(outputs)
    }

    fn push_first_versions(&self, engine: &mut Engine, envelope: &Envelope) -> anyhow::Result<Vec<Output>> {
        let time_index = self.contract.time_index().context("the contract has no event time")?;
        let times = envelope.rows.column(time_index).as_primitive::<TimestampMicrosecondType>();
        let timeliness =
            envelope.marks.iter().zip(times).map(|(mark, time)| match (mark.change, mark.timeliness, time) {
                // An edge with a new cache, or new to the feed, cannot know which windows have closed.
                (Change::Insert, Timeliness::OnTime, Some(time)) if time < self.cursor.watermark => Timeliness::Late,
                (Change::Insert, timeliness, Some(_)) => timeliness,
                _ => Timeliness::Late,
            });
        Ok(push(engine, &self.contract.feed, envelope, &envelope.rows, &timeliness.collect::<Vec<_>>()))
    }

    fn push_revisions(&self, engine: &mut Engine, envelope: &Envelope) -> anyhow::Result<Vec<Output>> {
        let changes = Arc::new(StringArray::from_iter_values(envelope.marks.iter().map(|mark| mark.change.name())));
        let columns = [envelope.rows.columns(), &[changes, envelope.received_at()]].concat();
        let rows = RecordBatch::try_new(catalog::changes_schema(&self.contract), columns)?;
        let timeliness = envelope.marks.iter().map(|mark| {
            let is_revision = mark.change != Change::Insert && mark.received_at >= self.cursor.clock;
            if is_revision { Timeliness::OnTime } else { Timeliness::Late }
        });
        Ok(push(engine, &changes_feed(&self.contract.feed), envelope, &rows, &timeliness.collect::<Vec<_>>()))
    }
}

/// Rows that a feed's rules must not see go in as late, which keeps the others at their sequence numbers.
fn push(
    engine: &mut Engine,
    feed: &str,
    envelope: &Envelope,
    batch: &RecordBatch,
    timeliness: &[Timeliness],
) -> Vec<Output> {
    if timeliness.iter().all(|timeliness| *timeliness == Timeliness::Late) {
        return Vec::new();
    }
    let (edge, first_sequence) = (&envelope.stamp.origin(), envelope.stamp.first_sequence);
    engine.push(feed, Rows { edge, first_sequence, batch, timeliness: Some(timeliness) })
}
