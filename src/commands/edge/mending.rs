//! `citypro edge refused`, `resend`, `loads`, `withdraw` and `reload`, whether or not the edge is running.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use citypro_edge::{
    Declined, Order, OrderQueue, Request, Target, is_running, kept_refusals, last_contract, running_contract,
};
use citypro_model::api::OrderOutcome;
use clap::{ArgGroup, Args};
use tokio::time::sleep;

use super::Failure;
use super::choosing::{Found, OneFeed};
use crate::server::{announce, restart};

const POLL: Duration = Duration::from_millis(100);
const OUTCOME_TIMEOUT: Duration = Duration::from_secs(60);
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Refused {
    #[command(flatten)]
    of: OneFeed,
}

impl Refused {
    pub fn run(&self) -> Result<(), Failure> {
        let found = self.of.find()?;
        let kept = kept_refusals(&found.folder, found.feed(&self.of.feed)?, found.edge.cipher)?;
        for refusal in &kept {
            announce(serde_json::to_string(refusal)?);
        }
        eprintln!("{}: refused rows that are kept: {}", self.of.feed, kept.len());
        Ok(())
    }
}

#[derive(Args)]
pub struct Resend {
    #[command(flatten)]
    of: OneFeed,
}

impl Resend {
    pub async fn run(&self) -> Result<(), Failure> {
        order(&self.of, Request::Resend).await
    }
}

#[derive(Args)]
pub struct Loads {
    #[command(flatten)]
    of: OneFeed,
}

impl Loads {
    pub async fn run(&self) -> Result<(), Failure> {
        let (folder, feed) = (self.of.find()?.folder, &self.of.feed);
        let loads = match is_running(&folder) {
            true => OrderQueue::of_feed(&folder, feed).loads()?,
            false => self.of.open()?.loads(feed).await?,
        };
        for load in &loads {
            announce(serde_json::to_string(load)?);
        }
        eprintln!("{feed}: loads: {}", loads.len());
        Ok(())
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct OneLoad {
    #[command(flatten)]
    of: OneFeed,
    /// The file, where it was read or where it now is
    #[arg(value_name = "FILE", group = "which")]
    path: Option<PathBuf>,
    /// The load's number, as `citypro edge loads` gives it
    #[arg(long, value_name = "NUMBER", group = "which")]
    load: Option<u64>,
}

impl OneLoad {
    pub async fn run(&self, request: fn(Target) -> Request) -> Result<(), Failure> {
        let target = match &self.path {
            Some(path) => Target::File(std::path::absolute(path)?),
            None => Target::Number(self.load.unwrap_or_default()),
        };
        order(&self.of, request(target)).await
    }
}

async fn order(of: &OneFeed, request: Request) -> Result<(), Failure> {
    let (found, feed) = (of.find()?, &of.feed);
    let order = Order::local(request, &std::env::var("USER").unwrap_or_default())?;
    if !is_running(&found.folder) {
        let done = of.open()?.carry_out(feed, &order).await;
        let done =
            done.map_err(
                |error| if error.is::<Declined>() { Failure::wrong(format!("{error:#}")) } else { error.into() },
            )?;
        eprintln!("{feed}: {done}; start the edge to send the change");
        return Ok(());
    }
    if !matches!(order.request, Request::Withdraw(_)) {
        take_up_contract(&found, feed).await?;
    }
    let (queue, began) = (OrderQueue::of_feed(&found.folder, feed), Instant::now());
    queue.put(&order)?;
    while began.elapsed() < OUTCOME_TIMEOUT {
        sleep(POLL).await;
        let outcome = queue.list()?.into_iter().find(|own| own.id == order.id).and_then(|own| own.outcome);
        let Some(OrderOutcome { succeeded, message }) = outcome else { continue };
        queue.remove(&order.id)?;
        if !succeeded {
            return Err(Failure::wrong(message));
        }
        eprintln!("{feed}: {message}");
        return Ok(());
    }
    eprintln!(
        "{feed}: the edge has the order, and is still busy or cannot reach the core; it finishes by itself, and \
         `citypro edge loads` shows when"
    );
    Ok(())
}

/// Rows are read again for the sake of a mended contract, and a running edge has yet to see that.
async fn take_up_contract(found: &Found, feed: &str) -> Result<(), Failure> {
    let mended = running_contract(&found.folder, &found.feed(feed)?.contract)?;
    let is_taken_up = || last_contract(&found.folder, feed).as_ref() == Some(&mended);
    if is_taken_up() {
        return Ok(());
    }
    citypro_edge::check_succession(&found.folder, &mended, &found.feed(feed)?.keys)
        .map_err(|cause| found.city.wrong(cause))?;
    citypro_edge::Shaper::new(&mended, &found.feed(feed)?.keys).map_err(|cause| found.city.wrong(cause))?;
    if !restart::ask(&found.folder).await? {
        return Err(Failure::wrong(format!(
            "the edge still runs an earlier contract of `{feed}`; run `citypro apply {}` first",
            found.city.path().display()
        )));
    }
    eprintln!("{feed}: the edge is starting again, under the mended contract");
    let began = Instant::now();
    while !is_taken_up() {
        if began.elapsed() > RESTART_TIMEOUT {
            return Err(anyhow!("the edge has not taken the mended contract; its log says why").into());
        }
        sleep(POLL).await;
    }
    Ok(())
}
