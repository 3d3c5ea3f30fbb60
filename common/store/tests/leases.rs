//! Who holds a lease, and by whose clock.

use std::time::Duration;

use citypro_model::load::Resources;
use citypro_store::Store;
use citypro_store::cluster::workers::{self, Identity};
use citypro_store::leases::{extend, hold, release, standing};
use sqlx::{AnyConnection, AssertSqlSafe};

const MINUTE: Duration = Duration::from_secs(60);

citypro_testing::on_both_databases!(a_lease_passes_on_only_once_it_has_lapsed_or_been_released);

async fn a_lease_passes_on_only_once_it_has_lapsed_or_been_released(postgres: Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    let store = crate::open(&postgres, &folder).await.unwrap();
    let connection = &mut *store.pool().acquire().await.unwrap();
    let first = hold(connection, "turn", "first", Duration::ZERO).await.unwrap().unwrap();
    assert!(extend(connection, "turn", first, MINUTE).await.unwrap());
    assert_eq!(hold(connection, "turn", "second", MINUTE).await.unwrap(), None);
    assert!(extend(connection, "turn", first, Duration::ZERO).await.unwrap());
    assert!(hold(connection, "turn", "second", MINUTE).await.unwrap().is_some());
    assert!(!extend(connection, "turn", first, MINUTE).await.unwrap());

    release(connection, "turn", "first").await.unwrap();
    assert_eq!(standing(connection, "tu").await.unwrap(), [("rn".into(), "second".into())]);
    release(connection, "turn", "second").await.unwrap();
    assert!(hold(connection, "turn", "third", MINUTE).await.unwrap().is_some());
    assert!(!extend(connection, "turn", first, MINUTE).await.unwrap());
}

/// Puts a function of the same name ahead of PostgreSQL's own.
async fn shift_clock(connection: &mut AnyConnection, minutes: i32) {
    let sql = format!(
        "SET search_path = public, pg_catalog;
         CREATE OR REPLACE FUNCTION clock_timestamp() RETURNS timestamptz
         RETURN pg_catalog.clock_timestamp() + INTERVAL '{minutes} minutes'"
    );
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_machine_whose_clock_is_an_hour_wrong_neither_loses_a_lease_nor_outstays_it() {
    for minutes in [-60, 60] {
        let store = Store::postgres(&citypro_testing::new_postgres().await).await.unwrap();
        let connection = &mut *store.pool().acquire().await.unwrap();
        shift_clock(connection, minutes).await;
        let (name, capacity) = (String::from("first"), Resources::default());
        let worker = Identity { incarnation: name.clone(), name, engine: "native".into(), capacity };
        worker.join(connection, 5 * MINUTE).await.unwrap();
        hold(connection, "turn", "first", 5 * MINUTE).await.unwrap().unwrap();

        for (later, has_lapsed) in [(0, false), (6, true)] {
            shift_clock(connection, minutes + later).await;
            assert_eq!(workers::list(connection).await.unwrap()[0].is_alive, !has_lapsed);
            assert_eq!(standing(connection, "turn").await.unwrap().is_empty(), has_lapsed);
            assert_eq!(hold(connection, "turn", "second", MINUTE).await.unwrap().is_some(), has_lapsed);
        }
    }
}
