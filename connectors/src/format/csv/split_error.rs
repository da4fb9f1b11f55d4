//! The errors that keep a row of CSV from being cut into cells.

/// A row with more cells than this is malformed.
pub(crate) const MAX_CELLS: usize = 100_000;

/// Why a row could not be split.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SplitErrorKind {
    /// The text ends inside a quoted cell, or right after an escaped newline.
    OpenQuote,
    /// Something other than white space stands between a closing quote and the end of its cell.
    TextAfterQuote,
    /// Reading the quote as the start of a cell would swallow whole rows. Its line is read again with the quote as
    /// text.
    SwallowsRows,
    TooManyCells,
}

impl SplitErrorKind {
    /// The message for the rejected row.
    pub(crate) fn describe(self) -> String {
        const NO_QUOTING: &str = "if cells are never quoted, set `quote: none`";
        match self {
            SplitErrorKind::OpenQuote | SplitErrorKind::SwallowsRows => {
                format!("a quote is opened and never closed; {NO_QUOTING}")
            }
            SplitErrorKind::TextAfterQuote => format!(
                "text follows a closing quote; inside quotes, a quote is written twice, or after the character that \
                 `escape:` names; {NO_QUOTING}"
            ),
            SplitErrorKind::TooManyCells => format!("the row has more than {MAX_CELLS} cells"),
        }
    }
}

/// Why a row could not be split, and how far the splitter had scanned by then.
///
/// A later row that is inside quotes at a line end before that offset would fail in the same way, so it is not scanned
/// again. This keeps the time linear.
#[derive(Clone, Copy)]
pub(crate) struct SplitError {
    pub kind: SplitErrorKind,
    /// The offset that the scan reached.
    pub reached: usize,
}

impl SplitError {
    /// Stands for no earlier error: no offset lies before its `reached`, so it never applies.
    pub(crate) const NONE: SplitError = SplitError { kind: SplitErrorKind::OpenQuote, reached: 0 };
}
