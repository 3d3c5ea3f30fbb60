//! Who is in the cluster, and what each has measured.

use std::collections::HashMap;
use std::time::Duration;

use citypro_model::api::NATIVE_ENGINE;
use citypro_model::load::{Load, Resources, STARTING};
use citypro_model::time::Span;
use sqlx::AnyConnection;

use crate::{Counter, clock, json};

/// A worker's process, as it introduces itself.
#[derive(Debug, Clone)]
pub struct Identity {
    pub name: String,
    pub incarnation: String,
    pub engine: String,
    pub capacity: Resources,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub name: String,
    pub engine: String,
    pub capacity: Resources,
    pub is_alive: bool,
    pub is_draining: bool,
    /// Why its engine is down, if it is.
    pub outage: Option<String>,
}

impl Member {
    pub fn takes_rules(&self) -> bool {
        self.is_alive && !self.is_draining && self.outage.is_none()
    }
}

impl Identity {
    /// Takes over this name and its rules, and fences out any earlier process that had them. A drain ends here.
    pub async fn join(&self, transaction: &mut AnyConnection, lease: Duration) -> sqlx::Result<()> {
        Counter::Placement.raise(transaction, 1).await?;
        for sql in ["DELETE FROM workers WHERE name = $1", "UPDATE placements SET epoch = epoch + 1 WHERE worker = $1"]
        {
            sqlx::query(sql).bind(&self.name).execute(&mut *transaction).await?;
        }
        self.renew(transaction, lease).await.map(drop)
    }

    /// False if another process has joined under this name.
    pub async fn renew(&self, connection: &mut AnyConnection, lease: Duration) -> sqlx::Result<bool> {
        let sql = "INSERT INTO workers (name, incarnation, engine, capacity, expires_at, is_draining, measured, outage)
                   VALUES ($1, $2, $3, $4, $5, 0, $6, $7)
                   ON CONFLICT (name) DO UPDATE SET expires_at = $5 WHERE workers.incarnation = $2";
        let until = clock::after(clock::now(connection).await?, lease);
        let upsert = sqlx::query(sql).bind(&self.name).bind(&self.incarnation).bind(&self.engine);
        let upsert = upsert.bind(json::to_text(&self.capacity)?).bind(until).bind(json::to_text(&Load::default())?);
        let outage = (self.engine != NATIVE_ENGINE).then_some(STARTING);
        Ok(upsert.bind(outage).execute(connection).await?.rows_affected() == 1)
    }

    pub async fn report(&self, connection: &mut AnyConnection, load: &Load) -> sqlx::Result<()> {
        let update = sqlx::query("UPDATE workers SET measured = $3, outage = $4 WHERE name = $1 AND incarnation = $2");
        let update = update.bind(&self.name).bind(&self.incarnation).bind(json::to_text(load)?);
        update.bind(load.outage.as_ref().map(|cause| cause.replace('\0', ""))).execute(connection).await.map(drop)
    }
}

/// In order of name.
pub async fn list(connection: &mut AnyConnection) -> sqlx::Result<Vec<Member>> {
    let now = clock::now(connection).await?;
    let sql = "SELECT name, engine, capacity, expires_at, is_draining, outage FROM workers ORDER BY name";
    let rows: Vec<(String, String, String, i64, i64, Option<String>)> =
        sqlx::query_as(sql).fetch_all(connection).await?;
    let member = |(name, engine, capacity, expires_at, is_draining, outage): (_, _, String, i64, i64, _)| {
        let capacity = json::from_text(&capacity)?;
        Ok(Member { name, engine, capacity, is_alive: expires_at > now, is_draining: is_draining != 0, outage })
    };
    rows.into_iter().map(member).collect()
}

/// The last that each worker reported, alive or not.
pub async fn loads(connection: &mut AnyConnection) -> sqlx::Result<HashMap<String, Load>> {
    let rows: Vec<(String, String)> =
        sqlx::query_as("SELECT name, measured FROM workers").fetch_all(connection).await?;
    rows.into_iter().map(|(name, load)| Ok((name, json::from_text(&load)?))).collect()
}

pub async fn set_draining(connection: &mut AnyConnection, name: &str, is_draining: bool) -> sqlx::Result<()> {
    let update = sqlx::query("UPDATE workers SET is_draining = $2 WHERE name = $1");
    update.bind(name).bind(i64::from(is_draining)).execute(connection).await.map(drop)
}

/// Forgets the workers that have been gone for `span` and have no rules left.
pub async fn forget_gone(connection: &mut AnyConnection, span: Duration) -> sqlx::Result<()> {
    let sql = "DELETE FROM workers WHERE expires_at < $1 AND name NOT IN (SELECT worker FROM placements)";
    let gone_by = clock::now(connection).await?.saturating_sub(Span(span).micros());
    sqlx::query(sql).bind(gone_by).execute(connection).await.map(drop)
}

/// When the core last heard from each edge that has a feed, or 0 if it never has.
pub async fn edge_heartbeats(connection: &mut AnyConnection) -> sqlx::Result<HashMap<String, i64>> {
    let sql = "SELECT edge, MAX(COALESCE(reported_at, 0)) FROM feed_edges GROUP BY edge";
    Ok(sqlx::query_as(sql).fetch_all(connection).await?.into_iter().collect())
}
