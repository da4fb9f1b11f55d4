//! The `stdout` sink: a table for a person, and lines for a program.

pub(crate) mod grid;
mod live_table;
mod screen;
mod scrolling_table;

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::mem;
use std::path::Path;

use serde_json::Value as Json;
use weir_dsl::Diagnostic;
use weir_exec::{Destination, Error, Opening, Publisher, Result, RowSink, Rows, encode};
use weir_planner::physical::Plan;
use weir_planner::{Column, DataLocation, Emit, OptionSpec, Options, Sink, SinkInfo};

use crate::descriptor::{Checked, Connector, Dataset, SinkConnector, SinkDescriptor, TABLE_OPTIONS, saved_position};
use crate::format::debezium::expiry_warnings;
use crate::format::{FileFormat, OutputEscaping, lines};
use crate::output::{FORMAT_OPTIONS, SinkColumns, StreamEncoder};
use live_table::LiveTable;
use scrolling_table::ScrollingTable;

const NAME: &str = "stdout";

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: NAME,
    title: NAME,
    location: DataLocation::StandardStream,
    dataset: Dataset::internal,
    source: None,
    sink: Some(SinkDescriptor::new::<StdoutOptions>("stdout(format: csv)")),
    service: None,
}];

struct StdoutOptions {
    /// This is `None` if the flow names no format. A terminal is then shown a table, and a pipe is sent JSON.
    format: Option<FileFormat>,
    escaping: OutputEscaping,
}

impl SinkConnector for StdoutOptions {
    const POSITIONAL_VALUES: usize = 0;
    const OPTIONS: &[&[OptionSpec]] = &[FORMAT_OPTIONS, TABLE_OPTIONS];

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let format = FileFormat::of_stream(options)?;
        if format == Some(FileFormat::Lines) {
            lines::check_sink_columns(options, columns)?;
        }
        Ok(StdoutOptions {
            format,
            escaping: OutputEscaping::read(options, format.unwrap_or(FileFormat::Json).basic_format())?,
        })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: self.format == Some(FileFormat::Debezium) }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let terminal = io::stdout().is_terminal();
        let sink_columns = SinkColumns::new(columns, sink, OutputEscaping { terminal, ..self.escaping }, opening.host);
        if self.format.is_none() && terminal {
            return Ok(match &sink.key {
                Some(key) if sink.emit == Emit::Changes => Destination::Direct(Box::new(LiveTable::new(columns, key))),
                _ => Destination::Direct(Box::new(ScrollingTable::new(sink_columns))),
            });
        }
        let is_final = sink_columns.is_final();
        let encoder = StreamEncoder::new(sink_columns, self.format.unwrap_or(FileFormat::Json), None)?;
        let pipe = StdoutPublisher { header: encoder.header(), epoch: saved_position(&opening)? };
        if is_final {
            return Ok(Destination::Direct(Box::new(FinalLines { encoder, pipe })));
        }
        Ok(Destination::Published(Box::new(encoder), Box::new(pipe)))
    }

    fn review(plan: &Plan) -> Checked<Vec<Diagnostic>> {
        lines::refuse_changes(plan, NAME)?;
        Ok(expiry_warnings(plan, NAME))
    }
}

fn unwritable(source: io::Error) -> Error {
    match source.kind() {
        ErrorKind::BrokenPipe => Error::OutputClosed,
        _ => Error::Io { action: "write to standard output".into(), source },
    }
}

/// Writes encoded lines to standard output.
struct StdoutPublisher {
    /// The header is emptied once it has been written.
    header: Vec<u8>,
    /// The last epoch that is known to be published. One that was in doubt is sent again, since a pipe cannot be asked
    /// what it got.
    epoch: Option<u64>,
}

impl StdoutPublisher {
    /// Holds the lock throughout, so that another sink's lines never land inside one of these.
    fn send(&mut self, mut lines: impl Read) -> io::Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(&mem::take(&mut self.header))?;
        io::copy(&mut lines, &mut out)?;
        out.flush()
    }
}

impl Publisher for StdoutPublisher {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.send(bytes).map_err(unwritable)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, epoch: u64, outbox: &Path, again: bool) -> Result<()> {
        if !again || self.epoch < Some(epoch) {
            self.send(File::open(outbox).map_err(Error::io("read", outbox))?).map_err(unwritable)?;
            self.epoch = Some(epoch);
        }
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        self.write(&[])
    }

    fn position(&self) -> Json {
        self.epoch.into()
    }
}

/// Writes a final table as lines.
struct FinalLines {
    encoder: StreamEncoder,
    pipe: StdoutPublisher,
}

impl RowSink for FinalLines {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        encode(&self.encoder, rows, |bytes| self.pipe.write(bytes))
    }

    /// A table with no rows still has its header.
    fn finish(&mut self, complete: bool) -> Result<()> {
        if complete { self.pipe.write(&[]) } else { Ok(()) }
    }

    fn forgets(&self) -> bool {
        true
    }
}
