//! Checks the first bytes of an input for signs that it is not UTF-8 text: UTF-16, an archive or compressed data.

use super::UnreadableInput;

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// How many of a text's first bytes are searched for a header, and sampled to infer columns.
pub(crate) const HEAD_BYTES: usize = 1 << 20;

/// Returns `head` without its byte order mark. Fails if it is plainly not UTF-8 text.
pub(crate) fn check_text_start(head: &[u8]) -> Result<&[u8], UnreadableInput> {
    let utf16 = |label: &str| {
        UnreadableInput::new("is UTF-16, not UTF-8", format!("add `encoding: \"{label}\"` to the source"))
    };
    match head {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => Err(utf16("utf-16")),
        [1..=0xFF, 0, 1..=0xFF, 0, ..] => Err(utf16("utf-16le")),
        [0, 1..=0xFF, 0, 1..=0xFF, ..] => Err(utf16("utf-16be")),
        [b'P', b'K', 3, 4, ..] => {
            Err(UnreadableInput::new("is a ZIP archive or a workbook, not text", "unpack it, or save the sheet as CSV"))
        }
        // These are the magic numbers of gzip and Zstandard.
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => Err(UnreadableInput::new(
            "is compressed",
            "decompress it, or read it from a file whose name ends in .gz or .zst",
        )),
        _ => Ok(head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head)),
    }
}
