//! PostgreSQL behind PgBouncer in transaction mode, where the edge shares two sessions with the agency's application.

use std::time::Duration;

use citypro_edge::{try_dataset, try_source};
use citypro_model::question::{Ask, Asker, Question};
use citypro_model::selection::Selection;
use citypro_testing::{setting, settles_at};
use sqlx::{Connection, PgConnection, Row, raw_sql};

use super::databases::{Database, with_dataset};
use super::postgres_changes::{capturing_at, once_following};
use crate::harness::Site;

const SLEEPERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";

fn pooled(database: &Database) -> String {
    format!("{}/{}", setting("CITYPRO_TEST_PGBOUNCER"), database.url.rsplit('/').next().unwrap())
}

fn polling(url: &str) -> Site {
    Site::new(
        "",
        &format!("source = {{ type = 'database', url = '{url}', interval = '50ms', table = 'calls', id = 'id' }}"),
    )
}

async fn application(url: &str) -> PgConnection {
    let options: sqlx::postgres::PgConnectOptions = url.parse().unwrap();
    PgConnection::connect_with(&options.extra_float_digits(None)).await.unwrap()
}

/// The settings, prepared statements and locks of each session in the pool.
async fn sessions(url: &str) -> Vec<String> {
    let sql = "BEGIN; SELECT concat((SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings),
        (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()))";
    let (mut connections, mut states) = ([application(url).await, application(url).await], Vec::new());
    for connection in &mut connections {
        states.push(raw_sql(sql).fetch_all(connection).await.unwrap()[0].get(0));
    }
    for connection in &mut connections {
        raw_sql("COMMIT").execute(connection).await.unwrap();
    }
    states
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn polling_capture_and_datasets_leave_nothing_in_the_agencys_sessions() {
    let mut database = Database::postgres().await;
    let url = pooled(&database);
    let before = sessions(&url).await;
    let sites = [polling(&url).started(), once_following(capturing_at(&url, "", "table = 'calls'")).await];
    database.insert(1, "11:00:00").await;
    for site in &sites {
        site.city.gets_ids([1]).await;
    }
    let offering = with_dataset("", &url, "SELECT * FROM calls");
    for _ in 0..3 {
        assert_eq!(try_dataset(&offering.settings.datasets[0], 5).await.unwrap().0[0].num_rows(), 1);
    }
    assert_eq!(sessions(&url).await, before);
    raw_sql("UPDATE calls SET speed = '60'").execute(&mut application(&url).await).await.unwrap();
    sites[1].city.gets_ids([1, 1]).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn a_question_that_is_withdrawn_cancels_its_own_statement_and_no_other() {
    let mut database = Database::postgres().await;
    database.insert(1, "11:00:00").await;
    let url = pooled(&database);
    let mut site = with_dataset("", &url, "SELECT * FROM calls, pg_sleep(500)");
    site.settings.datasets[0].policy.time_limit = citypro_model::time::Span::seconds(600);
    let site = site.started();
    let mut direct = database.other_session().await;
    let agencys_own = tokio::spawn(async move { direct.run("SELECT pg_sleep(500)").await });
    let asker = Asker { user: "x".into(), roles: [].into(), purpose: "y".into(), emergency: false };
    let ask = Ask::Rows(Selection { dataset: "calls".into(), columns: vec!["id".into()], ..Selection::default() });
    site.city.questions.send_replace(vec![Question { id: "slow".into(), asker, ask, verdict: None }]);
    settles_at(2, async || database.number(SLEEPERS).await).await;
    site.city.questions.send_replace(Vec::new());
    settles_at(1, async || database.number(SLEEPERS).await).await;
    assert!(!agencys_own.is_finished());
    agencys_own.abort();
    database.run(&SLEEPERS.replace("count(*)", "pg_cancel_backend(pid)")).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn a_certificate_of_version_1_is_refused_with_its_remedy() {
    let url = setting("CITYPRO_TEST_OLD_CERTIFICATE");
    for site in [polling(&url), capturing_at(&url, "", "table = 'calls'")] {
        let error = try_source(&site.settings.feeds[0], Duration::from_secs(60)).await.unwrap_err();
        assert!(format!("{error:#}").contains("have it issued again as version 3"), "{error:#}");
    }
}
