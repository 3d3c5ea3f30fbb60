//! What the other crates' tests share: waiting for a condition, and finding or starting servers.

#![allow(clippy::unwrap_used)]

mod alert_stream;
mod api;
mod feeds;
pub mod process;
pub mod proxy;
pub mod registry;

use std::fmt::Debug;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use sqlx::{AssertSqlSafe, Connection, PgConnection};

pub use crate::alert_stream::AlertStream;
pub use crate::api::{Api, web_client};
pub use crate::feeds::{envelope, id_and_time_contract, of_next_format};

/// Long enough for a loaded machine. A test that passes never waits it out.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Waits until `observe` gives `expected`, and fails with what it gave last.
pub async fn settles_at<T: PartialEq<E> + Debug, E: Debug>(expected: E, mut observe: impl AsyncFnMut() -> T) {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let observed = observe().await;
        if observed == expected || Instant::now() > deadline {
            return assert_eq!(observed, expected);
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    settles_at(what, async || if holds().await { what } else { "not yet" }).await;
}

/// A missing server is a failure: tests that need one are ignored unless they are asked for.
pub fn setting(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run this test through scripts/test"))
}

pub fn number_or(variable: &str, default: u64) -> u64 {
    let number = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number"));
    std::env::var(variable).map_or(default, number)
}

pub fn any_file_holds(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| match fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).contains(text),
        Err(_) => path.is_dir() && any_file_holds(&path, text),
    })
}

/// A name that no other test on a shared server has.
pub fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("t{started:x}_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The URL of a new, empty PostgreSQL database.
pub async fn new_postgres() -> String {
    let (server, name) = (setting("CITYPRO_TEST_POSTGRES"), unique_name());
    let mut connection = PgConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
    format!("{}/{name}", server.rsplit_once('/').unwrap().0)
}

/// Makes two tests of each `async fn(Option<String>)`: one given `None`, for SQLite, and one given PostgreSQL's URL.
#[macro_export]
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test(flavor = "multi_thread")] async fn $test() { super::$test(None).await })+
        }
        mod postgres {
            $(
                #[tokio::test(flavor = "multi_thread")]
                #[ignore = "needs PostgreSQL"]
                async fn $test() { super::$test(Some($crate::new_postgres().await)).await }
            )+
        }
    };
}
