//! Comparisons and `in`. They never fail, and comparing with a null gives null.
//!
//! Arrow's kernels are used where they order values as the language does. The other cases are compared here, row by
//! row: floats, for which −0.0 equals 0.0 and NaN is largest; decimals, whose scales may differ; and lists and records.

use std::cmp::Ordering;

use arrow::array::BooleanArray;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp;
use arrow::compute::or_kleene;
use weir_planner::Comparison;
use weir_values::POWERS_OF_TEN;

use super::operand::Operand;
use crate::Result;
use crate::data::column::{Cells, Kind, float_to_sortable_int};
use crate::data::keys::Keys;
use crate::state::KeyIndex;

/// With fewer items than this, a pass over the rows for each is quicker than one pass with a hash table.
const MIN_HASHED_ITEMS: usize = 8;

/// Computes `left op right` for each row. Both sides have one type, or are decimals of any scale.
pub(crate) fn apply(op: Comparison, left: &Operand, right: &Operand, rows: usize) -> Result<BooleanArray> {
    let left_cells = Cells::new(&left.array);
    let right_cells = Cells::new(&right.array);
    let comparer = RowComparer { op, left, right, rows };
    Ok(match (&left_cells.kind, &right_cells.kind) {
        (Kind::Null, _) => BooleanArray::new_null(rows),
        (Kind::Float(a), Kind::Float(b)) => {
            comparer.compare_by(|i, j| float_to_sortable_int(a[i]).cmp(&float_to_sortable_int(b[j])))
        }
        (Kind::Decimal(a, a_scale), Kind::Decimal(b, b_scale)) => {
            // The side with the smaller scale is brought to the larger. If that saturates, it has more than 38 digits,
            // and so still lies beyond any value of the other side.
            let a_factor = POWERS_OF_TEN[usize::from(b_scale.saturating_sub(*a_scale))];
            let b_factor = POWERS_OF_TEN[usize::from(a_scale.saturating_sub(*b_scale))];
            let scaled = |value: i128, factor: i128| if factor == 1 { value } else { value.saturating_mul(factor) };
            comparer.compare_by(|i, j| scaled(a[i], a_factor).cmp(&scaled(b[j], b_factor)))
        }
        // Encoded values order as the values do.
        (Kind::List(..) | Kind::Record(_), _) => {
            comparer.compare_by(|i, j| encoded(&left_cells, i).cmp(&encoded(&right_cells, j)))
        }
        // For two scalars Arrow gives one row, however many are wanted.
        _ if left.is_scalar && right.is_scalar && rows > 1 => comparer.repeat(&compare_with_arrow(op, left, right)?),
        _ => compare_with_arrow(op, left, right)?,
    })
}

/// Computes `value in (items)` for each row, as the `or` of its equality with each item.
pub(crate) fn is_in(value: &Operand, items: &[Operand], rows: usize) -> Result<BooleanArray> {
    if let Some(found) = is_in_constants(value, items) {
        return Ok(found);
    }
    let mut found = BooleanArray::new(BooleanBuffer::new_unset(rows), None);
    for item in items {
        found = or_kleene(&found, &apply(Comparison::Equal, value, item, rows)?)?;
    }
    Ok(found)
}

/// Looks each value up in a hash table, if there are many items, and they are constants of its own type and not null.
fn is_in_constants(value: &Operand, items: &[Operand]) -> Option<BooleanArray> {
    let is_constant = |item: &Operand| {
        item.is_scalar && item.array.logical_null_count() == 0 && item.array.data_type() == value.array.data_type()
    };
    if items.len() < MIN_HASHED_ITEMS || value.is_scalar || !items.iter().all(is_constant) {
        return None;
    }
    let keys_of = |operand: &Operand| Keys::encode(&[Cells::new(&operand.array)], operand.array.len());
    let mut constants = KeyIndex::default();
    for item in items {
        constants.intern(&keys_of(item), 0);
    }
    let keys = keys_of(value);
    let found = BooleanBuffer::collect_bool(keys.len(), |row| constants.find(&keys, row).is_some());
    Some(BooleanArray::new(found, value.array.logical_nulls()))
}

fn encoded(cells: &Cells, row: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    cells.encode(row, &mut bytes);
    bytes
}

fn compare_with_arrow(op: Comparison, left: &Operand, right: &Operand) -> Result<BooleanArray> {
    let kernel = match op {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
    };
    Ok(kernel(left, right)?)
}

/// Builds the result of a comparison that Arrow's kernels do not give.
struct RowComparer<'a> {
    op: Comparison,
    left: &'a Operand,
    right: &'a Operand,
    rows: usize,
}

impl RowComparer<'_> {
    /// Compares each row by `order`, which is given an index into the left array and one into the right.
    fn compare_by(&self, order: impl Fn(usize, usize) -> Ordering) -> BooleanArray {
        use Comparison::*;

        // The table has the results for less, equal and greater, so that the loop needs no branch.
        let result_by_ordering = [
            matches!(self.op, Less | LessOrEqual | NotEqual),
            matches!(self.op, Equal | LessOrEqual | GreaterOrEqual),
            matches!(self.op, Greater | GreaterOrEqual | NotEqual),
        ];
        let left_mask = self.left.row_mask();
        let right_mask = self.right.row_mask();
        let values = BooleanBuffer::collect_bool(self.rows, |row| {
            let ordering = order(row & left_mask, row & right_mask);
            result_by_ordering[(ordering as isize + 1) as usize]
        });
        BooleanArray::new(values, self.nulls())
    }

    /// Repeats the result of comparing two scalars for every row.
    fn repeat(&self, result: &BooleanArray) -> BooleanArray {
        BooleanArray::new(BooleanBuffer::collect_bool(self.rows, |_| result.value(0)), self.nulls())
    }

    /// The result is null wherever either side is.
    fn nulls(&self) -> Option<NullBuffer> {
        let nulls_of = |side: &Operand| {
            if side.is_scalar {
                side.array.is_null(0).then(|| NullBuffer::new_null(self.rows))
            } else {
                side.array.nulls().cloned()
            }
        };
        NullBuffer::union(nulls_of(self.left).as_ref(), nulls_of(self.right).as_ref())
    }
}
