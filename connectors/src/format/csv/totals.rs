//! Detects a row of totals at the end of a file, for a warning. Such a row is read like any other, so it doubles every
//! sum.

use weir_values::excerpt;

use super::CsvDecoder;
use crate::format::{InputWarning, InputWarningKind, LastRow};

/// Up to this many last rows that fill only one cell are taken for notes below the table.
const MAX_NOTE_ROWS: usize = 30;
/// The labels that reports and spreadsheets give a row of totals, in lower case.
const LABELS: [&str; 30] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sub-total",
    "sub total",
    "overall total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "insgesamt",
    "totale",
    "totales",
    "totaux",
    "totaal",
    "eindtotaal",
    "totalt",
    "suma",
    "summa",
    "razem",
    "итого",
    "всего",
    "合计",
    "总计",
    "合計",
    "総計",
    "總計",
    "합계",
];

impl CsvDecoder {
    /// Classifies the last of the rows that start at the offsets in `locators`, skipping any notes below it. Returns
    /// None if there are only notes, or no rows.
    pub(super) fn last_row(&self, lines: &[u8], locators: &[u32]) -> Option<LastRow> {
        for start in locators.iter().rev().take(MAX_NOTE_ROWS).map(|start| *start as usize) {
            let mut splitter = self.splitter(&lines[start..], true);
            splitter.split();
            let texts = splitter.cells.iter().map(|cell| cell.text(&lines[start..], self.syntax));
            let mut texts = texts.filter(|text| !text.is_empty());
            let first = texts.next().unwrap_or_default();
            if texts.next().is_none() && self.width.min_cells > 1 {
                continue;
            }
            let label = String::from_utf8_lossy(&first);
            if !is_label_of_totals(&label) {
                return Some(LastRow::Ordinary);
            }
            let text = format!(
                "the last row starts with {}, and is read like any other; if it holds totals, remove it or `filter` it \
                 out, or else sums count everything twice",
                excerpt(&label)
            );
            return Some(LastRow::Totals(InputWarning::about_row(InputWarningKind::Totals, start, text)));
        }
        (locators.len() > MAX_NOTE_ROWS).then_some(LastRow::Ordinary)
    }
}

/// Whether `text` starts with one of the `LABELS` as a whole word, as `TOTAL:` and `Total 2026` do.
fn is_label_of_totals(text: &str) -> bool {
    let text = text.trim_start_matches(|character: char| !character.is_alphanumeric()).to_lowercase();
    let mut rests = LABELS.iter().filter_map(|label| text.strip_prefix(label));
    rests.any(|rest| !rest.starts_with(|character: char| character.is_alphanumeric() || character == '_'))
}
