//! Silences. An alert that one holds is still stored and counted, and disturbs nobody until the silence ends.

use citypro_model::api::{AlertStatus, Silence};
use citypro_model::time::instant;
use sqlx::AnyConnection;

use super::finding::Finding;
use crate::atlas::{self, Atlas};
use crate::db;
use crate::db::alerts::AlertRecord;
use crate::db::silences::StoredSilence;
use crate::user::User;

/// Those in force.
pub struct Silences(Vec<StoredSilence>);

impl Silences {
    pub async fn load(connection: &mut AnyConnection) -> sqlx::Result<Self> {
        db::silences::in_force(connection).await.map(Self)
    }

    /// The id of a silence that covers every result of an open alert, if none holds it yet.
    pub async fn over(
        &self,
        connection: &mut AnyConnection,
        atlas: &Atlas,
        record: &AlertRecord,
        now: i64,
    ) -> sqlx::Result<Option<String>> {
        let alert = &record.alert;
        if alert.status != AlertStatus::Open || alert.silence.is_some() {
            return Ok(None);
        }
        let matches = |StoredSilence { silence: Silence { terms, .. }, feeds }: &&StoredSilence| {
            terms.until > instant(now)
                && record.feeds.iter().all(|feed| feeds.contains(feed))
                && terms.rule.as_ref().is_none_or(|rule| *rule == alert.rule)
                && (terms.key.is_none() || terms.key == alert.key)
                && terms.area.as_ref().is_none_or(|area| atlas::is_in(area, alert))
        };
        for StoredSilence { silence, .. } in Vec::from_iter(self.0.iter().rev().filter(matches)) {
            let covers_all = match silence.terms.area.as_ref().filter(|_| alert.count > 1) {
                Some(area) => db::results::places(connection, &alert.id)
                    .await?
                    .into_iter()
                    .all(|place| atlas.contains(area, place)),
                None => true,
            };
            if covers_all {
                return Ok(Some(silence.id.clone()));
            }
        }
        Ok(None)
    }

    /// Whether a finding may join an alert of its own rule and key that this silence holds. If the silence has just
    /// ended, that alert is about to call for attention.
    pub fn covers(&self, id: &str, atlas: &Atlas, finding: &Finding) -> bool {
        self.0.iter().find(|own| own.silence.id == id).is_none_or(|StoredSilence { silence, feeds }| {
            finding.feeds.iter().all(|feed| feeds.contains(feed))
                && silence.terms.area.as_ref().is_none_or(|area| atlas.contains(area, finding.place))
        })
    }

    /// A rule's name and key are for those who may see its alerts. An area may hold anyone's, so anyone sees it.
    pub fn seen_by<'a>(&'a self, user: &'a User) -> impl Iterator<Item = &'a StoredSilence> {
        self.0.iter().filter(|own| own.silence.terms.rule.is_none() || user.may_read_all(&own.feeds))
    }
}
