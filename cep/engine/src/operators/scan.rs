//! The leaves of a plan.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::TimestampMicrosecondType;
use citypro_model::schema::{UTC, timestamp_type};
use citypro_model::time::Watermark;
use datafusion::common::{Result, exec_datafusion_err};

use super::{Arrival, Context, Emit, Event, Operator, Progress};
use crate::data::{Batch, Origins, RowId, Selection, conform};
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
}

impl Operator for FeedScan {
    fn read(&mut self, context: &mut Context, emit: Emit) -> Result<()> {
        let Event::Rows(arrival) = context.event else { return Ok(()) };
        if arrival.feed != self.feed {
            return Ok(());
        }
        let Arrival { batch, source, first_sequence, sequences, selection, .. } = arrival;
        let times = batch.column_by_name(&self.time_field);
        let times = times.ok_or_else(|| exec_datafusion_err!("`{}` came without `{}`", self.feed, self.time_field))?;
        let converted;
        let times = match times.as_primitive_opt::<TimestampMicrosecondType>() {
            Some(times) if times.timezone() == Some(UTC) => times,
            _ => {
                converted = conform(times, &timestamp_type())?;
                converted.as_primitive()
            }
        };

        let (columns, values) = (columns(batch, &self.fields, selection)?, times.values());
        let origins = match sequences {
            Some(sequences) => Origins::of(sequences.iter().map(|sequence| RowId { source, sequence: *sequence })),
            None => Origins::consecutive(RowId { source, sequence: first_sequence }, values.len()),
        };
        let rows = match selection {
            None => Batch { columns, times: values.to_vec(), origins },
            Some(Selection { rows, .. }) => {
                let times = rows.iter().map(|row| values[*row as usize]).collect();
                Batch { columns, times, origins: origins.take(rows) }
            }
        };
        let timely = context.watermark(&self.feed).micros()..Watermark::END.micros();
        if times.null_count() == 0 && rows.times.iter().all(|time| timely.contains(time)) {
            emit(context, rows);
            return Ok(());
        }

        // Operators rely on this, so a caller's mistake stops here.
        let is_timely = |row: &u32| {
            let row = selection.map_or(*row, |selection| selection.rows[*row as usize]) as usize;
            times.is_valid(row) && timely.contains(&values[row])
        };
        let kept: Vec<u32> = (0..rows.len() as u32).filter(is_timely).collect();
        for _ in kept.len()..rows.len() {
            context.health.fault(format_args!("a row of `{}` has no time, or one behind the watermark", self.feed));
        }
        emit(context, rows.retain(&kept)?);
        Ok(())
    }

    fn advance(&mut self, _: &[Progress], context: &mut Context, _: Emit) -> Result<Progress> {
        Ok(Progress::at(context.watermark(&self.feed)))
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
        let origins = Origins::consecutive(RowId::unsourced(0), table.num_rows());
        let batch =
            Batch { columns: columns(table, &self.fields, None)?, times: vec![time; table.num_rows()], origins };
        emit(context, batch);
        Ok(())
    }
}

/// Fields are found by name, so a feed can gain some. Rows from before a field was added have nulls in it.
pub fn columns(
    batch: &RecordBatch,
    fields: &[(Column, String)],
    selection: Option<Selection>,
) -> Result<Vec<ArrayRef>> {
    let mut columns = Vec::with_capacity(fields.len());
    for (Column { data_type, .. }, name) in fields {
        let values = match (batch.schema_ref().column_with_name(name), selection) {
            (None, _) => new_null_array(data_type, selection.map_or(batch.num_rows(), |chosen| chosen.rows.len())),
            (Some((column, _)), Some(selection)) => selection.of_column(batch, column)?,
            (Some((column, _)), None) => batch.column(column).clone(),
        };
        columns.push(if values.data_type() == data_type { values } else { conform(&values, data_type)? });
    }
    Ok(columns)
}
