//! What the operators and functions of an expression take and give.

use arrow::array::{Array, ArrayRef, Datum, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;

use crate::Result;

/// The value of a subexpression: a column, or a scalar that stands for the same value in every row.
#[derive(Clone)]
pub(crate) struct Operand {
    /// The column, or an array of one element for a scalar.
    pub array: ArrayRef,
    pub is_scalar: bool,
}

impl Operand {
    pub(crate) fn column(array: ArrayRef) -> Operand {
        Operand { array, is_scalar: false }
    }

    pub(crate) fn scalar(array: ArrayRef) -> Operand {
        Operand { array, is_scalar: true }
    }

    /// Gives an array with a value for each of `rows`, by repeating a scalar.
    pub(crate) fn broadcast(self, rows: usize) -> Result<ArrayRef> {
        if self.is_scalar && rows != 1 {
            Ok(take(&self.array, &UInt32Array::from_value(0, rows), None)?)
        } else {
            Ok(self.array)
        }
    }

    /// A mask such that `row & mask` indexes the array, so that a loop needs no branch for a scalar.
    pub(crate) fn row_mask(&self) -> usize {
        if self.is_scalar { 0 } else { usize::MAX }
    }
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_scalar)
    }
}

/// The rows whose results are needed, given the conditions around a subexpression. `None` means every row.
pub(crate) type ActiveRows<'a> = Option<&'a BooleanBuffer>;

/// The result of one operator or function, which may have failed for some rows.
pub(crate) struct Evaluated {
    /// The values, with a null for each row that failed.
    pub array: ArrayRef,
    pub failures: Vec<FailedValue>,
}

impl Evaluated {
    pub(crate) fn without_failures(array: ArrayRef) -> Evaluated {
        Evaluated { array, failures: Vec::new() }
    }
}

/// Why one row's value could not be computed.
pub(crate) struct FailedValue {
    pub row: usize,
    pub cause: String,
}
