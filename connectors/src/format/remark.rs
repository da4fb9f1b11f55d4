//! Something about a text that is read all the same, and that the user should hear of.

use weir_values::excerpt;

/// A source warns once for each kind and subject.
#[derive(Clone, Copy, PartialEq)]
pub enum RemarkKind {
    StrayQuote,
    AmbiguousQuote,
    Totals,
    MissingColumn,
    MisspeltField,
    NotInferred,
    DoubtfulHeader,
    AwaitedHeader,
    UnnamedColumn,
}

pub struct Remark {
    pub kind: RemarkKind,
    /// The column that it is about, if any.
    pub subject: String,
    /// An offset in the row that it is about, if any.
    pub at: Option<usize>,
    /// It follows the text's name, or its name and the row's line.
    pub text: String,
}

impl Remark {
    pub fn of_row(kind: RemarkKind, at: usize, text: impl Into<String>) -> Remark {
        Remark { kind, subject: String::new(), at: Some(at), text: text.into() }
    }

    pub fn of_text(kind: RemarkKind, text: String) -> Remark {
        Remark { kind, subject: String::new(), at: None, text }
    }

    pub fn of_column(kind: RemarkKind, column: &str, text: String) -> Remark {
        Remark { kind, subject: column.into(), at: None, text }
    }

    pub fn column_not_inferred(column: &str) -> Remark {
        let text = format!(
            "has a column {} that the first file lacks, so it is not read; to read it, declare the columns",
            excerpt(column)
        );
        Remark::of_column(RemarkKind::NotInferred, column, text)
    }

    pub fn missing_column(column: &str) -> Remark {
        let name = column.escape_debug();
        let text = format!("has no column `{name}`, so it is null in the rows of each file that lacks it");
        Remark::of_column(RemarkKind::MissingColumn, column, text)
    }
}
