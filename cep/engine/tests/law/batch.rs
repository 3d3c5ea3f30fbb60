//! DataFusion's answer over all of a world's rows at once.

use std::sync::Arc;

use datafusion::prelude::{SessionConfig, SessionContext};

use super::world::{World, spell, to_batch};

pub fn answer(sql: &str, world: &World) -> Vec<String> {
    let config = SessionConfig::new().with_target_partitions(1);
    let context =
        SessionContext::new_with_state(citypro_sql::session_state_with(chrono_tz::UTC, config, Arc::default()));
    for feed in ["a", "b"] {
        context.register_batch(feed, to_batch(&world.events(feed))).unwrap();
    }
    context.register_batch("t", world.table.clone()).unwrap();
    let query = async {
        let plan = citypro_sql::plan_query(&context.state(), sql).await?;
        context.execute_logical_plan(plan).await?.collect().await
    };
    let batches = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(query);
    spell(batches.unwrap_or_else(|error| panic!("{error}\n{sql}")).iter())
}
