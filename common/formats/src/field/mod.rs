//! Reads one field of a contract from a record's cells.

mod by_column;

use chrono_tz::Tz;
use citypro_model::contract::{Calendar, Column, DecimalMark, Field, FieldType, OnError};

pub(crate) use self::by_column::Trial;
use crate::cell::conventions::{Conventions, Votes};
use crate::cell::minute::Minute;
use crate::cell::number::{parse_decimal, parse_float, parse_int};
use crate::cell::point::{PointReader, Position, parse_one_cell};
use crate::cell::time::{Instant, TimeReader, UnknownTimeFormat};
use crate::cell::{Fault, is_null_word, parse_bool, with_ascii_digits};
use crate::constraints::{ConstraintError, Constraints};
use crate::crs::CrsError;
use crate::error::quoted;
use crate::record::{Row, Spelling};
use crate::source::Layout;

/// The index of a column that the input lacks. Such a cell reads as empty.
const ABSENT: usize = usize::MAX;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Value {
    Null,
    /// The record's cell of this index, which is not copied until its row is accepted.
    Text(usize),
    Int(i64),
    Float(f64),
    Decimal(i128),
    Bool(bool),
    Time(Instant),
    Point(Position),
}

enum Parser {
    Text,
    Int,
    Float,
    Decimal(i8),
    Bool,
    Time(TimeReader),
    Point(PointReader),
}

impl Parser {
    /// Reads a value that the contract itself names, which no provider's locale or format governs.
    fn parse_literal(&self, text: &str, zone: Tz) -> Result<Value, Fault> {
        let (typed, votes) = (Spelling::Typed, &mut Votes::default());
        match self {
            Self::Int => parse_int(text, typed, votes).map(Value::Int),
            Self::Float => parse_float(text, typed, votes).map(Value::Float),
            Self::Decimal(scale) => parse_decimal(text, typed, votes, *scale).map(Value::Decimal),
            Self::Time(_) => {
                TimeReader::usual(Some(Calendar::Gregorian), zone).parse(text, typed, votes, None).map(Value::Time)
            }
            Self::Text | Self::Bool | Self::Point(_) => Ok(Value::Text(ABSENT)),
        }
    }
}

