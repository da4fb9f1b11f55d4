//! The `file` sink: chooses how a file is written, and writes a final table as text.

mod log_file;
mod parquet_file;
mod parts;
mod replacement;

use std::fs::{self, File};
use std::io::{IsTerminal, Write};
use std::mem;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use weir_exec::{Destination, Error, Opening, Result, RowSink, Rows, encode};
use weir_planner::{Column, Emit, Options, SinkInfo};

use crate::descriptor::{Checked, unchecked};
use crate::format::{Compression, Format, Guards};
use crate::output::{Lines, OPTIONS, Shape};
use log_file::LogFile;
use parquet_file::ParquetFile;
use parts::Roll;
use replacement::Replacement;

const FINAL_IS_WHOLE: &str = "a final table is one file, and does not roll";
const FINAL_HINT: &str = "remove `roll_size:` and `roll_every:`, or write the table with `emit: changes`";

pub fn check(options: &Options) -> Checked<SinkInfo> {
    options.expect(1, &[OPTIONS.as_slice(), &Roll::OPTIONS].concat(), r#"file("totals.csv")"#)?;
    Guards::read(options, Format::of_file(options)?)?;
    if Roll::read(options)?.is_some()
        && let Some(emit) = options.get("emit").filter(|emit| matches!(emit.word(), Ok("final")))
    {
        return Err(emit.span.error(FINAL_IS_WHOLE, FINAL_HINT));
    }
    Ok(SinkInfo { by_key: false })
}

/// What a sink does to the file at its path.
#[derive(Clone, Copy, PartialEq)]
pub enum Writing {
    /// Empties it, and adds to it as rows come.
    InPlace,
    /// Replaces it once all input is read.
    AtEnd,
    /// Replaces it when the run ends, or is stopped.
    WhenStopped,
    /// Leaves it alone, and makes new files beside it.
    Parts,
}

impl Writing {
    /// As `open` chooses without `--state`. With the path of the file, or of the first part.
    pub fn of(options: &Options, emit: Emit) -> Checked<(Writing, PathBuf)> {
        let path = options.positional[0].path()?;
        Ok(match emit {
            Emit::Final { .. } => (Writing::AtEnd, path),
            _ if Roll::read(options)?.is_some() => (Writing::Parts, parts::first_part(&path).unwrap_or(path)),
            _ if Format::of_file(options)? == Format::Parquet => (Writing::WhenStopped, path),
            _ => (Writing::InPlace, path),
        })
    }
}

pub fn open(options: &Options, emit: Emit, columns: &[Column], opening: Opening) -> Result<Destination> {
    let path = options.positional[0].path().map_err(unchecked)?;
    let (format, terminal) = (Format::of_file(options).map_err(unchecked)?, is_terminal(&path));
    if terminal && (format == Format::Parquet || Compression::of_path(&path).is_some()) {
        let message = format!("{} is a terminal, which cannot show binary output", path.display());
        return Err(Error::outside(message, "write it to a file or a pipe"));
    }
    let guards = Guards::read(options, format).map_err(unchecked)?;
    let shape = Shape::new(columns, emit, Guards { terminal, ..guards });
    let is_final = shape.is_final();
    let mut roll = Roll::read(options).map_err(unchecked)?;
    if roll.is_none() && format == Format::Parquet && !is_final && opening.identity.is_some() {
        opening.host.warn(&format!(
            "Parquet cannot grow, so with --state {} is written as numbered parts; `roll_size:` and `roll_every:` say \
             when one ends",
            path.display()
        ));
        roll = Some(Roll::USUAL);
    }
    // The position of parts is a number, and that of one file is not.
    if !is_final && opening.position.as_ref().is_some_and(|position| position.is_number() != roll.is_some()) {
        let begun = if roll.is_some() { "one file" } else { "numbered parts" };
        let hint = "put `roll_size:` and `roll_every:` back as they were, or give the sink a new path";
        return Err(Error::outside(format!("{} was begun as {begun}", path.display()), hint));
    }
    if let Some(roll) = roll {
        if is_final {
            return Err(Error::outside(format!("{}: {FINAL_IS_WHOLE}", path.display()), FINAL_HINT));
        }
        return parts::open(&path, format, shape, roll, &opening);
    }
    if format == Format::Parquet {
        return Ok(Destination::Direct(Box::new(ParquetFile::create(path, shape, opening.memory)?)));
    }
    let lines = Lines::new(shape, format, Compression::of_path(&path));
    if !is_final {
        let log = LogFile::new(path, &lines, &opening)?;
        return Ok(Destination::Published(Box::new(lines), Box::new(log)));
    }
    let file = Replacement::new(&path).map_err(Error::io("create", &path))?;
    Ok(Destination::Direct(Box::new(FinalText { header: lines.header(), lines, path, file })))
}

/// As `/dev/stdout` may be. Only a device is opened to ask, since opening a named pipe waits for its reader.
fn is_terminal(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.file_type().is_char_device())
        && File::options().write(true).open(path).is_ok_and(|device| device.is_terminal())
}

struct FinalText {
    lines: Lines,
    /// Empty once it is written.
    header: Vec<u8>,
    path: PathBuf,
    file: Replacement,
}

impl RowSink for FinalText {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        let failed = Error::io("write", &self.path);
        self.file.write_all(&mem::take(&mut self.header)).map_err(failed)?;
        encode(&self.lines, rows, |bytes| self.file.write_all(bytes).map_err(failed))
    }

    fn finish(&mut self, complete: bool) -> Result<()> {
        if !complete {
            return Ok(());
        }
        self.write(&[])?;
        self.file.commit().map_err(Error::io("write", &self.path))
    }

    fn forgets(&self) -> bool {
        true
    }
}
