//! How large values and columns are.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

/// Whether one value of this type can be of any size.
pub fn is_unbounded(data_type: &DataType) -> bool {
    !(data_type.is_primitive() || matches!(data_type, DataType::Boolean | DataType::Null))
}

/// Nothing for a number or a time.
pub fn of_value(value: &ScalarValue) -> usize {
    match value.try_as_str() {
        Some(text) => text.map_or(0, str::len),
        None => value.size().saturating_sub(size_of::<ScalarValue>()),
    }
}

/// What a copy of the column would take. Its buffers may be far larger, if it is a slice.
pub fn copied_bytes(column: &dyn Array) -> usize {
    match column.data_type() {
        DataType::Utf8 => {
            let offsets = column.as_string::<i32>().value_offsets();
            (offsets[column.len()] - offsets[0]) as usize + size_of_val(offsets)
        }
        DataType::Utf8View => column.as_string_view().lengths().map(|length| length as usize + size_of::<u128>()).sum(),
        DataType::Struct(_) => column.as_struct().columns().iter().map(|member| copied_bytes(member)).sum(),
        DataType::List(_) => {
            let (offsets, items) = (column.as_list::<i32>().value_offsets(), column.as_list::<i32>().values());
            copied_bytes(&items.slice(offsets[0] as usize, (offsets[column.len()] - offsets[0]) as usize))
        }
        _ => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()),
    }
}

/// The text that taking these rows of a column would copy.
pub fn taken_bytes(column: &dyn Array, rows: &[u32]) -> usize {
    let Some(text) = column.as_string_opt::<i32>() else { return 0 };
    rows.iter().map(|row| text.value_length(*row as usize) as usize).sum()
}

/// What one more copy of the column's largest value would take. Copies of a view share its text.
pub fn widest_value(column: &dyn Array) -> usize {
    match column.data_type() {
        DataType::Utf8 => column.as_string::<i32>().offsets().lengths().max().unwrap_or(0),
        DataType::Utf8View | DataType::BinaryView => size_of::<u128>(),
        DataType::Struct(_) => column.as_struct().columns().iter().map(|member| widest_value(member)).sum(),
        other if is_unbounded(other) => {
            (0..column.len()).map(|row| copied_bytes(&column.slice(row, 1))).max().unwrap_or(0)
        }
        other => other.primitive_width().unwrap_or(1),
    }
}