/// Why no row can be read by a field as the contract has it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FieldSettingError {
    #[error(transparent)]
    TimeFormat(#[from] UnknownTimeFormat),
    #[error(transparent)]
    Crs(#[from] CrsError),
    #[error(transparent)]
    Constraint(#[from] ConstraintError),
}

/// Why one row must be refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CellError {
    #[error("{column} has no value, and is required")]
    Missing { column: String },
    #[error("{column} is {cell}, which {fault}")]
    Invalid { column: String, cell: String, fault: Fault },
}

pub(crate) struct FieldReader {
    pub field: Field,
    required: bool,
    parser: Parser,
    constraints: Option<Constraints>,
    /// Where this field's columns start among those wanted of the source.
    first_column: usize,
    cells: Vec<usize>,
    /// Several cells of one timestamp, side by side.
    joined: String,
    /// This field's time in the last accepted row.
    pub previous_time: Option<i64>,
    /// Whether a row says anything of the time of the next.
    pub is_in_order: bool,
    minute: Option<Minute>,
}

impl FieldReader {
    pub fn new(field: &Field, required: bool, zone: Tz, first_column: usize) -> Result<Self, FieldSettingError> {
        let parser = match field.kind {
            FieldType::Text => Parser::Text,
            FieldType::Int => Parser::Int,
            FieldType::Float => Parser::Float,
            FieldType::Decimal => Parser::Decimal(field.scale().cast_signed()),
            FieldType::Bool => Parser::Bool,
            FieldType::Timestamp => Parser::Time(TimeReader::new(field.format.as_deref(), field.calendar, zone)?),
            FieldType::Point => Parser::Point(PointReader::new(field.crs.as_deref())?),
        };
        let constraints = Constraints::of(field, |text| parser.parse_literal(text, zone))?;
        let cells = vec![ABSENT; field.columns().len()];
        Ok(Self {
            field: field.clone(),
            required,
            parser,
            constraints,
            first_column,
            cells,
            joined: String::new(),
            previous_time: None,
            is_in_order: true,
            minute: None,
        })
    }

    pub fn bind(&mut self, layout: Layout) {
        for (offset, cell) in self.cells.iter_mut().enumerate() {
            *cell = layout.cell_of(self.first_column + offset).unwrap_or(ABSENT);
        }
    }

    /// Takes in the time of an accepted row.
    pub fn follow(&mut self, time: i64) {
        self.previous_time = Some(time).filter(|_| self.is_in_order);
    }

    pub fn read(&mut self, record: &impl Row, conventions: &mut Conventions) -> Result<Value, CellError> {
        let value = self.parse(record, conventions).and_then(|value| match &self.constraints {
            Some(constraints) if !matches!(value, Value::Null) => {
                constraints.check(value, record.cell(self.cells[0])).map(|()| value)
            }
            _ => Ok(value),
        });
        match value {
            Ok(Value::Null) if self.required => Err(CellError::Missing { column: self.provider_name() }),
            Ok(value) => Ok(value),
            Err(_) if self.field.on_error == OnError::Null && !self.required => Ok(Value::Null),
            Err(fault) => {
                let cells: Vec<&str> = self.cells.iter().map(|&cell| record.cell(cell)).collect();
                Err(CellError::Invalid { column: self.provider_name(), cell: quoted(cells.join(" ").trim()), fault })
            }
        }
    }

    fn provider_name(&self) -> String {
        let name = |column: &Column| match column {
            Column::Name(_) => column.to_string(),
            Column::Position(_) => format!("column {column}"),
        };
        self.field.columns().iter().map(name).collect::<Vec<_>>().join(" with ")
    }

    fn is_null(&self, text: &str) -> bool {
        text.is_empty()
            || (self.field.kind != FieldType::Text && is_null_word(text))
            || self.field.nulls.iter().any(|null| null.trim() == text)
    }

    fn parse(&mut self, record: &impl Row, conventions: &mut Conventions) -> Result<Value, Fault> {
        let (text, mut spelling) = (record.cell(self.cells[0]), record.spelling(self.cells[0]));
        if self.cells.len() > 1 {
            let nulls = self.cells.iter().filter(|&&cell| self.is_null(record.cell(cell))).count();
            if nulls == self.cells.len() || (nulls > 0 && self.field.kind == FieldType::Point) {
                return Ok(Value::Null);
            } else if nulls > 0 {
                return Err("is only a part of a time".into());
            }
        } else if self.is_null(text) {
            return Ok(Value::Null);
        }
        let plain = if matches!(self.parser, Parser::Text) { text.into() } else { with_ascii_digits(text) };
        let mut text = &*plain;
        let mut stated_mark = self.field.decimal_mark.map(|mark| Votes::settled(mark == DecimalMark::Comma));
        let decimal_comma = stated_mark.as_mut().unwrap_or(&mut conventions.decimal_comma);
        Ok(match &self.parser {
            Parser::Text => Value::Text(self.cells[0]),
            Parser::Int => Value::Int(parse_int(text, spelling, decimal_comma)?),
            Parser::Float => Value::Float(parse_float(text, spelling, decimal_comma)?),
            Parser::Decimal(scale) => Value::Decimal(parse_decimal(text, spelling, decimal_comma, *scale)?),
            Parser::Bool => Value::Bool(parse_bool(text)?),
            Parser::Time(reader) => {
                if self.cells.len() > 1 {
                    self.joined.clear();
                    self.joined
                        .extend(self.cells.iter().flat_map(|&cell| [with_ascii_digits(record.cell(cell)), " ".into()]));
                    text = self.joined.trim_end();
                    if self.cells.iter().any(|&cell| record.spelling(cell) == Spelling::Typed) {
                        spelling = Spelling::Typed;
                    }
                }
                Value::Time(reader.parse(text, spelling, &mut conventions.day_first, self.previous_time)?)
            }
            Parser::Point(reader) => {
                let mut coordinate = |cell| {
                    reader.coordinate(&with_ascii_digits(record.cell(cell)), record.spelling(cell), decimal_comma)
                };
                let position = match self.cells[..] {
                    [x, y] => Some((coordinate(x)?, coordinate(y)?)),
                    _ => parse_one_cell(text)?,
                };
                position
                    .map(|position| reader.to_degrees(position))
                    .transpose()?
                    .flatten()
                    .map_or(Value::Null, Value::Point)
            }
        })
    }
}
