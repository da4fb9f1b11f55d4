//! Comparisons. Arrow's kernels serve where they order values as the language does.

use std::cmp::Ordering;

use arrow::array::BooleanArray;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp;
use weir_planner::Comparison;
use weir_values::POWERS_OF_TEN;

use super::Value;
use crate::Result;
use crate::data::column::{Cells, Kind, float_ordinal};

pub fn apply(op: Comparison, left: &Value, right: &Value, rows: usize) -> Result<BooleanArray> {
    let (a, b) = (Cells::new(&left.array), Cells::new(&right.array));
    let sides = Sides { op, left, right, rows };
    Ok(match (&a.kind, &b.kind) {
        (Kind::Null, _) => BooleanArray::new_null(rows),
        (Kind::Float(x), Kind::Float(y)) => sides.by(|i, j| float_ordinal(x[i]).cmp(&float_ordinal(y[j]))),
        (Kind::Decimal(x, x_scale), Kind::Decimal(y, y_scale)) => {
            // A side that saturates is past 38 digits, and so past the other.
            let [x_factor, y_factor] = [y_scale.saturating_sub(*x_scale), x_scale.saturating_sub(*y_scale)]
                .map(|places| POWERS_OF_TEN[usize::from(places)]);
            let scaled = |value: i128, factor: i128| if factor == 1 { value } else { value.saturating_mul(factor) };
            sides.by(|i, j| scaled(x[i], x_factor).cmp(&scaled(y[j], y_factor)))
        }
        (Kind::List(..) | Kind::Record(_), _) => sides.by(|i, j| {
            let (mut x, mut y) = (Vec::new(), Vec::new());
            a.encode(i, &mut x);
            b.encode(j, &mut y);
            x.cmp(&y)
        }),
        _ if left.is_scalar && right.is_scalar && rows > 1 => sides.constant(&kernel(op, left, right)?),
        _ => kernel(op, left, right)?,
    })
}

fn kernel(op: Comparison, left: &Value, right: &Value) -> Result<BooleanArray> {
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

struct Sides<'a> {
    op: Comparison,
    left: &'a Value,
    right: &'a Value,
    rows: usize,
}

impl Sides<'_> {
    fn by(&self, order: impl Fn(usize, usize) -> Ordering) -> BooleanArray {
        use Comparison::*;
        let accepted = [
            matches!(self.op, Less | LessOrEqual | NotEqual),
            matches!(self.op, Equal | LessOrEqual | GreaterOrEqual),
            matches!(self.op, Greater | GreaterOrEqual | NotEqual),
        ];
        let (left, right) = (self.left.mask(), self.right.mask());
        let values = BooleanBuffer::collect_bool(self.rows, |row| {
            accepted[(order(row & left, row & right) as isize + 1) as usize]
        });
        BooleanArray::new(values, self.nulls())
    }

    fn constant(&self, result: &BooleanArray) -> BooleanArray {
        BooleanArray::new(BooleanBuffer::collect_bool(self.rows, |_| result.value(0)), self.nulls())
    }

    fn nulls(&self) -> Option<NullBuffer> {
        let of = |side: &Value| match side.is_scalar {
            true => side.array.is_null(0).then(|| NullBuffer::new_null(self.rows)),
            false => side.array.nulls().cloned(),
        };
        NullBuffer::union(of(self.left).as_ref(), of(self.right).as_ref())
    }
}
