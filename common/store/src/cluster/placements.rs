//! Which worker has which rule, and the record of moves.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use citypro_model::api::{NATIVE_ENGINE, RuleMove};
use citypro_model::link::{Assignment, Fill};
use citypro_model::result::RuleVersion;
use citypro_model::time::instant;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::workers::{self, Identity};
use crate::assignments::{self, rule_version};
use crate::{Counter, bulk, clock, json};

/// About this many are kept.
const MOVES_KEPT: i64 = 10_000;

/// A live rule that is for the cluster to run.
#[derive(Debug, Clone, PartialEq)]
pub struct ClusterRule {
    pub name: String,
    pub rule: RuleVersion,
    pub feeds: Vec<String>,
    pub weight: i64,
    pub pinned_to: Option<String>,
    /// It depends on a bounded span of its feeds, so it can start again on another engine.
    pub is_bounded: bool,
    pub placement: Option<Placement>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    pub worker: String,
    pub engine: String,
    pub has_checkpoint: bool,
    pub epoch: i64,
    /// By the database's clock.
    pub stays_until: i64,
}

/// Gives a rule its first worker, or another.
#[derive(Debug, Clone)]
pub struct Order<'a> {
    pub rule: &'a ClusterRule,
    pub to: &'a str,
    pub reason: String,
}

/// In order of name.
pub async fn rules(connection: &mut AnyConnection) -> sqlx::Result<Vec<ClusterRule>> {
    let sql = "SELECT r.name, r.id, r.version, r.engine AS pinned_to, v.feeds, v.weight, v.replay_span, p.worker, p.engine,
                      p.epoch, p.stays_until, CAST(CASE WHEN p.state IS NULL THEN 0 ELSE 1 END AS BIGINT) AS has_checkpoint
               FROM rules r JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
               LEFT JOIN placements p ON p.rule = r.id AND p.version = r.version
               WHERE r.live_name IS NOT NULL AND v.edge IS NULL ORDER BY r.name";
    sqlx::query(sql).try_map(|row| cluster_rule(&row)).fetch_all(connection).await
}

fn cluster_rule(row: &AnyRow) -> sqlx::Result<ClusterRule> {
    let placement = |worker| -> sqlx::Result<_> {
        Ok(Placement {
            worker,
            engine: row.try_get("engine")?,
            has_checkpoint: row.try_get::<i64, _>("has_checkpoint")? != 0,
            epoch: row.try_get("epoch")?,
            stays_until: row.try_get("stays_until")?,
        })
    };
    Ok(ClusterRule {
        name: row.try_get("name")?,
        rule: rule_version(row.try_get("id")?, row.try_get("version")?),
        feeds: json::from_text(&row.try_get::<String, _>("feeds")?)?,
        weight: row.try_get("weight")?,
        pinned_to: row.try_get("pinned_to")?,
        is_bounded: row.try_get::<Option<i64>, _>("replay_span")?.is_some(),
        placement: row.try_get::<Option<String>, _>("worker")?.map(placement).transpose()?,
    })
}

/// A worker's rules, and the epoch under which it holds each. One whose first state is still being made is left out.
pub async fn held_by(
    snapshot: &mut AnyConnection,
    worker: &Identity,
) -> sqlx::Result<(Assignment, HashMap<RuleVersion, i64>)> {
    let revision = super::revision(snapshot).await?;
    let sql = "SELECT r.name, r.id, r.version, v.start, r.settings, v.fill, p.epoch FROM placements p
               JOIN workers w ON w.name = p.worker AND w.engine = p.engine AND w.incarnation = $2
               JOIN rules r ON r.id = p.rule AND r.version = p.version AND r.live_name IS NOT NULL
               JOIN rule_versions v ON v.rule = p.rule AND v.version = p.version
               WHERE p.worker = $1 AND COALESCE(v.fill, '') <> $3 ORDER BY r.name";
    let query = sqlx::query_as::<_, (_, String, _, _, _, _, i64)>(sql).bind(&worker.name).bind(&worker.incarnation);
    let query = query.bind(json::to_text(&Fill::Pending)?);
    let (mut rows, mut epochs) = (Vec::new(), HashMap::new());
    for (name, id, version, start, settings, fill, epoch) in query.fetch_all(&mut *snapshot).await? {
        epochs.insert(rule_version(id.clone(), version), epoch);
        rows.push((name, id, version, start, settings, fill));
    }
    Ok((assignments::assemble(snapshot, revision, rows).await?, epochs))
}

