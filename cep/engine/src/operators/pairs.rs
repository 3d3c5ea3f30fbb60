//! What joins and look-ups share: where their columns are, and the shape of their output.

use std::sync::Arc;

use arrow::array::{BooleanArray, new_null_array};
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::evaluate::Conditions;
use super::{position, positions, types};
use crate::data::Batch;
use crate::plan::{JoinKind, Matching, Node};

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

pub struct Pairing {
    pub kind: JoinKind,
    pub keys: [Vec<usize>; 2],
    pub types: [Vec<DataType>; 2],
    /// The two place columns, and the most metres between them.
    pub near: Option<([usize; 2], f64)>,
    /// Over the left columns followed by the right ones.
    pub conditions: Conditions,
}

impl Pairing {
    pub fn new(matching: &Matching, node: &Node) -> Result<Self> {
        let (left, right) = (&node.inputs[LEFT].columns, &node.inputs[RIGHT].columns);
        let near = match &matching.near {
            Some(near) => Some(([position(left, &near.left)?, position(right, &near.right)?], near.metres)),
            None => None,
        };
        Ok(Self {
            kind: matching.kind.clone(),
            keys: [
                positions(left, matching.keys.iter().map(|keys| &keys.0))?,
                positions(right, matching.keys.iter().map(|keys| &keys.1))?,
            ],
            types: [types(left), types(right)],
            near,
            conditions: Conditions::new(&matching.conditions, &[&left[..], right].concat())?,
        })
    }

    /// Whether each matching pair is a result, and not only the fact that there is one.
    pub fn gives_pairs(&self) -> bool {
        matches!(self.kind, JoinKind::Inner | JoinKind::Left)
    }

    /// Left rows, whose lack of a match is final, in the output's columns.
    pub fn unmatched(&self, mut left: Batch) -> Batch {
        let rows = left.len();
        if self.gives_pairs() {
            left.columns.extend(self.types[RIGHT].iter().map(|data_type| new_null_array(data_type, rows)));
        }
        self.marked(left, vec![false; rows])
    }

    pub fn marked(&self, mut left: Batch, marks: Vec<bool>) -> Batch {
        if matches!(self.kind, JoinKind::Mark(_)) {
            left.columns.push(Arc::new(BooleanArray::from(marks)));
        }
        left
    }
}
