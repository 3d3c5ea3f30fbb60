//! Tests of `citypro-store`.

#![allow(clippy::unwrap_used)]

mod leases;

use citypro_store::{Counter, Store, StoreError};

citypro_testing::on_both_databases!(
    what_is_settled_outlives_a_restart,
    a_later_releases_database_is_refused,
    writers_of_a_counter_take_turns
);

async fn open(postgres: &Option<String>, folder: &tempfile::TempDir) -> Result<Store, StoreError> {
    match postgres {
        Some(url) => Store::postgres(url).await,
        None => Store::sqlite(&folder.path().join("a name with ? and %20.db")).await,
    }
}

async fn what_is_settled_outlives_a_restart(postgres: Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    for proposed in ["first", "second"] {
        assert_eq!(open(&postgres, &folder).await.unwrap().settle("key", proposed).await.unwrap(), "first");
    }
}

async fn a_later_releases_database_is_refused(postgres: Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&postgres, &folder).await.unwrap();
    let sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
               SELECT 999, description, success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    sqlx::query(sql).execute(store.pool()).await.unwrap();
    assert!(matches!(open(&postgres, &folder).await, Err(StoreError::NewerSchema(999))));
}

async fn writers_of_a_counter_take_turns(postgres: Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    let (store, mut writers) = (open(&postgres, &folder).await.unwrap(), tokio::task::JoinSet::new());
    for store in vec![store; 12] {
        writers.spawn(async move {
            let mut transaction = store.write().await.unwrap();
            let value = Counter::Alerts.raise(&mut transaction, 1).await.unwrap();
            transaction.commit().await.map(|()| value).unwrap()
        });
    }
    let mut values = writers.join_all().await;
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(1..=12));
}
