//! What the core offers at `/metrics`, from its tables.

use citypro_broker::Topic;
use citypro_store::Store;
use citypro_telemetry::Sample;

use crate::damage::{self, DamagedFile};
use crate::db::topics::TopicProgress;
use crate::{db, faults};

pub async fn stored(store: &Store) -> sqlx::Result<Vec<Sample>> {
    let open_alerts = db::alerts::count_open(store).await?;
    let mut connection = store.reader().await?;
    let mut samples = faults::metrics(&mut connection).await?;
    samples.push(Sample::new("citypro_core_open_alerts", "Alerts that nobody has acknowledged", open_alerts));
    let damaged = damage::damaged_files(&mut connection).await?;
    for topic in db::topics::all(&mut connection).await? {
        let Topic::Feed(feed) = &topic else { continue };
        let stored = db::event_files::extent(&mut connection, feed).await?.rows;
        let TopicProgress { missing_rows, recovered_rows, .. } = db::topics::progress(&mut connection, &topic).await?;
        let of_feed = [
            Sample::new("citypro_core_stored_rows", "Rows in the repository", stored),
            Sample::new(
                "citypro_core_missing_rows_total",
                "Rows that an edge accepted and that were lost",
                missing_rows,
            ),
            Sample::new("citypro_core_recovered_rows_total", "Missing rows that their edge sent again", recovered_rows),
        ];
        samples.extend(of_feed.map(|sample| sample.label("feed", feed)));
        samples.extend(of_damage(&damaged, feed));
    }
    Ok(samples)
}

fn of_damage(files: &[DamagedFile], feed: &str) -> [Sample; 2] {
    let own = || files.iter().filter(|file| file.feed == feed);
    let samples = [
        Sample::new("citypro_core_damaged_files", "Stored files that are set aside", own().count() as u64),
        Sample::new("citypro_core_damaged_rows", "Rows in damaged files", own().map(|file| file.rows).sum()),
    ];
    samples.map(|sample| sample.label("feed", feed))
}
