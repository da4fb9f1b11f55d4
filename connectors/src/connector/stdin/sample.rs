//! Infers the columns of standard input from its first lines, and keeps those so that they can be read again.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use weir_exec::{Error, Opening, Result};
use weir_planner::Options;

use super::NAME;
use crate::descriptor::{Sample, into_runtime_error};
use crate::format::infer::{are_json_objects, infer_change_fields};
use crate::format::{Dialect, FileFormat, HEAD_BYTES, infer_fields};
use crate::input::lines::{as_lines, buffered};
use crate::input::read_ahead::ReadAhead;

/// A pipe that stays open is read for a second at a time, until it has given this many lines or the timeout is over.
const ENOUGH_LINES: usize = 10;
const READ_INTERVAL: Duration = Duration::from_secs(1);
const QUIET_TIMEOUT: Duration = Duration::from_secs(5);
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) fn sample(options: &Options, opening: &Opening) -> Result<Sample> {
    let chosen = FileFormat::of_stream(options).map_err(into_runtime_error)?;
    let format = chosen.unwrap_or(FileFormat::Json);
    let dialect = Dialect::read(options, format.basic_format()).map_err(into_runtime_error)?;
    let (head, has_ended) = first_lines(dialect.clone())?;
    if head.trim_ascii().is_empty() {
        let problem = if has_ended { "is empty".into() } else { format!("gave no line in {QUIET_TIMEOUT:?}") };
        let hint = "pipe some rows into it, as in `head sales.jsonl | weir peek 'stdin()'`";
        return Err(Error::outside(format!("{NAME} {problem}, so no columns can be inferred"), hint));
    }

    let text = head.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&head);
    let lines: Vec<&[u8]> = text.split(|byte| *byte == b'\n').collect();
    let time = Sample::time_format(opening);
    let sample = match chosen {
        None if !are_json_objects(&lines) => Ok(Sample::of_plain_lines()),
        Some(FileFormat::Debezium) => infer_change_fields(&lines, &time).map(Sample::of),
        _ => infer_fields(&head, has_ended, &dialect, &time).map(Sample::of),
    };
    let sample = sample.map_err(|unreadable| unreadable.into_error(NAME))?;

    // The lines are UTF-8 by now. A byte order mark says so, and overrides `encoding:` when they are read again.
    let mark = if dialect.encoding.is_some() { BYTE_ORDER_MARK } else { "" };
    let keep = || {
        let mut file = NamedTempFile::new()?;
        file.write_all(&[mark.as_bytes(), text].concat())?;
        Ok(file)
    };
    Ok(Sample { stdin: Some(keep().map_err(Error::io("keep the start of", Path::new(NAME)))?), ..sample })
}

/// Reads whole lines, and says whether the input has ended with them.
fn first_lines(dialect: Dialect) -> Result<(Vec<u8>, bool)> {
    let mut input = ReadAhead::start(NAME, move || Ok(as_lines(buffered(io::stdin()), &dialect)?.reader))?;
    let started = Instant::now();
    let mut head = Vec::new();
    while head.len() < HEAD_BYTES
        && memchr::memchr_iter(b'\n', &head).count() < ENOUGH_LINES
        && started.elapsed() < QUIET_TIMEOUT
    {
        if let Some(segment) = input.next_segment(HEAD_BYTES, Some(Instant::now() + READ_INTERVAL))? {
            head.extend(segment.data.with_bytes(<[u8]>::to_vec).map_err(Error::io("read", Path::new(NAME)))?);
            if segment.is_last {
                return Ok((head, true));
            }
        }
    }
    Ok((head, false))
}
