//! The options that say how a source's text is written, such as its delimiter, quoting and encoding. They are validated
//! here, once, so the decoders can rely on them.

use encoding_rs::{Encoding, UTF_8};
use memchr::memmem;
use weir_planner::{OptionSpec, Options, Value};

use super::Format;
use super::csv::CsvSyntax;
use super::decoded::is_utf8;
use super::numbers::NumberStyle;
use crate::descriptor::Checked;

/// Common ways to write null. They count as null in any column that is not a string.
const USUAL_NULLS: [&[u8]; 5] = [b"NA", b"N/A", b"null", b"NULL", b"\\N"];

/// How the text of one source is written.
#[derive(Clone)]
pub(crate) struct Dialect {
    pub format: Format,
    /// None for UTF-8. Any other encoding is converted to UTF-8 before a decoder sees it.
    pub encoding: Option<&'static Encoding>,
    /// Whether a CSV text has a header row.
    pub header: bool,
    /// The value of `delimiter:`, if it is given. See [`Dialect::delimiters`].
    delimiter: Option<u8>,
    /// None if cells are never quoted.
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
    /// Whether `quote:` or `escape:` is given.
    has_quoting_options: bool,
    /// The texts that `null:` names.
    nulls: Vec<String>,
    /// The style that `decimal:` names, if it is given.
    decimal: Option<NumberStyle>,
}

impl Dialect {
    /// The options that say how a row is written, in a message or on a line.
    pub(crate) const ROW_OPTIONS: &[OptionSpec] = &[
        OptionSpec::encoding("format"),
        OptionSpec::encoding("delimiter"),
        OptionSpec::encoding("quote"),
        OptionSpec::encoding("escape"),
        OptionSpec::encoding("null"),
        OptionSpec::encoding("decimal"),
    ];
    /// The options that only a whole text has.
    pub(crate) const TEXT_OPTIONS: &[OptionSpec] = &[OptionSpec::encoding("header"), OptionSpec::encoding("encoding")];

    /// Whether the options say `header: false`. Fingerprints depend on this exact test, so it must not change.
    pub(crate) fn is_headerless(options: &Options) -> bool {
        options.get("header").is_some_and(|header| header.spelling().is_ok_and(|word| word == "false"))
    }

    /// The dialect of a source that gives no options.
    pub(crate) fn plain(format: Format) -> Dialect {
        Dialect {
            format,
            encoding: None,
            header: true,
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            has_quoting_options: false,
            nulls: Vec::new(),
            decimal: None,
        }
    }

    /// Reads the options, and refuses those that do not apply to `format`.
    pub(crate) fn read(options: &Options, format: Format) -> Checked<Dialect> {
        let inapplicable: &[&str] = match format {
            Format::Csv | Format::Tsv => &[],
            Format::Json => &["delimiter", "quote", "escape", "null", "header"],
            Format::Lines => &["delimiter", "quote", "escape", "null", "header", "decimal"],
            Format::Parquet => &["delimiter", "quote", "escape", "null", "header", "decimal", "encoding"],
        };
        if let Some((name, value)) = inapplicable.iter().find_map(|name| Some((name, options.get(name)?))) {
            return Err(value
                .span
                .error(format!("`{name}:` means nothing in this format"), "remove it, or set `format: csv`"));
        }
        let marks = [(".", NumberStyle::Point), (",", NumberStyle::Comma)];
        let nulls = options.get("null").map(Value::list).unwrap_or_default();
        let dialect = Dialect {
            encoding: options.read("encoding", encoding)?.filter(|named| *named != UTF_8),
            header: options.read("header", Value::bool)?.unwrap_or(true),
            delimiter: options.read("delimiter", delimiter)?,
            nulls: nulls.iter().map(Value::spelling).collect::<Checked<_>>()?,
            decimal: options.read("decimal", |mark| mark.one_of("decimal mark", &marks))?,
            ..Dialect::plain(format)
        };
        dialect.with_quoting(options)
    }

