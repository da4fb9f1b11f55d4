//! The step of a scan that takes any row from the end of one value to the start of the next, or to the row's end.

use super::cursors::Cursor;
use super::key_table::KeyTable;
use super::predictions::Prediction;
use super::tokens::SKIPPED;
use super::values::starts_number;
use super::{Group, Scanner, Waiting};
use crate::format::json::object::{KeyMeaning, ObjectReader};
use crate::format::json::syntax::{JsonText, MemberOffsets, NextItem};
use crate::format::simd::{BLOCK_BYTES, Vectors};

/// Finds a member that starts with `separator` at `at`, if all of it up to its value lies in one block, and has no
/// escape and no white space but spaces. Also gives its value's first byte. The number of spaces decides no branch.
#[inline(always)]
fn plain_member(vectors: impl Vectors, text: &[u8], at: usize, separator: u8) -> Option<(MemberOffsets, u8)> {
    let block = text.get(at..at + BLOCK_BYTES)?.first_chunk()?;
    let lowest = |mask: u32| mask & mask.wrapping_neg();
    let without_lowest = |mask: u32| mask & mask.wrapping_sub(1);
    let after = |bit: u32| bit ^ bit.wrapping_neg();

    // Each of these masks has one bit, or none if that would lie beyond the block.
    let marks = !vectors.find(block, b' ');
    let open = lowest(without_lowest(marks));
    let close = lowest(vectors.string_stops(block) & after(open));
    let colon = lowest(marks & after(close));
    let value = lowest(without_lowest(marks & after(close)));

    let wrong = (lowest(marks) & !vectors.find(block, separator))
        | ((open | close) & !vectors.find(block, b'"'))
        | (colon & !vectors.find(block, b':'));
    if wrong != 0 || value == 0 {
        return None;
    }
    let first = block[value.trailing_zeros() as usize];
    let [open, close, value] = [open, close, value].map(|bit| at + bit.trailing_zeros() as usize);
    (first > b' ').then_some((MemberOffsets { open, close, value }, first))
}

/// Finds any member, or the object's end. Returns `None` if the syntax is wrong.
#[inline(never)]
fn any_member(json: JsonText, at: usize, is_first: bool) -> Option<NextItem<MemberOffsets>> {
    json.next_member(at, is_first).ok()
}

/// The column of a key that is not in the table yet, and whose quotes are at `open` and `close`. It is `None` if the row
/// must be left to the `reader`.
#[cold]
fn look_up_key(
    keys: &mut KeyTable,
    used_fields: &[usize],
    reader: &ObjectReader,
    json: JsonText,
    [open, close]: [usize; 2],
) -> Option<u16> {
    let column = match reader.meaning_of(&json.unescaped(open, close)) {
        KeyMeaning::Used(field) => used_fields.binary_search(&field).ok()? as u16 + 1,
        KeyMeaning::Skipped => SKIPPED,
        KeyMeaning::YetToRecord => return None,
    };
    keys.insert(json.bytes, open + 1..close, column);
    Some(column)
}

impl Scanner {
    /// Reads the next key of each row that no prediction has taken.
    #[inline(always)]
    pub(super) fn read_keys(
        &mut self,
        vectors: impl Vectors,
        Group { json, rows }: Group,
        reader: &ObjectReader,
        is_first: bool,
    ) {
        let Waiting { unpredicted, values, .. } = &mut self.waiting;
        let (mut strings, mut numbers) = (values.strings.appender(), values.numbers.appender());
        let mut others = values.others.appender();
        let separator = if is_first { b'{' } else { b',' };
        for cursor in unpredicted.take() {
            let at = cursor.offset();
            if json.byte(at) == b'}' && at + 1 == rows[cursor.row()].end {
                self.is_complete[cursor.row()] = true;
                continue;
            }
            let (MemberOffsets { open, close, value }, first) = match plain_member(vectors, json.bytes, at, separator) {
                Some(found) => found,
                None => match any_member(json, at, is_first) {
                    Some(NextItem::Item(member)) => (member, json.byte(member.value)),
                    Some(NextItem::End(end)) => {
                        self.is_complete[cursor.row()] = json.skip_space(end) == rows[cursor.row()].end;
                        continue;
                    }
                    None => continue,
                },
            };

            let known = self.keys.get(json.bytes, open + 1..close);
            let look_up = || look_up_key(&mut self.keys, &self.used_fields, reader, json, [open, close]);
            let Some(column) = known.or_else(look_up) else { continue };
            let at_value = cursor.moved_to(value).in_column(column);
            let (is_string, is_number) = (first == b'"', starts_number(first));
            strings.push_if(is_string, at_value);
            numbers.push_if(is_number, at_value);
            others.push_if(!is_string & !is_number, at_value);
        }
    }

    /// The prediction that the next member of one row suggests, if the row has a member whose key is known.
    pub(super) fn prediction_like(&self, json: JsonText, cursor: Cursor, is_first: bool) -> Option<Prediction> {
        let NextItem::Item(member) = any_member(json, cursor.offset(), is_first)? else { return None };
        let column = self.keys.get(json.bytes, member.open + 1..member.close)?;
        Prediction::new(json.bytes, cursor.offset()..member.value, column)
    }
}
