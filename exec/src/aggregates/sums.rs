//! Counts, and sums of ints and decimals. A sum has room for any number of rows, so only its result can overflow.

use arrow::datatypes::i256;

use super::input::Input;
use super::kernel::Kernel;
use crate::data::codec::{Reader, put_int, put_wide};
use crate::data::column::Builder;
use crate::state::Entry;

#[derive(Clone)]
pub struct Count;

impl Kernel for Count {
    type State = i64;

    #[inline(always)]
    fn add(&self, count: &mut i64, input: &Input, row: usize, _: &mut Vec<u8>) {
        *count += input.added.sign(row);
    }

    fn merge(&self, count: &mut i64, other: &i64) {
        *count += other;
    }

    fn write(&self, count: &i64, out: &mut [Builder]) {
        out[0].push_int(*count);
    }

    fn is_empty(&self, count: &i64) -> bool {
        *count == 0
    }
}

/// Of values that fit 64 bits.
#[derive(Clone)]
pub struct Sum;

#[derive(Default)]
#[repr(C, packed(8))]
pub struct Total {
    sum: i128,
    count: i64,
}

impl Entry for Total {
    fn save(&self, out: &mut Vec<u8>) {
        put_wide(self.sum, out);
        put_int(self.count, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        Total { sum: bytes.wide(), count: bytes.int() }
    }
}

impl Kernel for Sum {
    type State = Total;

    #[inline(always)]
    fn add(&self, total: &mut Total, input: &Input, row: usize, _: &mut Vec<u8>) {
        let value = input.value.ordinal(row);
        self.merge(
            total,
            &if input.added.get(row) { Total { sum: value, count: 1 } } else { Total { sum: -value, count: -1 } },
        );
    }

    #[inline]
    fn merge(&self, total: &mut Total, other: &Total) {
        *total = Total { sum: total.sum + other.sum, count: total.count + other.count };
    }

    fn write(&self, total: &Total, out: &mut [Builder]) {
        if total.count == 0 { out[0].push_null() } else { out[0].push_decimal(total.sum) }
    }
}

#[derive(Clone)]
pub struct WideSum;

impl Entry for i256 {
    fn save(&self, out: &mut Vec<u8>) {
        let (low, high) = self.to_parts();
        put_wide(low as i128, out);
        put_wide(high, out);
    }

    fn load(bytes: &mut Reader) -> Self {
        i256::from_parts(bytes.wide() as u128, bytes.wide())
    }
}

impl Kernel for WideSum {
    type State = (i256, i64);

    #[inline(always)]
    fn add(&self, total: &mut (i256, i64), input: &Input, row: usize, _: &mut Vec<u8>) {
        let sign = input.added.sign(row);
        self.merge(total, &(i256::from_i128(input.value.ordinal(row) * i128::from(sign)), sign));
    }

    #[inline]
    fn merge(&self, total: &mut (i256, i64), other: &(i256, i64)) {
        *total = (total.0.wrapping_add(other.0), total.1 + other.1);
    }

    fn write(&self, (sum, count): &(i256, i64), out: &mut [Builder]) {
        if *count == 0 { out[0].push_null() } else { out[0].push_decimal(sum.to_i128().unwrap_or(i128::MAX)) }
    }
}
