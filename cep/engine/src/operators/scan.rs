//! The leaves of a plan.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::TimestampMicrosecondType;
use citypro_model::schema::timestamp_type;
use datafusion::common::{Result, exec_datafusion_err};

use super::{Context, Emit, Event, Operator, Progress};
use crate::data::{Batch, Origin, RowId, conform};
use crate::plan::Column;

pub struct FeedScan {
    feed: String,
    time_field: String,
    fields: Vec<(Column, String)>,
}

impl FeedScan {
    pub fn new(feed: &str, time_field: &str, fields: &[(Column, String)]) -> Self {
        Self { feed: feed.into(), time_field: time_field.into(), fields: fields.to_vec() }
    }

    fn watermark(&self, context: &Context) -> i64 {
        context.watermarks.get(&self.feed).copied().unwrap_or(i64::MIN)
    }
}

impl Operator for FeedScan {
    fn read(&mut self, context: &mut Context, emit: Emit) -> Result<()> {
        let Event::Rows(arrival) = context.event else { return Ok(()) };
        if arrival.feed != self.feed {
            return Ok(());
        }
        let times = arrival.batch.column_by_name(&self.time_field);
        let times = times.ok_or_else(|| exec_datafusion_err!("`{}` came without `{}`", self.feed, self.time_field))?;
        let times = conform(times, &timestamp_type())?;
        let times = times.as_primitive::<TimestampMicrosecondType>();

        let mut rows = arrival.selection.map_or_else(|| (0..times.len() as u32).collect(), <[u32]>::to_vec);
        let timely = self.watermark(context)..i64::MAX;
        // Operators rely on this, so a caller's mistake stops here.
        rows.retain(|row| {
            let is_timely = times.is_valid(*row as usize) && timely.contains(&times.value(*row as usize));
            if !is_timely {
                context.health.fault(format_args!("a row of `{}` has no time, or one behind the watermark", self.feed));
            }
            is_timely
        });
        let row_id =
            |row: u32| RowId { source: arrival.source, sequence: arrival.first_sequence.wrapping_add(row.into()) };
        let origins = rows.iter().map(|row| Origin::of(row_id(*row))).collect();
        let times = rows.iter().map(|row| times.value(*row as usize)).collect();
        let mut columns = columns(arrival.batch, &self.fields)?;
        if rows.len() < arrival.batch.num_rows() {
            columns = Batch::take_columns(&columns, rows.into())?;
        }
        emit(context, Batch { columns, times, origins });
        Ok(())
    }

    fn advance(&mut self, _: &[Progress], context: &mut Context, _: Emit) -> Result<Progress> {
        Ok(Progress::at(self.watermark(context)))
    }
}

pub struct TableScan {
    name: String,
    fields: Vec<(Column, String)>,
}

impl TableScan {
    pub fn new(name: &str, fields: &[(Column, String)]) -> Self {
        Self { name: name.into(), fields: fields.to_vec() }
    }
}

impl Operator for TableScan {
    fn read(&mut self, context: &mut Context, emit: Emit) -> Result<()> {
        let Event::Tables { time } = context.event else { return Ok(()) };
        let Some(table) = context.tables.at(&self.name, time) else { return Ok(()) };
        let origins = (0..table.num_rows() as u64).map(|row| Origin::of(RowId::unsourced(row))).collect();
        let batch = Batch { columns: columns(table, &self.fields)?, times: vec![time; table.num_rows()], origins };
        emit(context, batch);
        Ok(())
    }
}

/// Fields are found by name, so a feed can gain some. Rows from before a field was added have nulls in it.
fn columns(rows: &RecordBatch, fields: &[(Column, String)]) -> Result<Vec<ArrayRef>> {
    let columns = fields.iter().map(|(column, name)| match rows.column_by_name(name) {
        Some(values) => Ok(conform(values, &column.data_type)?),
        None => Ok(new_null_array(&column.data_type, rows.num_rows())),
    });
    columns.collect()
}
