//! A feed's loads, as its edges report them, and the orders that its agency gives about them.
//!
//! Only an edge knows which rows a file holds, so the core keeps each order until that edge says what came of it.

use std::collections::BTreeMap;

use citypro_crypto::random::random_hex;
use citypro_model::api::{EdgeLoads, FeedLoads, FileLoad, LoadAction, LoadOrder, LoadState, NewLoadOrder};
use citypro_model::link::Heartbeat;
use citypro_model::time::{self, instant};
use citypro_store::Store;
use sqlx::AnyConnection;

use crate::error::{Error, Result};
use crate::registry::feeds;
use crate::user::User;
use crate::{audit, db};

pub async fn list(store: &Store, user: &User, feed: &str) -> Result<FeedLoads> {
    let mut snapshot = store.snapshot().await?;
    user.require_agency(&feeds::require_agency_of(&mut snapshot, feed).await?)?;
    let edges = db::loads::of_feed(&mut snapshot, feed).await?;
    Ok(FeedLoads { edges, orders: db::loads::orders(&mut snapshot, feed).await? })
}

pub async fn order(store: &Store, user: &User, feed: &str, new: NewLoadOrder) -> Result<LoadOrder> {
    let mut transaction = store.write().await?;
    user.require_agency(&feeds::require_agency_of(&mut transaction, feed).await?)?;
    // So that of two people who order at once, the second is told of the first.
    db::feeds::lock(&mut transaction, feed).await?;
    let edges = db::loads::of_feed(&mut transaction, feed).await?;
    let at_edge = choose_edge(feed, &edges, new.edge.as_deref())?;
    let load = choose_load(at_edge, &new)?;
    let orders = db::loads::orders(&mut transaction, feed).await?;
    let mut waiting = orders.iter().filter(|order| order.outcome.is_none() && order.edge == at_edge.edge);
    if let Some(LoadOrder { by, action, .. }) = waiting.find(|order| order.load == new.load) {
        let what = load.map_or("the refused rows".into(), |load| load.file.clone());
        let verb = verb(*action);
        return Err(Error::Conflict(format!("{by} has already told the edge to {verb} {what}; wait for the outcome")));
    }
    let order = LoadOrder {
        id: random_hex(16)?,
        edge: at_edge.edge.clone(),
        action: new.action,
        load: new.load,
        file: load.map(|load| load.file.clone()),
        by: user.name.clone(),
        at: instant(time::now()),
        outcome: None,
    };
    db::loads::add_order(&mut transaction, feed, &order).await?;
    audit::record(&mut transaction, &user.name, &audited_action(&order), &subject(feed, &order), None).await?;
    transaction.commit().await?;
    Ok(order)
}

fn choose_edge<'a>(feed: &str, edges: &'a [EdgeLoads], name: Option<&str>) -> Result<&'a EdgeLoads> {
    match (name, edges) {
        (Some(name), _) => {
            let found = edges.iter().find(|loads| loads.edge == name);
            found.ok_or_else(|| Error::NotFound(format!("`{feed}` has no edge {name:?}")))
        }
        (None, [only]) => Ok(only),
        (None, []) => Err(Error::Conflict(format!("`{feed}` has no edge yet"))),
        (None, _) => Err(Error::Invalid(format!("`{feed}` has several edges; give `edge`"))),
    }
}

/// Nothing for a resend.
fn choose_load<'a>(at_edge: &'a EdgeLoads, new: &NewLoadOrder) -> Result<Option<&'a FileLoad>> {
    let number = match (new.action, new.load) {
        (LoadAction::Resend, None) => return Ok(None),
        (LoadAction::Resend, Some(_)) => return Err(Error::invalid("a resend is of all refused rows; give no `load`")),
        (_, None) => return Err(Error::invalid("give the load's number as `load`")),
        (_, Some(number)) => number,
    };
    let load = at_edge.loads.iter().find(|load| load.number == number);
    let load = load.ok_or_else(|| Error::NotFound(format!("edge `{}` lists no load {number}", at_edge.edge)))?;
    let is_withdrawn = matches!(load.state, LoadState::Withdrawing | LoadState::Withdrawn);
    if is_withdrawn && new.action == LoadAction::Withdraw {
        return Err(Error::Conflict(format!("{} has already been withdrawn", load.file)));
    }
    if new.version.is_some_and(|seen| seen != load.version) {
        let change = if is_withdrawn { "withdrawn" } else { "reloaded" };
        return Err(Error::Conflict(format!("{} has been {change} since you looked", load.file)));
    }
    Ok(Some(load))
}

fn verb(action: LoadAction) -> &'static str {
    match action {
        LoadAction::Withdraw => "withdraw",
        LoadAction::Reload => "reload",
        LoadAction::Resend => "resend",
    }
}

fn audited_action(order: &LoadOrder) -> String {
    format!("{} {}", verb(order.action), if order.load.is_some() { "load" } else { "refused rows" })
}

fn subject(feed: &str, LoadOrder { edge, load, file, .. }: &LoadOrder) -> String {
    match load.zip(file.as_ref()) {
        Some((number, file)) => format!("{feed} at {edge}: load {number}, {}", db::storable(file)),
        None => format!("{feed} at {edge}"),
    }
}

/// Takes what a heartbeat says of the feeds that were `taken`, and gives the orders that still wait, by feed.
pub async fn take_report(
    transaction: &mut AnyConnection,
    Heartbeat { edge, loads, order_outcomes, .. }: &Heartbeat,
    taken: &[String],
) -> sqlx::Result<BTreeMap<String, Vec<LoadOrder>>> {
    for (feed, loads) in loads.iter().filter(|(feed, _)| taken.contains(feed)) {
        db::loads::set(transaction, feed, edge, loads).await?;
    }
    let mut waiting = BTreeMap::<String, Vec<LoadOrder>>::new();
    for (feed, order) in db::loads::waiting_for(transaction, edge).await? {
        let Some(outcome) = order_outcomes.get(&order.id) else {
            waiting.entry(feed).or_default().push(order);
            continue;
        };
        if db::loads::set_outcome(transaction, &order.id, outcome).await? && !outcome.succeeded {
            let action = format!("fail to {}", audited_action(&order));
            audit::record(transaction, edge, &action, &subject(&feed, &order), None).await?;
        }
    }
    Ok(waiting)
}
