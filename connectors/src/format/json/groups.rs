//! Decodes rows of JSON a group at a time: the [`Scanner`] finds their values, which are then pushed column by column.

use std::ops::Range;

use super::object::ObjectReader;
use super::scan::{Group, MAX_GROUP_ROWS, Scanner};
use crate::format::decoded::RowsBuilder;
use crate::format::simd::{BLOCK_BYTES, Offsets, VectorTask, Vectors, find_any};

/// A group has about this much text, which stays in the processor's nearest cache from one step to the next.
pub(super) const GROUP_BYTES: usize = 20 << 10;

/// Pushes the rows of a group in order. `read_alone` is given the index of each row that the scanner has not completed,
/// or that has a value which does not suit its field. `locator` gives that of the row with an index.
pub(super) fn push_group<'f>(
    group: Group,
    scanner: &mut Scanner,
    reader: &mut ObjectReader<'f>,
    output: &mut RowsBuilder,
    locator: impl Fn(usize) -> usize,
    mut read_alone: impl FnMut(usize, &mut ObjectReader<'f>, &mut RowsBuilder),
) {
    scanner.scan(group, reader);
    let mut next = 0;
    while next < group.rows.len() {
        let complete =
            scanner.is_complete()[next..group.rows.len()].iter().take_while(|is_complete| **is_complete).count();
        let mut pushed = complete;
        for (field, tokens) in scanner.columns() {
            let tokens = &tokens[next..next + pushed];
            pushed = reader.value_reader(field).read_tokens(&group.json, tokens, &mut output.builders[field]);
        }
        output.accept_only((next..next + pushed).map(&locator));
        next += pushed;

        // After one bad value the rest are read alone, or else a group of them would be pushed again for each.
        let alone_until = if pushed < complete { group.rows.len() } else { group.rows.len().min(next + 1) };
        for row in next..alone_until {
            read_alone(row, reader, output);
        }
        next = alone_until;
    }
}

/// Finds the lines of the group that starts at `start`, without their line ends. There is at least one.
pub(super) struct FindLines<'a> {
    pub text: &'a [u8],
    pub start: usize,
    pub newlines: &'a mut Offsets,
    pub lines: &'a mut Vec<Range<usize>>,
}

impl VectorTask for FindLines<'_> {
    /// The offset at which the next group starts.
    type Output = usize;

    #[inline(always)]
    fn run(self, vectors: impl Vectors) -> usize {
        let FindLines { text, mut start, newlines, lines } = self;
        newlines.reset(MAX_GROUP_ROWS + 2 * BLOCK_BYTES);
        let mut at = start;
        while at < text.len() {
            let found = newlines.as_slice().len();
            if found >= MAX_GROUP_ROWS || (at - start >= GROUP_BYTES && found > 0) {
                break;
            }
            newlines.push_mask::<2>(find_any(vectors, &text[at..], [b'\n']), at);
            at += 2 * BLOCK_BYTES;
        }

        lines.clear();
        for newline in newlines.as_slice().iter().take(MAX_GROUP_ROWS) {
            let newline = *newline as usize;
            lines.push(start..newline);
            start = newline + 1;
        }
        if lines.is_empty() {
            lines.push(start..text.len());
            return text.len();
        }
        start
    }
}
