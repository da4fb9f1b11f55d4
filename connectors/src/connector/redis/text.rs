//! How values are spelt in Redis: as a hash's values, and as the parts of a key. The sink and `lookup` must agree.

use weir_exec::column::{Cells, Kind};
use weir_values::{BYTES_FIELD, digits_to_bytes};

/// Appends a value as its plain text. Redis holds any bytes, so a `bytes` value is written raw. A null appends nothing.
pub(super) fn write_value(column: &Cells, row: usize, out: &mut Vec<u8>) {
    if let Kind::Record(fields) = &column.kind
        && let [(name, digits)] = fields.as_slice()
        && name == BYTES_FIELD
        && let Kind::Text(digits) = &digits.kind
        && !column.is_null(row)
    {
        out.extend(digits_to_bytes(digits.value(row)));
    } else {
        column.write_text(row, out);
    }
}

/// Appends the values of `columns` with colons between them, escaped so that different values never give the same
/// bytes. A null is written as `\N`.
pub(super) fn write_key<'a>(columns: impl ExactSizeIterator<Item = &'a Cells>, row: usize, out: &mut Vec<u8>) {
    let count = columns.len();
    for (index, column) in columns.enumerate() {
        if index > 0 {
            out.push(b':');
        }
        let start = out.len();
        write_value(column, row, out);
        if column.is_null(row) {
            out.extend_from_slice(br"\N");
        } else if index + 1 < count && matches!(column.kind, Kind::Text(_) | Kind::List(..) | Kind::Record(_)) {
            // A colon inside a value must not pass for the separator. The last value has no separator after it.
            for byte in out.split_off(start) {
                if matches!(byte, b':' | b'\\') {
                    out.push(b'\\');
                }
                out.push(byte);
            }
        } else if matches!(&out[start..], [b'\\', more @ .., b'N'] if more.iter().all(|byte| *byte == b'\\')) {
            // A text such as `\N` gets one more backslash, so that it does not pass for a null.
            out.insert(start, b'\\');
        }
    }
}
