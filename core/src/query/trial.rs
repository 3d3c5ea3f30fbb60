//! Tries a rule on stored history, with the engine that would run it. It raises nothing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use chrono::{DurationRound, TimeDelta};
use chrono_tz::Tz;
use citypro_engine::Output;
use citypro_model::api::{HourCount, Place, Trial, TrialAlert, TrialRequest, TrialTable, TrialTables, table_grant};
use citypro_model::link::{Definitions, TableVersion};
use citypro_model::time::instant;
use citypro_model::{RawJson, name};
use citypro_runner::catalog;
use citypro_sql::on_server;
use citypro_store::definitions;

use super::blame::blame;
use super::service::Queries;
use crate::audit::{self, FeedsSeen};
use crate::db;
use crate::db::topics::Positions;
use crate::error::{Error, Result};
use crate::registry::{feeds, table_owners};
use crate::replay::{self, Listener, Player, Replay};
use crate::user::User;

const RULE: &str = "trial";
const ALERTS_SHOWN: usize = 1_000;

struct Findings {
    trial: Trial,
    key: Vec<String>,
    keys_seen: HashSet<Vec<String>>,
    hours: BTreeMap<chrono::DateTime<Tz>, u64>,
    zone: Tz,
}

impl Findings {
    fn add(&mut self, output: &Output) -> anyhow::Result<()> {
        for (row, data) in citypro_formats::json_rows(&output.rows)?.into_iter().map(RawJson).enumerate() {
            self.trial.results += 1;
            let key = data.members().into_iter().filter(|(column, _)| self.key.contains(column));
            if !self.key.is_empty() && !self.keys_seen.insert(key.map(|(_, value)| value.text().to_owned()).collect()) {
                continue;
            }
            let (time, place) = (instant(output.time(row)), output.place(row).map(|(lon, lat)| Place { lon, lat }));
            let local = time.with_timezone(&self.zone);
            *self.hours.entry(local.duration_trunc(TimeDelta::hours(1)).unwrap_or(local)).or_default() += 1;
            self.trial.alerts += 1;
            if self.trial.first.len() < ALERTS_SHOWN {
                self.trial.first.push(TrialAlert { time, place, data });
            }
        }
        Ok(())
    }
}

/// How far each feed is stored, if the user may read them all.
async fn readable_positions(queries: &Queries, user: &User, names: &[String]) -> Result<Positions> {
    let mut connection = queries.store.reader().await?;
    for name in names {
        user.require_feed(name)?;
        feeds::require_stored(&mut connection, name).await?;
    }
    Ok(db::topics::stored_positions(&mut connection, names).await?)
}

fn describe_table(name: &str, definitions: &Definitions) -> TrialTable {
    let saved_at = |version: &TableVersion| (version.applies_from != i64::MIN).then(|| instant(version.applies_from));
    TrialTable { name: name.into(), versions: definitions.tables[name].iter().map(saved_at).collect() }
}

async fn run(queries: Arc<Queries>, user: User, request: TrialRequest, seen: FeedsSeen) -> Result<(Trial, usize)> {
    let named = Vec::from_iter(name::mentioned_in(&request.sql));
    let mut definitions =
        on_server(async { definitions::for_planning(&mut *queries.store.reader().await?, &named).await }).await?;
    if request.tables == TrialTables::Present {
        definitions.tables.values_mut().for_each(|versions| drop(versions.drain(..versions.len() - 1)));
    }
    let plan = citypro_engine::compile(&request.sql, &catalog::build(&definitions)?).map_err(Error::invalid);
    if plan.is_err() {
        on_server(async {
            table_owners::require_mentioned(&mut *queries.store.reader().await?, &user, &request.sql).await
        })
        .await?;
    }
    let plan = plan?;
    let feeds = catalog::source_feeds(&plan, &definitions);
    let tables = Vec::from_iter(plan.tables().iter().map(|table| table_grant(table)));
    seen.add(feeds.iter().chain(&tables));
    let positions = on_server(readable_positions(&queries, &user, &feeds)).await?;
    tables.iter().try_for_each(|table| user.require_feed(table))?;
    let schema = plan.schema();
    if let Some(column) = request.key.iter().find(|column| schema.column_with_name(column).is_none()) {
        let hint = name::did_you_mean(column, schema.fields().iter().map(|field| field.name().as_str()));
        return Err(Error::invalid(format!("`key` names `{column}`, which the rule does not give{hint}")));
    }

    let start = request.from.map_or(i64::MIN, |from| from.timestamp_micros());
    let last = request.to.map_or(i64::MAX, |to| to.timestamp_micros() - 1);
    let inputs = replay::inputs(&plan, &definitions, &positions)?;
    let replay = Replay { inputs, times: start..=last, takes_backfill: true, keys: None };
    let player = Player::new(&plan, vec![Listener { name: RULE, misses: None }], None)?;
    let mut player = player.with_tables_as_they_were(&plan, &definitions)?;
    let zone = queries.city.zone();
    let mut findings =
        Findings { trial: Trial::default(), key: request.key, keys_seen: HashSet::new(), hours: BTreeMap::new(), zone };
    let played = player.play(&queries.repository, &replay, |output| findings.add(&output)).await;
    played.map_err(|error| error.downcast().map_or_else(Error::from, blame))?;

    let status = player.engine.status(RULE).unwrap_or_default();
    let notices = [
        status
            .last_fault
            .map(|cause| format!("An expression failed {} times, and was null; the last for: {cause}", status.faults)),
        status.degraded.map(|cause| format!("The rule became degraded: {cause}")),
        player
            .engine
            .take_forgotten(RULE)
            .map(|_| "Its state passed its budget, so some results may be missing. Try a shorter span.".into()),
    ];
    findings.trial.first.sort_by_key(|alert| alert.time);
    let rows = findings.trial.first.len();
    let trial = Trial {
        rows_read: player.rows_read,
        hours: findings.hours.into_iter().map(|(start, count)| HourCount { start: start.to_utc(), count }).collect(),
        tables: plan.tables().iter().map(|name| describe_table(name, &definitions)).collect(),
        notices: notices.into_iter().flatten().collect(),
        ..findings.trial
    };
    Ok((trial, rows))
}

pub async fn try_rule(queries: &Arc<Queries>, user: User, request: TrialRequest) -> Result<Trial> {
    let purpose = audit::purpose(request.purpose.as_deref(), None)?;
    let access = queries.access_log.access(&user.name, "try rule", &request.sql, &purpose);
    access.disclose(queries.run(run(queries.clone(), user, request, access.feeds.clone()))).await
}
