//! Escapes output so that the program that shows it does not execute it. A spreadsheet would run a cell as a formula
//! (CSV injection), and a terminal would obey control characters.

use weir_dsl::respell;
use weir_planner::Options;

use super::Format;
use crate::descriptor::Checked;

/// The characters that start a formula. Some spreadsheets take the full-width signs for the plain ones.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// The programs that a sink's output is escaped for. By default there are none.
#[derive(Clone, Copy, Default)]
pub(crate) struct OutputEscaping {
    /// Whether a CSV cell that could be run as a formula gets an apostrophe in front.
    pub spreadsheet: bool,
    /// Whether control characters are written as escapes.
    pub terminal: bool,
}

impl OutputEscaping {
    /// Reads a sink's `spreadsheet:` option. `terminal` is left off, since no option sets it.
    pub(crate) fn read(options: &Options, format: Format) -> Checked<OutputEscaping> {
        let spreadsheet = options.flag("spreadsheet")?;
        match options.get("spreadsheet") {
            Some(value) if spreadsheet && !matches!(format, Format::Csv | Format::Tsv) => {
                Err(value.span.error("`spreadsheet:` means nothing in this format", "remove it, or set `format: csv`"))
            }
            _ => Ok(OutputEscaping { spreadsheet, terminal: false }),
        }
    }

    /// Escapes the text of a CSV cell. CSV's own quoting is applied afterwards.
    pub(super) fn escape_cell(self, text: &str) -> String {
        let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(FORMULA_SIGNS);
        let mut escaped = if self.terminal { printable(text) } else { text.to_string() };
        if self.spreadsheet && is_formula {
            escaped.insert(0, '\'');
        }
        escaped
    }

    /// For a terminal, escapes the control characters in the JSON that `out` holds from `start` on.
    #[inline]
    pub(crate) fn escape_json_from(&self, start: usize, out: &mut Vec<u8>) {
        if self.terminal {
            let json = out.split_off(start);
            out.extend_from_slice(printable_json(&String::from_utf8_lossy(&json)).as_bytes());
        }
    }
}

/// Replaces control characters, which a terminal would obey, with escapes such as `\n`.
pub(crate) fn printable(text: &str) -> String {
    respell(text, |character| character.is_control().then(|| character.escape_debug()))
}

/// Escapes the control characters in JSON without changing its value. JSON itself allows DEL and the C1 controls in a
/// string.
fn printable_json(json: &str) -> String {
    respell(json, |character| character.is_control().then(|| format!("\\u{:04x}", u32::from(character))))
}