/// Gives how many were carried out. One whose rule has changed hands since it was read is not.
/// Balancing leaves a rule that has moved alone for `stay`.
pub async fn carry_out(transaction: &mut AnyConnection, orders: &[Order<'_>], stay: Duration) -> sqlx::Result<usize> {
    let last = Counter::Placement.raise(transaction, orders.len() as i64).await?;
    let (members, now) = (workers::list(transaction).await?, clock::now(transaction).await?);
    let stays_until = clock::after(now, stay);
    let engines =
        HashMap::<_, _>::from_iter(members.iter().map(|member| (member.name.as_str(), member.engine.as_str())));
    let sql = "INSERT INTO placements AS p (rule, version, worker, engine, epoch, stays_until) VALUES {rows}
               ON CONFLICT (rule, version) DO UPDATE
               SET worker = excluded.worker, engine = excluded.engine, epoch = excluded.epoch, stays_until = excluded.stays_until
               WHERE p.epoch + 1 = excluded.epoch
               RETURNING rule";
    let done: Vec<(String,)> = bulk::fetch(transaction, sql, 6, orders, |row, Order { rule, to, .. }| {
        let (epoch, stays_until) = rule.placement.as_ref().map_or((1, now), |place| (place.epoch + 1, stays_until));
        let row = row.bind(&rule.rule.id).bind(i64::from(rule.rule.version)).bind(*to);
        row.bind(engines.get(to).copied().unwrap_or(NATIVE_ENGINE)).bind(epoch).bind(stays_until)
    })
    .await?;
    let done = HashSet::<String>::from_iter(done.into_iter().map(|(id,)| id));

    let mut moves = Vec::new();
    for (order, sequence) in orders.iter().zip(last + 1 - orders.len() as i64..) {
        let from = order.rule.placement.as_ref().filter(|_| done.contains(&order.rule.rule.id));
        moves.extend(from.map(|from| (sequence, &from.worker, order)));
    }
    let sql = "INSERT INTO moves (sequence, at, rule, version, from_worker, to_worker, reason) VALUES {rows}";
    bulk::execute(transaction, sql, 7, &moves, |row, (sequence, from, Order { rule, to, reason })| {
        let row = row.bind(sequence).bind(now).bind(&rule.rule.id).bind(i64::from(rule.rule.version));
        row.bind(*from).bind(*to).bind(reason)
    })
    .await?;
    sqlx::query("DELETE FROM moves WHERE sequence <= $1").bind(last - MOVES_KEPT).execute(transaction).await?;
    Ok(done.len())
}

/// Drops the placement and the state of each version that is no longer live. Gives the files that held any.
pub async fn drop_retired(connection: &mut AnyConnection) -> sqlx::Result<Vec<String>> {
    let sql = "DELETE FROM placements WHERE NOT EXISTS (SELECT 1 FROM rules r
                   WHERE r.id = placements.rule AND r.version = placements.version AND r.live_name IS NOT NULL)
               RETURNING path";
    let paths: Vec<String> = sqlx::query_scalar(sql).fetch_all(connection).await?;
    Ok(paths.into_iter().filter(|path| !path.is_empty()).collect())
}

/// Latest first, each with its rule's feeds.
pub async fn moves(connection: &mut AnyConnection) -> sqlx::Result<Vec<(RuleMove, Vec<String>)>> {
    let sql = "SELECT m.at, r.name, m.from_worker, m.to_worker, m.reason, v.feeds FROM moves m
               JOIN rules r ON r.id = m.rule JOIN rule_versions v ON v.rule = m.rule AND v.version = m.version
               ORDER BY m.sequence DESC";
    let described = |(at, rule, from, to, reason, feeds): (_, _, _, _, _, String)| {
        Ok((RuleMove { at: instant(at), rule, from, to, reason }, json::from_text(&feeds)?))
    };
    sqlx::query_as(sql).fetch_all(connection).await?.into_iter().map(described).collect()
}
