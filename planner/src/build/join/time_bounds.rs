//! Finds the parts of a join's condition that bound one side's time by the other's.
//!
//! A part counts if it compares sums of the two times and fixed durations, in which the times cancel but for the second
//! side's less the first's.

use datafusion_common::ScalarValue;

use super::condition::BoundCondition;
use crate::build::stream::Stream;
use crate::logical::{RowTime, TimeBounds};
use crate::{Arithmetic, Comparison, Expr, ExprKind, Type};

/// The value `times[0] * first's time + times[1] * second's time + constant`.
#[derive(Clone, Copy)]
struct Linear {
    times: [i64; 2],
    constant: i64,
}

impl Linear {
    fn plus(self, factor: i64, other: Linear) -> Option<Linear> {
        let term = |own: i64, other: i64| own.checked_add(factor.checked_mul(other)?);
        let times = [term(self.times[0], other.times[0])?, term(self.times[1], other.times[1])?];
        Some(Linear { times, constant: term(self.constant, other.constant)? })
    }
}

const ZERO: Linear = Linear { times: [0, 0], constant: 0 };
/// A larger bound would be no bound, and sums of times and bounds could overflow.
const MAX_BOUND: i64 = 1 << 58;

/// The bounds that one part of a condition sets, either of which may be missing.
#[derive(Clone, Copy)]
struct PartialBounds {
    lower: Option<i64>,
    upper: Option<i64>,
}

/// Reads expressions over both sides of a join.
struct TimeReader<'a> {
    sides: &'a [Stream; 2],
}

impl TimeReader<'_> {
    fn linear(&self, expr: &Expr) -> Option<Linear> {
        match (&expr.kind, &expr.args[..]) {
            (ExprKind::Column(column), _) => {
                let first_width = self.sides[0].columns.len();
                let side = usize::from(*column >= first_width);
                let mut times = [0, 0];
                times[side] = 1;
                self.sides[side].is_time_column(column - side * first_width).then_some(Linear { times, constant: 0 })
            }
            (ExprKind::Literal(ScalarValue::DurationMicrosecond(Some(constant))), _) => {
                Some(Linear { constant: *constant, ..ZERO })
            }
            (ExprKind::Arithmetic(Arithmetic::Add), [a, b]) => self.linear(a)?.plus(1, self.linear(b)?),
            (ExprKind::Arithmetic(Arithmetic::Subtract), [a, b]) => self.linear(a)?.plus(-1, self.linear(b)?),
            (ExprKind::Arithmetic(Arithmetic::Multiply), [a, b]) => {
                let (duration, factor) = if a.ty == Type::Duration { (a, b) } else { (b, a) };
                let ExprKind::Literal(ScalarValue::Int64(Some(factor))) = factor.kind else { return None };
                ZERO.plus(factor, self.linear(duration)?)
            }
            _ => None,
        }
    }

    fn bounds(&self, part: &Expr) -> Option<PartialBounds> {
        let ExprKind::Compare(comparison) = part.kind else { return None };
        let difference = self.linear(&part.args[0])?.plus(-1, self.linear(&part.args[1])?)?;
        if difference.constant.unsigned_abs() > MAX_BOUND as u64 {
            return None;
        }

        // These bound the difference of the two operands. Times are whole microseconds, so `< 0` is `<= -1`.
        let (least, most) = match comparison {
            Comparison::Equal => (Some(0), Some(0)),
            Comparison::Less => (None, Some(-1)),
            Comparison::LessOrEqual => (None, Some(0)),
            Comparison::Greater => (Some(1), None),
            Comparison::GreaterOrEqual => (Some(0), None),
            Comparison::NotEqual => return None,
        };
        let constant = difference.constant;
        match difference.times {
            [-1, 1] => {
                Some(PartialBounds { lower: least.map(|it| it - constant), upper: most.map(|it| it - constant) })
            }
            [1, -1] => {
                Some(PartialBounds { lower: most.map(|it| constant - it), upper: least.map(|it| constant - it) })
            }
            _ => None,
        }
    }
}

/// If `condition` bounds the times both ways, returns the bounds, and removes the parts of its rest that set them.
pub(super) fn take_time_bounds(condition: &mut BoundCondition, sides: &[Stream; 2]) -> Option<TimeBounds> {
    if sides.iter().any(|side| side.row_time() == RowTime::None) {
        return None;
    }
    let reader = TimeReader { sides };
    let key: Vec<Expr> =
        condition.key.iter().map(|equality| equality.over_both_sides(sides[0].columns.len())).collect();
    let all: Vec<PartialBounds> = key.iter().chain(&condition.rest).filter_map(|part| reader.bounds(part)).collect();
    let lower = all.iter().filter_map(|bounds| bounds.lower).max()?;
    let upper = all.iter().filter_map(|bounds| bounds.upper).min()?;
    condition.rest.retain(|part| reader.bounds(part).is_none());
    Some(TimeBounds { lower, upper })
}
