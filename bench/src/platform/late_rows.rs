//! What a trickle of late rows, and correcting the alerts for them, costs the whole path.

use std::time::Instant;

use anyhow::Context;
use citypro_runtime::blocking;
use citypro_testing::settles_at;

use super::provider::time_of;
use super::site::{Layout, Site, rows_in_closed_windows};
use super::{RUNS, Size, end_to_end, median};
use crate::target::Bound::AtLeast;
use crate::target::Target;

const ONE_LATE_IN: u64 = 100;

pub async fn run(size: Size) -> anyhow::Result<Vec<Target>> {
    let mut ratios = Vec::new();
    println!("million rows a second: in order  1% late  seconds until corrected");
    for _ in 0..RUNS {
        let in_order = end_to_end::rate(size.rows).await?;
        let (with_late_rows, correcting) = rate_and_delay(size.rows).await?;
        println!("{:31.2} {:8.2} {correcting:24.1}", in_order / 1e6, with_late_rows / 1e6);
        ratios.push(with_late_rows / in_order);
    }
    let what = "Late rows: rate with 1% late, in times that with none".into();
    Ok(vec![Target { what, figure: median(ratios), bound: AtLeast(0.8) }])
}

/// In rows a second, and the seconds from then until every alert counts the late rows of its window.
async fn rate_and_delay(rows: u64) -> anyhow::Result<(f64, f64)> {
    let site = Site::start(Layout::default()).await?;
    let (provider, start) = (site.provider(0)?.with_one_late_in(ONE_LATE_IN), Instant::now());
    let rows = blocking(move || provider.flood(rows)?.finish()).await?;
    site.has_stored(rows).await?;
    site.has_alerted(rows).await;
    let (rate, stored_at) = (rows as f64 / start.elapsed().as_secs_f64(), Instant::now());

    let [from, to] =
        [0, rows_in_closed_windows(rows)].map(|row| citypro_model::time::instant(time_of(row).cast_signed() * 1000));
    let sql = format!(
        "SELECT COUNT(*) FROM trades WHERE symbol = 'S0' AND at >= '{}' AND at < '{}'",
        from.to_rfc3339(),
        to.to_rfc3339()
    );
    let stored = site.api.query(&sql).await[0][0].as_u64().context("the query gave no count")?;
    let counted = async || {
        tokio::time::sleep(super::site::POLL).await;
        site.api
            .items("alerts?rule=busy&limit=1000")
            .await
            .iter()
            .filter_map(|alert| alert["data"]["trades"].as_u64())
            .sum::<u64>()
    };
    settles_at(stored, counted).await;
    Ok((rate, stored_at.elapsed().as_secs_f64()))
}
