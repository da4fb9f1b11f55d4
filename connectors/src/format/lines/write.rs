//! Writes a column of strings as lines, exactly one for each row.

use std::sync::{Arc, Once};

use arrow::array::AsArray;
use weir_exec::{Host, Rows};

use crate::format::{OutputEscaping, printable};

/// Encodes rows whose only column is a string. A null is an empty line.
pub(crate) struct LineWriter {
    escaping: OutputEscaping,
    host: Arc<dyn Host>,
    /// Gives the warning about line breaks, once in a run.
    warning: Once,
}

impl LineWriter {
    pub(crate) fn new(escaping: OutputEscaping, host: &Arc<dyn Host>) -> LineWriter {
        LineWriter { escaping, host: Arc::clone(host), warning: Once::new() }
    }

    /// Appends each row, with its newline.
    pub(crate) fn write(&self, rows: &Rows, out: &mut Vec<u8>) {
        for text in rows.columns[0].as_string::<i32>().iter().map(Option::unwrap_or_default) {
            if self.escaping.terminal {
                out.extend_from_slice(printable(text).as_bytes());
            } else if memchr::memchr(b'\n', text.as_bytes()).is_some() {
                self.write_with_escaped_breaks(text, out);
            } else {
                out.extend_from_slice(text.as_bytes());
            }
            out.push(b'\n');
        }
    }

    /// Keeps a text of several lines on one, where a reader would otherwise take it for several rows.
    #[cold]
    fn write_with_escaped_breaks(&self, text: &str, out: &mut Vec<u8>) {
        self.warning.call_once(|| {
            self.host.warn(
                "`format: lines` was given text with a line break, and writes each as `\\n` to keep a row on one \
                 line; `format: json` keeps such text as it is",
            );
        });
        out.extend_from_slice(text.replace("\r\n", r"\r\n").replace('\n', r"\n").as_bytes());
    }
}
