//! Warnings about an input that can be read, but perhaps not as the user meant.

use weir_values::excerpt;

/// What a warning is about. A source warns once for each kind and subject.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InputWarningKind {
    /// A quote in CSV encloses no cell, and is read as plain text.
    StrayQuote,
    /// A quoted cell spans lines that could be rows.
    AmbiguousQuote,
    /// The last row looks like a row of totals.
    Totals,
    /// A file lacks a used column, which is therefore null.
    MissingColumn,
    /// A declared JSON field is missing, and a key has a similar name.
    MisspelledField,
    /// A column or a key was not in the sample from which the columns were inferred, and is not read.
    NotInferred,
    /// It is uncertain which row is the header.
    UncertainHeader,
    /// A growing file has no usable header yet.
    AwaitedHeader,
    /// Rows have cells to the right of the header's last name.
    UnnamedColumn,
}

/// One warning about an input.
pub(crate) struct InputWarning {
    pub kind: InputWarningKind,
    /// The column that the warning is about, or else an empty string.
    pub subject: String,
    /// An offset within the row that the warning is about, if it is about a row.
    pub at: Option<usize>,
    /// The message, worded to follow the input's name, or its name and the row's line number.
    pub text: String,
}

impl InputWarning {
    pub(crate) fn about_row(kind: InputWarningKind, at: usize, text: impl Into<String>) -> InputWarning {
        InputWarning { kind, subject: String::new(), at: Some(at), text: text.into() }
    }

    pub(crate) fn about_input(kind: InputWarningKind, text: String) -> InputWarning {
        InputWarning { kind, subject: String::new(), at: None, text }
    }

    pub(crate) fn about_column(kind: InputWarningKind, column: &str, text: String) -> InputWarning {
        InputWarning { kind, subject: column.into(), at: None, text }
    }

    pub(crate) fn column_not_inferred(column: &str) -> InputWarning {
        let text = format!(
            "has a column {} that the first file lacks, so it is not read; to read it, declare the columns",
            excerpt(column)
        );
        InputWarning::about_column(InputWarningKind::NotInferred, column, text)
    }

    pub(crate) fn missing_column(column: &str) -> InputWarning {
        let name = column.escape_debug();
        let text = format!("has no column `{name}`, so it is null in the rows of each file that lacks it");
        InputWarning::about_column(InputWarningKind::MissingColumn, column, text)
    }
}
