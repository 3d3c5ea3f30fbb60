//! DataFusion's answer over all of a world's rows at once.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::world::{World, spell, to_batch};

pub fn answer(sql: &str, world: &World) -> Vec<String> {
    let feeds = ["a", "b"].map(|feed| (feed, to_batch(&world.events(feed))));
    answer_over(sql, feeds.into_iter().chain([("t", world.table.clone())]))
}

pub fn answer_over<'a>(sql: &str, tables: impl IntoIterator<Item = (&'a str, RecordBatch)>) -> Vec<String> {
    let config = SessionConfig::new().with_target_partitions(1);
    let context =
        SessionContext::new_with_state(citypro_sql::session_state_with(chrono_tz::UTC, config, Arc::default()));
    for (name, rows) in tables {
        context.register_batch(name, rows).unwrap();
    }
    let query = async {
        let plan = citypro_sql::plan_query(&context.state(), sql).await?;
        context.execute_logical_plan(plan).await?.collect().await
    };
    let batches = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(query);
    spell(batches.unwrap_or_else(|error| panic!("{error}\n{sql}")).iter())
}
