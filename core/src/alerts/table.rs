//! The alerts that a user may see, as a table for SQL.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use citypro_model::api::Alert;
use citypro_model::schema::point_fields;
use citypro_store::{Store, json};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryStreamExt, stream};
use sqlx::AnyConnection;
use tokio::runtime::Handle;

use super::visibility::{feeds_of, visible_to};
use crate::audit::FeedsSeen;
use crate::db::alert_search::Visible;
use crate::error::Result;
use crate::user::User;

const PAGE_ROWS: usize = 2_000;

pub fn schema(zone: Tz) -> SchemaRef {
    batch_of(&[], zone).schema()
}

/// `seen` is given the feeds of the alerts that are read.
pub async fn for_user(
    connection: &mut AnyConnection,
    store: &Store,
    zone: Tz,
    user: &User,
    seen: FeedsSeen,
) -> Result<Arc<dyn TableProvider>> {
    let visible = visible_to(connection, user).await?;

    let pages =
        Pages { schema: schema(zone), server: citypro_sql::server(), store: store.clone(), visible, zone, seen };
    Ok(Arc::new(StreamingTable::try_new(pages.schema.clone(), vec![Arc::new(pages)])?))
}

#[derive(Debug, Clone)]
struct Pages {
    schema: SchemaRef,
    server: Handle,
    store: Store,
    visible: Visible,
    zone: Tz,
    seen: FeedsSeen,
}

impl Pages {
    async fn after(self, id: String) -> anyhow::Result<Option<(RecordBatch, String)>> {
        let fetching = async move { self.visible.after_id(&self.store, &id, PAGE_ROWS).await };
        let records = self.server.spawn(fetching).await??;
        self.seen.add(feeds_of(&records));
        let alerts = Vec::from_iter(records.into_iter().map(|record| record.alert));
        Ok(alerts.last().map(|last| (batch_of(&alerts, self.zone), last.id.clone())))
    }
}

impl PartitionStream for Pages {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let pages = self.clone();
        let batches = stream::try_unfold(String::new(), move |id| pages.clone().after(id));
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            batches.map_err(|error| DataFusionError::External(error.into())),
        ))
    }
}

fn batch_of(alerts: &[Alert], zone: Tz) -> RecordBatch {
    let text =
        |value: fn(&Alert) -> Option<String>| Arc::new(alerts.iter().map(value).collect::<StringArray>()) as ArrayRef;
    let time = |value: fn(&Alert) -> DateTime<Utc>| {
        let times =
            TimestampMicrosecondArray::from_iter_values(alerts.iter().map(|alert| value(alert).timestamp_micros()));
        Arc::new(times.with_timezone(zone.name())) as ArrayRef
    };
    let places = || alerts.iter().map(|alert| alert.place);
    let lons: Float64Array = places().map(|place| Some(place?.lon)).collect();
    let lats: Float64Array = places().map(|place| Some(place?.lat)).collect();
    let place = StructArray::new(
        point_fields(),
        vec![Arc::new(lons), Arc::new(lats)],
        Some(places().map(|place| place.is_some()).collect()),
    );
    let columns = [
        ("id", text(|alert| Some(alert.id.clone()))),
        ("rule", text(|alert| Some(alert.rule.clone()))),
        ("title", text(|alert| Some(alert.title.clone()))),
        ("severity", text(|alert| json::to_word(&alert.severity).ok())),
        ("status", text(|alert| json::to_word(&alert.status).ok())),
        ("outcome", text(|alert| json::to_word(&alert.outcome?).ok())),
        ("owner", text(|alert| alert.owner.clone())),
        ("time", time(|alert| alert.time)),
        ("last_time", time(|alert| alert.last_time)),
        ("raised_at", time(|alert| alert.raised_at)),
        ("results", Arc::new(Int64Array::from_iter_values(alerts.iter().map(|alert| alert.count.cast_signed())))),
        ("historic", Arc::new(alerts.iter().map(|alert| Some(alert.historic)).collect::<BooleanArray>())),
        ("place", Arc::new(place)),
        ("data", text(|alert| Some(alert.data.text().to_owned()))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .expect("the columns are of one length")
}