    /// Applies `quote:` and `escape:`.
    fn with_quoting(mut self, options: &Options) -> Checked<Dialect> {
        let quote = options.read("quote", quote)?;
        let escape = options.read("escape", escape)?;
        self.has_quoting_options = quote.is_some() || escape.is_some();
        // Tab-separated exports from databases use escapes instead of quotes.
        let is_export = escape.is_some_and(|escape| escape != b'"') && self.delimiters() == [b'\t'];
        self.quote = quote.unwrap_or(if is_export { None } else { self.quote });
        // A quote that escapes itself is a doubled one, which is always read.
        self.escape = escape.filter(|escape| Some(*escape) != self.quote);
        for (name, byte) in [("quote", self.quote), ("escape", self.escape)] {
            if let (Some(value), Some(byte)) = (options.get(name), byte)
                && self.delimiters().contains(&byte)
            {
                return Err(value.span.error(format!("`{name}:` cannot be a delimiter too"), "check `delimiter:`"));
            }
        }
        Ok(self)
    }

    /// The syntax of a CSV text with this `delimiter`, before anything is learned from its first rows.
    pub(super) fn syntax(&self, delimiter: u8) -> CsvSyntax {
        CsvSyntax {
            delimiter,
            quote: self.quote,
            escape: self.escape,
            has_quoted_header: false,
            allows_stray_quotes: !self.has_quoting_options,
            keeps_last_cr: false,
        }
    }

    /// Whether `bytes` were valid in the source's encoding. Conversion to UTF-8 replaces invalid bytes with U+FFFD.
    pub(super) fn is_valid_text(&self, bytes: &[u8]) -> bool {
        is_utf8(bytes) && (self.encoding.is_none() || memmem::find(bytes, "\u{FFFD}".as_bytes()).is_none())
    }

    /// The message for bytes that fail [`Dialect::is_valid_text`].
    pub(super) fn invalid_text_message(&self) -> String {
        match self.encoding {
            None => "the text is not UTF-8; name its encoding on the source, such as `encoding: \"windows-1252\"` or \
                     `encoding: \"gbk\"`"
                .into(),
            Some(encoding) => format!("the text is not valid {}; check `encoding:`", encoding.name()),
        }
    }

    /// The delimiters that a file may have, likeliest first. Only a header can show that it is an unusual one.
    pub(crate) fn delimiters(&self) -> Vec<u8> {
        match self.delimiter {
            None if self.header && self.format == Format::Csv => b",;\t|".to_vec(),
            given => vec![given.unwrap_or(self.format.delimiter())],
        }
    }

    /// How numbers are written in a text with this `delimiter`, which is None for JSON.
    pub(super) fn numbers(&self, delimiter: Option<u8>) -> NumberStyle {
        self.decimal.unwrap_or(if delimiter == Some(b';') { NumberStyle::LikelyComma } else { NumberStyle::Plain })
    }

    /// Whether a cell is null in a column of any type.
    #[inline(always)]
    pub(super) fn is_null(&self, text: &[u8]) -> bool {
        text.is_empty() || self.is_named_null(text)
    }

    pub(super) fn names_nulls(&self) -> bool {
        !self.nulls.is_empty()
    }

    /// Whether `null:` names the text.
    #[inline(always)]
    pub(super) fn is_named_null(&self, text: &[u8]) -> bool {
        self.nulls.iter().any(|null| null.as_bytes() == text)
    }
}

/// Whether a cell is null in a column that is not a string.
pub(crate) fn is_usual_null(text: &[u8]) -> bool {
    USUAL_NULLS.contains(&text)
}

fn encoding(value: &Value) -> Checked<&'static Encoding> {
    let named = Encoding::for_label_no_replacement(value.word()?.as_bytes());
    named.ok_or_else(|| value.wrong("the name of an encoding", r#""windows-1252", "gbk", "shift_jis" or "utf-16""#))
}

fn delimiter(value: &Value) -> Checked<u8> {
    match value.text()?.as_bytes() {
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        b"\\t" => Ok(b'\t'),
        _ => Err(value.wrong("one ASCII character other than a quote or a line end", r#"";""#)),
    }
}

/// Reads `quote:`. Returns None if cells are never quoted.
fn quote(value: &Value) -> Checked<Option<u8>> {
    match value.word().map(str::as_bytes) {
        Ok(b"none" | b"") => Ok(None),
        Ok([byte]) if byte.is_ascii_punctuation() => Ok(Some(*byte)),
        _ => Err(value.wrong("one ASCII punctuation mark, or `none`", r#""'""#)),
    }
}

fn escape(value: &Value) -> Checked<u8> {
    match value.text().map(str::as_bytes) {
        Ok([byte]) if byte.is_ascii_punctuation() => Ok(*byte),
        _ => Err(value.wrong("one ASCII punctuation mark", r"'\'")),
    }
}
