//! Asks the processor for cells ahead of their use, where rows are read in no order.

use std::ops::Range;

use super::{Cells, Kind};
use crate::data::prefetch::{prefetch, prefetch_start};

impl Cells {
    /// Asks the processor to fetch the first of these `rows`, if the values are numbers or times.
    #[inline]
    pub(crate) fn prefetch(&self, rows: Range<usize>) {
        match &self.kind {
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => prefetch_start(&values[rows]),
            Kind::Decimal(values, _) => prefetch_start(&values[rows]),
            Kind::Float(values) => prefetch_start(&values[rows]),
            _ => {}
        }
    }

    /// Asks the processor to fetch one cell. Of a string, that is only where it lies.
    #[inline(always)]
    pub(crate) fn prefetch_cell(&self, row: usize) {
        match &self.kind {
            Kind::Int(values) | Kind::Timestamp(values) | Kind::Duration(values) => prefetch(&values[row]),
            Kind::Decimal(values, _) => prefetch(&values[row]),
            Kind::Float(values) => prefetch(&values[row]),
            Kind::Text(text) => prefetch(&text.value_offsets()[row]),
            _ => {}
        }
    }

    /// Asks the processor to fetch the bytes of one cell, if it is a string.
    #[inline(always)]
    pub(crate) fn prefetch_text(&self, row: usize) {
        if let Kind::Text(text) = &self.kind {
            // A string is encoded 32 bytes at a time, so the last of those may lie in a further cache line.
            let bytes = text.value(row).as_bytes();
            prefetch(bytes.as_ptr());
            prefetch(bytes.as_ptr().wrapping_add(bytes.len() / 2));
            prefetch(bytes.as_ptr().wrapping_add(bytes.len() | 31));
        }
    }

    /// For a loop over `rows` that lie in no order, and that has come to the one at `index`. Asks the processor to fetch
    /// what `columns` have for some later rows.
    #[inline(always)]
    pub(crate) fn prefetch_later_rows(columns: &[Cells], rows: &[u32], index: usize) {
        const DISTANCE: usize = 6;
        // Where a string lies must be known before it can be fetched.
        if let Some(&[near, .., far]) = rows.get(index + DISTANCE..=index + 2 * DISTANCE) {
            for cells in columns {
                cells.prefetch_cell(far as usize);
                cells.prefetch_text(near as usize);
            }
        }
    }
}
