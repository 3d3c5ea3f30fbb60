//! What a rule's host never judged, or never told of, is judged from the repository. What cannot be read is told of.

use citypro_broker::envelope::Change::Insert;
use citypro_broker::{Envelope, Topic, results};
use citypro_model::city::AlertSettings;
use citypro_model::position::{FeedPosition, Stamp};
use citypro_model::result::{RuleProgress, RuleVersion};
use citypro_model::time::{MICROS_PER_SECOND, Watermark, now};
use citypro_testing::{of_next_format, settles_at};
use serde_json::json;

use crate::harness::{TestCore, envelope};
use crate::news::news;

citypro_testing::on_both_databases!(
    a_row_that_is_sent_again_after_an_edit_is_judged_by_the_version_that_owns_it,
    an_edit_finds_the_unread_rows_of_an_edge_whose_clock_has_gone_back,
    the_rows_of_a_lost_report_of_progress_are_judged,
    a_topic_that_cannot_be_read_raises_an_alert_and_one_that_can_again_clears_it,
);

fn row(id: u64) -> Envelope {
    envelope(id, Insert, &format!("{id},2025-03-01T10:00:00Z,note {id},"))
}

impl TestCore {
    async fn edit_noted(&self) {
        let sql = "SELECT id, note, note AS level FROM calls WHERE id >= 0";
        self.api.succeed("PUT", "rules/noted", json!({ "sql": sql })).await;
    }

    async fn has_raised(&self, ids: &[u64]) {
        settles_at(ids.to_vec(), async || {
            let alerts = self.api.items("alerts?rule=noted").await;
            let mut ids = Vec::from_iter(alerts.iter().filter_map(|alert| alert["data"]["id"].as_u64()));
            ids.sort_unstable();
            ids
        })
        .await;
    }

    async fn report_progress(&self, rule: &RuleVersion, position: FeedPosition, follows: u64) {
        let progress = RuleProgress {
            rules: vec![rule.clone()],
            results_given: vec![0],
            watermark: Watermark::at(0),
            newest: 0,
            positions: [("calls".into(), position)].into(),
            gaps: Vec::new(),
            follows,
        };
        self.publish_signed(&Topic::Alerts, &results::encode_progress(&[progress]).unwrap()[0]).await;
    }
}

async fn a_row_that_is_sent_again_after_an_edit_is_judged_by_the_version_that_owns_it(postgres: Option<String>) {
    let (core, _) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    core.publish(row(0)).await;
    core.publish(row(2)).await;
    core.has_stored(2).await;
    core.edit_noted().await;
    core.has_raised(&[0, 2]).await;

    core.publish(row(1)).await;
    core.has_raised(&[0, 1, 2]).await;
}

async fn an_edit_finds_the_unread_rows_of_an_edge_whose_clock_has_gone_back(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let ahead = Stamp { clock: Watermark::at(now() + 3_600 * MICROS_PER_SECOND), ..row(0).stamp };
    let mut read = FeedPosition::default();
    read.admit(&ahead, 0);
    core.publish(Envelope::empty(ahead)).await;
    core.publish(row(0)).await;
    core.has_stored(1).await;
    core.report_progress(&rule, read, 0).await;
    // It shows that the progress has been taken.
    core.report(&[news(&rule, 9, "smoke", "")]).await;
    core.has_raised(&[9]).await;

    core.edit_noted().await;
    settles_at(1, async || {
        core.api.items("alerts?rule=noted").await.iter().filter(|alert| alert["data"]["id"] == 0).count()
    })
    .await;
}

async fn the_rows_of_a_lost_report_of_progress_are_judged(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    core.publish(row(0)).await;
    core.has_stored(1).await;
    let at = |offset| FeedPosition { offset, ..FeedPosition::default() };
    core.report_progress(&rule, at(1), 0).await;
    core.report_progress(&rule, at(3), 2).await;
    core.has_raised(&[0]).await;
}

async fn a_topic_that_cannot_be_read_raises_an_alert_and_one_that_can_again_clears_it(postgres: Option<String>) {
    let (core, rule) = TestCore::in_harbour_city(postgres, AlertSettings::default()).await;
    let outage = sqlx::query("INSERT INTO topic_outages (topic, since) VALUES ('citypro.alerts', 0)");
    outage.execute(&mut *core.store.writer().await.unwrap()).await.unwrap();
    core.publish_signed(&Topic::Feed("calls".into()), &of_next_format(&row(0).encode().unwrap())).await;
    let failing = async || core.titles("queue=waiting&rule=platform.storage_failing").await;
    settles_at(true, async || failing().await.contains(&"Alerts cannot be stored".to_owned())).await;

    core.report(&[news(&rule, 1, "smoke", "")]).await;
    settles_at(["Rows of calls cannot be stored"], failing).await;
    assert_eq!(core.api.feed("calls").await["state"], "failing");
}
