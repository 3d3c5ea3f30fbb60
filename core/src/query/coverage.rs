//! How complete a stored feed is, so that missing data is not mistaken for a quiet month.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use chrono::Timelike;
use chrono_tz::Tz;
use citypro_model::Contract;
use citypro_model::api::{Coverage, DayCount, Feed, Gap};
use citypro_model::time::{MICROS_PER_SECOND, instant};
use datafusion::functions::expr_fn::date_trunc;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::cast;
use datafusion::prelude::{ident, lit};

use super::blame::blame;
use super::service::Queries;
use crate::error::Result;
use crate::registry::{feed_health, feeds};
use crate::repository::StoredFeed;
use crate::user::User;

const HOUR: i64 = 3_600 * MICROS_PER_SECOND;
/// At a steady rate, a span that should have this many has none by chance once in 20,000 times.
const FEWEST_ROWS_MISSED: f64 = 10.0;

/// Rows by the start of each of the city's hours that has any.
async fn hourly_counts(queries: Arc<Queries>, contract: Contract) -> Result<BTreeMap<i64, u64>> {
    let (zone, time) = (queries.city.zone(), ident(contract.time.clone().context("the feed has no event time")?));
    let feed = StoredFeed::new(queries.store.clone(), contract, i64::MIN..=i64::MAX).in_zone(zone);
    let hour = cast(date_trunc(lit("hour"), time), DataType::Int64);
    let hours = feed.latest(&queries.context()?)?.aggregate(vec![hour], vec![count(lit(1))])?;
    let mut counts = BTreeMap::new();
    for batch in hours.collect().await.map_err(blame)? {
        let [hours, rows] = [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
        counts.extend(hours.iter().copied().zip(rows.iter().map(|rows| rows.cast_unsigned())));
    }
    Ok(counts)
}

/// What an hour usually has is the mean for that time of day, over the days that have rows.
fn days_and_gaps(counts: &BTreeMap<i64, u64>, zone: Tz) -> (Vec<DayCount>, Vec<Gap>) {
    let local = |time: i64| instant(time).with_timezone(&zone);
    let (mut days, mut by_hour) = (BTreeMap::new(), [0; 24]);
    for (hour, rows) in counts {
        *days.entry(local(*hour).date_naive()).or_default() += rows;
        by_hour[local(*hour).hour() as usize] += rows;
    }
    let usual = by_hour.map(|rows| rows as f64 / days.len() as f64);
    let gaps = counts.keys().zip(counts.keys().skip(1)).filter_map(|(before, after)| {
        let (from, hours) = (before + HOUR, (after - before) / HOUR - 1);
        let odd_hours: f64 = (0..hours % 24).map(|hour| usual[local(from + hour * HOUR).hour() as usize]).sum();
        let expected = (hours / 24) as f64 * usual.iter().sum::<f64>() + odd_hours;
        (expected >= FEWEST_ROWS_MISSED).then(|| Gap {
            from: instant(from),
            to: instant(*after),
            expected_rows: expected.round() as u64,
        })
    });
    let gaps = gaps.collect();
    (days.into_iter().map(|(day, rows)| DayCount { day, rows }).collect(), gaps)
}

pub async fn coverage(queries: &Arc<Queries>, user: &User, name: String) -> Result<Coverage> {
    let contract = feeds::require_contract(&mut *queries.store.reader().await?, &name).await?;
    let counting = async {
        user.require_feed(&name)?;
        let feed = feed_health::describe(&queries.store).await?.into_iter().find(|feed| feed.name == name);
        let Feed { missing, backlog, .. } = feed.context("the feed has gone")?;
        let retention = contract.retention.map(|span| span.to_string());
        let (days, gaps) =
            days_and_gaps(&queries.run(hourly_counts(queries.clone(), contract)).await?, queries.city.zone());
        let rows = days.len();
        Ok((Coverage { days, gaps, missing, backlog, retention }, rows))
    };
    let access =
        queries.access_log.view(user, &format!("the daily counts of {name}"), "checking that the data is complete");
    access.at([&name]).disclose(counting).await
}
