//! `MAX_BY` and `MIN_BY`, as rules have them. Rows with no rank are left out. Among equal ranks the least value wins,
//! and a null last, so the answer does not depend on the order in which rows are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

pub fn functions() -> [AggregateUDF; 2] {
    let signature = || Signature::user_defined(Volatility::Immutable);
    [false, true].map(|is_max| AggregateUDF::new_from_impl(Ranking { is_max, signature: signature() }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Ranking {
    is_max: bool,
    signature: Signature,
}

impl Ranking {
    fn start(&self, arguments: &AccumulatorArgs, is_sliding: bool) -> Result<Box<dyn Accumulator>> {
        let types = [0, 1].map(|index| arguments.expr_fields[index].data_type().clone());
        let order = |index: usize, descending| {
            SortField::new_with_options(types[index].clone(), SortOptions { descending, nulls_first: false })
        };
        let converter = RowConverter::new(vec![order(1, self.is_max), order(0, false)])?;
        Ok(Box::new(Candidates { converter, types, is_sliding, counts: BTreeMap::new() }))
    }
}

impl AggregateUDFImpl for Ranking {
    fn name(&self) -> &str {
        if self.is_max { "max_by" } else { "min_by" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let plain =
            |own: &DataType| if let DataType::Dictionary(_, values) = own { (**values).clone() } else { own.clone() };
        let name = self.name().to_uppercase();
        match given {
            [_, DataType::Struct(_)] => plan_err!("`{name}` ranks by values that have an order, and this is a place"),
            [value, rank] => Ok(vec![plain(value), plain(rank)]),
            _ => plan_err!("`{name}` takes a value, and what to rank its rows by"),
        }
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(given[0].clone())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |(part, own): (&str, &FieldRef)| {
            Arc::new(Field::new(format!("{}[{part}]", arguments.name), own.data_type().clone(), true))
        };
        Ok(["value", "rank"].into_iter().zip(arguments.input_fields).map(field).collect())
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.start(&arguments, false)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.start(&arguments, true)
    }
}

#[derive(Debug)]
struct Candidates {
    /// Of a rank and its value, so that the best is the least.
    converter: RowConverter,
    /// The value's, and the rank's.
    types: [DataType; 2],
    /// Rows will be taken out again, so all are kept, and not only the best.
    is_sliding: bool,
    counts: BTreeMap<OwnedRow, usize>,
}

impl Candidates {
    /// The arguments' rows, and which of them have a rank.
    fn convert(&self, arguments: &[ArrayRef]) -> Result<(Rows, impl Iterator<Item = usize> + use<>)> {
        let ranks = match arguments[1].as_primitive_opt::<Float64Type>() {
            // One zero and one NaN.
            Some(ranks) => {
                Arc::new(ranks.unary::<_, Float64Type>(|rank| if rank.is_nan() { f64::NAN } else { rank + 0.0 }))
            }
            None => arguments[1].clone(),
        };
        let nulls = ranks.logical_nulls();
        let ranked = (0..ranks.len()).filter(move |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
        Ok((self.converter.convert_columns(&[ranks, arguments[0].clone()])?, ranked))
    }
}

impl Accumulator for Candidates {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let (rows, ranked) = self.convert(arguments)?;
        let ranked = ranked.map(|row| rows.row(row));
        if self.is_sliding {
            ranked.for_each(|row| *self.counts.entry(row.owned()).or_default() += 1);
        } else if let Some(best) = ranked.chain(self.counts.keys().map(OwnedRow::row)).min() {
            self.counts = BTreeMap::from([(best.owned(), 1)]);
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let (rows, ranked) = self.convert(arguments)?;
        for row in ranked.map(|row| rows.row(row).owned()) {
            match self.counts.get_mut(&row) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.counts.remove(&row)),
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.is_sliding
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(best) = self.counts.keys().next() else {
            return self.types.iter().map(ScalarValue::try_from).collect();
        };
        let columns = self.converter.convert_rows([best.row()])?;
        columns.iter().rev().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.state()?.swap_remove(0))
    }

    fn size(&self) -> usize {
        let rows = self.counts.keys().map(|row| size_of::<(OwnedRow, usize)>() + row.as_ref().len());
        size_of::<Self>() + self.converter.size() + rows.sum::<usize>()
    }
}
