//! The `file` sink: chooses how a file is written, and writes a final table as text or Avro.

mod atomic_file;
mod log_file;
mod overlap;
mod parquet_file;
mod parts;

use std::fs::{self, File};
use std::io::{IsTerminal, Write};
use std::mem;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use weir_dsl::Diagnostic;
use weir_exec::{Destination, Error, Opening, Result, RowSink, Rows, encode};
use weir_planner::physical::Plan;
use weir_planner::{Column, Emit, OptionSpec, Options, Sink, SinkInfo};

use super::NAME;
use crate::descriptor::{Checked, SinkConnector, TABLE_OPTIONS};
use crate::format::avro::check_field_names;
use crate::format::debezium::expiry_warnings;
use crate::format::{Compression, FileFormat, OutputEscaping, lines};
use crate::output::{FORMAT_OPTIONS, SinkColumns, StreamEncoder};
use atomic_file::AtomicFile;
use log_file::LogFile;
use parquet_file::ParquetFileSink;
use parts::RollingPolicy;

const FINAL_IS_WHOLE: &str = "a final table is one file, and does not roll";
const FINAL_HINT: &str = "remove `roll_size:` and `roll_every:`, or write the table with `emit: changes`";

/// What a sink does to the file at its path.
#[derive(Clone, Copy, PartialEq)]
enum WriteMode {
    /// Empties it, and adds to it as rows come.
    InPlace,
    /// Replaces it once all input is read.
    AtEnd,
    /// Replaces it when the run ends, or is stopped.
    WhenStopped,
    /// Leaves it alone, and makes new files beside it.
    Parts,
}

pub(crate) struct FileSinkOptions {
    path: PathBuf,
    format: FileFormat,
    escaping: OutputEscaping,
    /// When a numbered part ends, or `None` if the flow asks for one file.
    rolling: Option<RollingPolicy>,
}

impl FileSinkOptions {
    /// Reads the options, without checking that the format can hold the stream's columns.
    fn read(options: &Options) -> Checked<FileSinkOptions> {
        let format = FileFormat::of_file(options)?;
        let escaping = OutputEscaping::read(options, format.basic_format())?;
        let rolling = RollingPolicy::read(options)?;
        if rolling.is_some()
            && let Some(emit) = options.get("emit").filter(|emit| matches!(emit.word(), Ok("final")))
        {
            return Err(emit.span.error(FINAL_IS_WHOLE, FINAL_HINT));
        }
        Ok(FileSinkOptions { path: options.positional[0].path()?, format, escaping, rolling })
    }

    /// Returns how `open` would write without `--state`, and the path of the file or of the first part.
    fn write_mode(self, emit: Emit) -> (WriteMode, PathBuf) {
        let path = self.path;
        match emit {
            Emit::Final { .. } => (WriteMode::AtEnd, path),
            _ if self.rolling.is_some() => (WriteMode::Parts, parts::first_part(&path).unwrap_or(path)),
            _ if self.format == FileFormat::Parquet => (WriteMode::WhenStopped, path),
            _ => (WriteMode::InPlace, path),
        }
    }
}

impl SinkConnector for FileSinkOptions {
    const OPTIONS: &[&[OptionSpec]] = &[FORMAT_OPTIONS, TABLE_OPTIONS, RollingPolicy::OPTIONS];

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let parsed = FileSinkOptions::read(options)?;
        match parsed.format {
            FileFormat::Avro => check_field_names(options, columns)?,
            FileFormat::Lines => lines::check_sink_columns(options, columns)?,
            _ => {}
        }
        Ok(parsed)
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: self.format == FileFormat::Debezium }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let FileSinkOptions { path, format, escaping, mut rolling } = self;
        let terminal = is_terminal(&path);
        if terminal && (!format.is_text() || Compression::of_path(&path).is_some()) {
            let message = format!("{} is a terminal, which cannot show binary output", path.display());
            return Err(Error::outside(message, "write it to a file or a pipe"));
        }
        let sink_columns = SinkColumns::new(columns, sink, OutputEscaping { terminal, ..escaping }, opening.host);
        let is_final = sink_columns.is_final();
        if rolling.is_none() && format == FileFormat::Parquet && !is_final && opening.identity.is_some() {
            opening.host.warn(&format!(
                "Parquet cannot grow, so with --state {} is written as numbered parts; `roll_size:` and `roll_every:` \
                 say when one ends",
                path.display()
            ));
            rolling = Some(RollingPolicy::DEFAULT);
        }
        // The position of parts is a number, and that of one file is not.
        if !is_final && opening.position.as_ref().is_some_and(|position| position.is_number() != rolling.is_some()) {
            let begun = if rolling.is_some() { "one file" } else { "numbered parts" };
            let hint = "put `roll_size:` and `roll_every:` back as they were, or give the sink a new path";
            return Err(Error::outside(format!("{} was begun as {begun}", path.display()), hint));
        }
        if let Some(rolling) = rolling {
            if is_final {
                return Err(Error::outside(format!("{}: {FINAL_IS_WHOLE}", path.display()), FINAL_HINT));
            }
            return parts::open(&path, format, sink_columns, rolling, &opening);
        }
        if format == FileFormat::Parquet {
            return Ok(Destination::Direct(Box::new(ParquetFileSink::create(path, sink_columns, opening.memory)?)));
        }
        let encoder = StreamEncoder::new(sink_columns, format, Compression::of_path(&path))?;
        if !is_final {
            let log = LogFile::new(path, &encoder, &opening)?;
            return Ok(Destination::Published(Box::new(encoder), Box::new(log)));
        }
        let file = AtomicFile::new(&path).map_err(Error::io("create", &path))?;
        Ok(Destination::Direct(Box::new(FinalFile { header: encoder.header(), encoder, path, file })))
    }

    fn review(plan: &Plan) -> Checked<Vec<Diagnostic>> {
        lines::refuse_changes(plan, NAME)?;
        Ok([overlap::check(plan)?, expiry_warnings(plan, NAME)].concat())
    }
}

/// Whether `path` is a terminal, as `/dev/stdout` may be. Only a device is opened to ask, since opening a named pipe
/// waits for its reader.
fn is_terminal(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.file_type().is_char_device())
        && File::options().write(true).open(path).is_ok_and(|device| device.is_terminal())
}

/// Writes a final table. The file at `path` is replaced only if the table is complete.
struct FinalFile {
    encoder: StreamEncoder,
    /// The header is emptied once it has been written.
    header: Vec<u8>,
    path: PathBuf,
    file: AtomicFile,
}

impl RowSink for FinalFile {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        let failed = Error::io("write", &self.path);
        self.file.write_all(&mem::take(&mut self.header)).map_err(failed)?;
        encode(&self.encoder, rows, |bytes| self.file.write_all(bytes).map_err(failed))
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
