//! Keeps data from being obeyed by the program that shows it: a spreadsheet or a terminal.

use weir_dsl::respell;
use weir_planner::Options;

use super::Format;
use crate::descriptor::Checked;

/// Some spreadsheets take the full-width signs for the plain ones.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

#[derive(Clone, Copy, Default)]
pub struct Guards {
    pub spreadsheet: bool,
    pub terminal: bool,
}

impl Guards {
    pub fn read(options: &Options, format: Format) -> Checked<Guards> {
        let spreadsheet = options.flag("spreadsheet")?;
        match options.get("spreadsheet") {
            Some(value) if spreadsheet && !matches!(format, Format::Csv | Format::Tsv) => {
                Err(value.span.error("`spreadsheet:` means nothing in this format", "remove it, or set `format: csv`"))
            }
            _ => Ok(Guards { spreadsheet, terminal: false }),
        }
    }

    /// A CSV cell's text as it may be shown.
    pub(super) fn cell(self, text: &str) -> String {
        let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(FORMULA_SIGNS);
        let mut shown = if self.terminal { printable(text) } else { text.to_string() };
        if self.spreadsheet && is_formula {
            shown.insert(0, '\'');
        }
        shown
    }
}

/// Spells out control characters, which a terminal would obey.
pub fn printable(text: &str) -> String {
    respell(text, |character| character.is_control().then(|| character.escape_debug()))
}

/// The same value with no control character. JSON itself lets DEL and the C1 controls stand in a string.
pub fn printable_json(json: &str) -> String {
    respell(json, |character| character.is_control().then(|| format!("\\u{:04x}", u32::from(character))))
}
