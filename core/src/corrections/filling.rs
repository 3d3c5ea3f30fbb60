//! Makes the state that a new version of a rule starts with, from the rows before its start.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use citypro_engine::Output;
use citypro_model::link::{Definitions, Fill};
use citypro_model::result::RuleVersion;
use citypro_model::time::Watermark;
use citypro_runner::catalog;
use citypro_store::Counter;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use super::service::Corrector;
use crate::db;
use crate::db::span::CorrectionSpan;
use crate::db::versions::Version;
use crate::replay::{self, Listener, Player, Replay};

const RULE: &str = "filled";
/// How soon another core's edit is noticed.
const POLL: Duration = Duration::from_secs(1);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// A rule gives nothing while it waits for this, so it is not paced, and a long fill holds up no other.
pub async fn keep_filling(corrector: &Arc<Corrector>) {
    let (mut fills, mut begun) = (FuturesUnordered::new(), HashSet::new());
    let mut registry_changed = corrector.registry_changed.subscribe();
    loop {
        let listing = async { db::versions::unfilled(&mut *corrector.store.reader().await?).await };
        // Corrections report an outage of the store, so this need not.
        for rule in listing.await.unwrap_or_default().into_iter().filter(|rule| begun.insert(rule.clone())) {
            let corrector = corrector.clone();
            fills.push(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
                if let Err(error) = fill(&corrector, &rule).await {
                    tracing::warn!("filling the windows of rule {rule}: {error:#}; it will be tried again");
                    sleep(REST_AFTER_FAILURE).await;
                }
                rule
            })));
        }
        tokio::select! {
            Some(Ok(rule)) = fills.next() => drop(begun.remove(&rule)),
            _ = registry_changed.changed() => {}
            () = sleep(POLL) => {}
        }
    }
}

async fn fill(corrector: &Arc<Corrector>, rule: &RuleVersion) -> anyhow::Result<()> {
    let mut connection = corrector.store.reader().await?;
    let version = db::versions::load(&mut connection, rule).await?;
    let definitions = db::versions::definitions(&mut connection, &version.rule).await?;
    let expired_until = db::feeds::expired_until(&mut connection, &version.feeds).await?;
    drop(connection);
    let Filled { state, spans, first_row, discarded } =
        match corrector.for_filling.run(play(corrector.clone(), version, definitions)).await? {
            // A host that is given no state reports the gap itself.
            Err(error) if error.is::<replay::RuleStopped>() => {
                Filled { state: Vec::new(), spans: Vec::new(), first_row: i64::MAX, discarded: Default::default() }
            }
            filled => filled?,
        };

    let mut transaction = corrector.store.write().await?;
    Counter::Registry.raise(&mut transaction, 1).await?;
    if db::versions::set_fill(&mut transaction, rule, &Fill::Done(Some(catalog::encode_state(&state)))).await? {
        for span in &spans {
            db::corrections::ask(&mut transaction, rule, span).await?;
        }
        if let Some(last) = expired_until.filter(|last| *last >= first_row) {
            let reason = "they had passed their retention when its windows were filled after an edit";
            db::versions::mark_incomplete(&mut transaction, rule, &(first_row..=last), reason).await?;
        }
        for times in discarded.iter().filter(|times| *times.end() >= first_row) {
            let reason = "they had been lost with a damaged file when its windows were filled after an edit";
            db::versions::mark_incomplete(&mut transaction, rule, times, reason).await?;
        }
    }
    transaction.commit().await?;
    corrector.registry_changed.send_replace(());
    Ok(())
}

struct Filled {
    state: Vec<u8>,
    /// The host will not give the right results for these by itself.
    spans: Vec<CorrectionSpan>,
    /// The earliest event time that the state can depend on.
    first_row: i64,
    /// The times of rows that were given up with damaged files.
    discarded: Vec<RangeInclusive<i64>>,
}

async fn play(corrector: Arc<Corrector>, version: Version, definitions: Definitions) -> anyhow::Result<Filled> {
    let plan = version.compile(&definitions)?;
    let (dependence, own_times) = (plan.dependence(), version.own_times());
    let inputs = replay::inputs(&plan, &definitions, &version.start)?;
    let watermark = inputs.iter().map(|input| input.watermark).min().unwrap_or(Watermark::NONE);
    // Under a stated horizon, a join keeps its rows for that much longer.
    let horizons = inputs.iter().filter(|_| dependence.is_monotonic).filter_map(|input| input.contract.late_horizon);
    let watermark = watermark.shifted(horizons.max().map_or(0, |horizon| -horizon.micros()));
    let first_result = dependence.given_before(watermark).micros().min(*own_times.start());
    let replay =
        Replay { inputs, times: dependence.rows_of(&(first_result..=i64::MAX)), takes_backfill: false, keys: None };

    let player = Player::new(&plan, vec![Listener { name: RULE, misses: None }], version.settings.state_budget())?;
    let mut player = player.with_tables_as_they_were(&plan, &definitions)?;
    // What it gives now, its host will not give again.
    let mut last_given = None;
    let note = |output: Output| {
        let times = (0..output.rows.num_rows()).map(|row| output.time(row));
        last_given = times.filter(|time| own_times.contains(time)).max().max(last_given);
        Ok(())
    };
    player.play(&corrector.repository, &replay, note).await?;

    let given = last_given.map(|last| CorrectionSpan::of_results(*own_times.start()..=last));
    let evicted = player.engine.take_forgotten(RULE).map(CorrectionSpan::of_lost_rows);
    let spans = given.into_iter().chain(evicted).collect();
    let discarded = replay::discarded_times(&corrector.repository, &replay.inputs).await?;
    Ok(Filled { state: player.engine.save(RULE)?, spans, first_row: *replay.times.start(), discarded })
}
