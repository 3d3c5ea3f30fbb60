//! Withdrawing and reloading files.

mod cases;
mod law;

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, SystemTime};

use citypro_edge::{Order, OrderQueue, Request, Target};
use citypro_model::api::{LoadState, OrderOutcome};
use citypro_testing::{eventually, settles_at};

use crate::harness::{HEADER, Site};

const NO_KEY: &str = "";
const REFUSE: &str = "key = ['id']";
const DROP: &str = "key = ['id']\non_repeat = 'drop'";
const UPDATE: &str = "key = ['id']\non_repeat = 'update'";

/// Its id, the minute of its time, and its speed.
type Row = (i64, i64, i64);

fn watching(contract: &str) -> Site {
    let site = Site::new(contract, "source = { type = 'file', path = 'in' }");
    fs::create_dir(site.path("in")).unwrap();
    site
}

fn csv(rows: &[Row]) -> String {
    rows.iter().fold(HEADER.to_owned(), |text, (id, minute, speed)| {
        format!("{text}{id},2025-03-01T10:{minute:02}:00Z,{speed},\n")
    })
}

fn file(site: &Site, name: &str) -> Target {
    Target::File(site.path("in").join(name))
}

impl Site {
    fn put(&self, name: &str, content: &str) {
        fs::write(self.path("staged"), content).unwrap();
        let settled = SystemTime::now() - Duration::from_secs(3600);
        fs::File::open(self.path("staged")).unwrap().set_modified(settled).unwrap();
        fs::rename(self.path("staged"), self.path("in").join(name)).unwrap();
    }

    async fn states(&self) -> Vec<LoadState> {
        self.edge().loads("calls").await.unwrap().into_iter().map(|load| load.state).collect()
    }

    async fn has_read(&self, loads: usize) {
        let read = async || self.states().await.into_iter().filter(|state| *state != LoadState::Unfinished).count();
        settles_at(loads, read).await;
    }

    /// In a scan of its own.
    async fn load(&self, name: &str, content: &str) {
        let before = self.states().await.len();
        self.put(name, content);
        self.has_read(before + 1).await;
    }

    fn queue(&self) -> OrderQueue {
        OrderQueue::of_feed(&self.data(), "calls")
    }

    fn post_order(&self, request: Request) -> String {
        let order = Order::local(request, "a clerk").unwrap();
        self.queue().put(&order).unwrap();
        order.id
    }

    async fn outcome_of(&self, id: &str) -> OrderOutcome {
        let outcome = || self.queue().list().unwrap().into_iter().find(|order| order.id == id).unwrap().outcome;
        eventually("the order has an outcome", async || outcome().is_some()).await;
        outcome().unwrap()
    }

    async fn order(&self, request: Request) -> OrderOutcome {
        self.outcome_of(&self.post_order(request)).await
    }

    /// Gives the outcome's message.
    async fn succeed(&self, request: Request) -> String {
        let OrderOutcome { succeeded, message } = self.order(request).await;
        assert!(succeeded, "{message}");
        message
    }

    /// As a query would give them, in order.
    fn rows(&self) -> Vec<Row> {
        let rows = self.city.received("calls").rows.into_iter().map(|(row, _)| {
            let minute = row["at"].as_str().unwrap()[14..16].parse().unwrap();
            (row["id"].as_i64().unwrap(), minute, row["speed"].as_i64().unwrap_or(-1))
        });
        let mut rows = match self.settings.feeds[0].contract.on_repeat {
            citypro_model::contract::OnRepeat::Update => {
                Vec::from_iter(BTreeMap::from_iter(rows.map(|row| (row.0, row))).into_values())
            }
            _ => rows.collect(),
        };
        rows.sort_unstable();
        rows
    }

    async fn has_rows(&self, rows: &[Row]) {
        settles_at(rows, async || self.rows()).await;
    }

    /// Once a later file has arrived, so that nothing is still on its way.
    async fn ends_with(&self, rows: &[Row]) {
        const LAST: Row = (999, 59, 0);
        self.put("last.csv", &csv(&[LAST]));
        eventually("the last file has arrived", async || self.rows().contains(&LAST)).await;
        assert_eq!(self.rows(), [rows, &[LAST]].concat());
    }
}
