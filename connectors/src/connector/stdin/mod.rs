//! The `stdin` source. It has one partition and no position, since what has been read cannot be read again.

mod sample;

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value as Json;
use weir_exec::{Delivery, Error, Limits, Opening, Partition, Result, Source};
use weir_planner::{DataLocation, Field, OptionSpec, Options, Settings, SourceInfo};

use crate::descriptor::{
    Checked, Connector, Dataset, FrozenInputs, KEY, Sampler, SourceConnector, SourceDescriptor, required_schema,
};
use crate::format::debezium::DebeziumOptions;
use crate::format::{Dialect, FileFormat};
use crate::input::batching::{BatchFiller, ReadRound};
use crate::input::context::{InputFormat, ReadContext};
use crate::input::lines::{as_lines, buffered};
use crate::input::read_ahead::ReadAhead;
use crate::input::segment::{FileSplitter, OffsetReader, take_segments};
use crate::input::text::TextInput;
use crate::input::warnings::WarningReporter;

const NAME: &str = "stdin";
/// Lines that trickle in are decoded together, this often.
const GATHER_INTERVAL: Duration = Duration::from_millis(2);
/// With a `batch.latency` up to this, which is its default, a batch ends as soon as the pipe has run dry. A longer one
/// asks for large batches, and is waited for in full.
const MAX_PROMPT_LATENCY: Duration = Duration::from_millis(100);
/// How long a poll waits for its first line before it returns with no rows.
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// Whether a source has opened standard input. Only one may, in the life of the process.
static TAKEN: AtomicBool = AtomicBool::new(false);

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "stdin",
    title: "stdin",
    location: DataLocation::StandardStream,
    dataset: Dataset::internal,
    source: Some(SourceDescriptor::new::<StdinOptions>("stdin(format: json)")),
    sink: None,
    service: None,
}];

struct StdinOptions {
    input: InputFormat,
    fields: Vec<Field>,
}

impl SourceConnector for StdinOptions {
    const POSITIONAL_VALUES: usize = 0;
    const OPTIONS: &[&[OptionSpec]] = &[Dialect::ROW_OPTIONS, Dialect::TEXT_OPTIONS, &[KEY], DebeziumOptions::OPTIONS];
    const ENDS_WHEN_FROZEN: bool = true;

    fn parse(options: &Options, declared: Option<Vec<Field>>, _settings: &Settings) -> Checked<Self> {
        let format = FileFormat::of_stream(options)?.unwrap_or(FileFormat::Json);
        let input = InputFormat::parse(options, format)?;
        let fields = required_schema(options, input.known_fields(options, declared)?)?;
        Ok(StdinOptions { input, fields })
    }

    fn sampler(_options: &Options) -> Option<Sampler> {
        Some(sample::sample)
    }

    fn info(self, _settings: &Settings) -> Checked<SourceInfo> {
        Ok(SourceInfo { fields: self.fields, bounded: false, tombstones: self.input.has_deletes() })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        if TAKEN.swap(true, Ordering::Relaxed) {
            return Err(Error::outside("two sources read `stdin`", "name one with `let`, and read that name twice"));
        }
        let context = ReadContext::new(source, self.input, &opening);
        let input = match plain_file(&context.format.dialect).map_err(Error::io("read", Path::new(NAME)))? {
            Some(file) => StdinInput::File(file),
            None => StdinInput::stream(io::stdin(), &context)?,
        };
        Ok(StdinSource::boxed(input, &context, &opening))
    }

    fn open_frozen(
        self,
        source: &weir_planner::Source,
        opening: Opening,
        inputs: &FrozenInputs,
    ) -> Result<Box<dyn Source>> {
        let input = File::open(&inputs.stdin).map_err(Error::io("open", &inputs.stdin))?;
        let context = ReadContext::new(source, self.input, &opening);
        Ok(StdinSource::boxed(StdinInput::stream(input, &context)?, &context, &opening))
    }

    fn reads_by_position(options: &Options) -> bool {
        Dialect::is_headerless(options)
    }
}

enum StdinInput {
    /// The shell has given a file, as with `< sales.jsonl`. The workers read that for themselves.
    File(FileSplitter),
    Stream(ReadAhead),
}

impl StdinInput {
    fn stream(input: impl io::Read + Send + 'static, context: &ReadContext) -> Result<StdinInput> {
        let dialect = context.format.dialect.clone();
        Ok(StdinInput::Stream(ReadAhead::start(NAME, move || Ok(as_lines(buffered(input), &dialect)?.reader))?))
    }
}

/// Standard input, if that is a file that nothing has read from, and whose bytes are lines of UTF-8 as they stand.
fn plain_file(dialect: &Dialect) -> io::Result<Option<FileSplitter>> {
    let file = Arc::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let metadata = file.metadata()?;
    // The files of `/proc` and `/sys` take no blocks, and do not tell their true sizes.
    if !metadata.is_file() || metadata.blocks() == 0 {
        return Ok(None);
    }
    // If a program that embeds weir has read a line, then the next ones wait in the standard library's buffer.
    if file.as_ref().stream_position()? > 0 || as_lines(buffered(OffsetReader::new(&file, 0)), dialect)?.is_recast {
        return Ok(None);
    }
    // A later command that shares the file finds it read, as it would a pipe.
    let end = file.as_ref().seek(SeekFrom::End(0))?;
    Ok(Some(FileSplitter { file, rest: 0..end }))
}

struct StdinSource {
    filler: BatchFiller,
    input: StdinInput,
    text: TextInput,
    warnings: Arc<WarningReporter>,
}

impl StdinSource {
    fn boxed(input: StdinInput, context: &ReadContext, opening: &Opening) -> Box<dyn Source> {
        let (text, warnings) = (TextInput::new(NAME, 0, context), Arc::clone(&context.warnings));
        Box::new(StdinSource { filler: BatchFiller::new(opening.host), input, text, warnings })
    }
}

impl Source for StdinSource {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let asked = Instant::now();
        let mut caught_up = false;
        let partition = |caught_up| Partition { id: 0, name: NAME.into(), caught_up };
        // A batch's latency counts from its first row, so that silence costs few wake-ups.
        if matches!(&self.input, StdinInput::Stream(stream) if !stream.wait(IDLE_WAIT)) {
            return Ok(Delivery { partitions: vec![partition(true)], waited: asked.elapsed(), ..Delivery::default() });
        }
        let mut delivery = self.filler.fill(limits, |budget| {
            let segments = match &mut self.input {
                StdinInput::File(file) => take_segments(budget.text_bytes, |size| {
                    file.next_segment(size).map(Some).map_err(|error| self.text.unreadable(error))
                })?,
                StdinInput::Stream(stream) => {
                    let had_backlog = stream.is_full();
                    let deadline = Instant::now() + budget.wait.min(GATHER_INTERVAL);
                    let segments = take_segments(budget.text_bytes, |size| stream.next_segment(size, Some(deadline)))?;
                    // Less than was asked for means that the pipe ran dry, as it does all the time under light traffic.
                    let text_bytes: usize = segments.iter().map(|segment| segment.data.size()).sum();
                    caught_up = text_bytes < budget.text_bytes && !had_backlog;
                    segments
                }
            };
            let ended = segments.last().is_some_and(|segment| segment.is_last);
            let mut round = self.text.decode(segments)?;
            self.warnings.report(round.warnings.drain(..));
            Ok(ReadRound { ended, ends_delivery: caught_up && limits.latency <= MAX_PROMPT_LATENCY, ..round })
        })?;
        if !delivery.ended {
            delivery.partitions.push(partition(caught_up));
        }
        Ok(Delivery { waited: asked.elapsed(), ..delivery })
    }

    fn position(&self) -> Json {
        Json::Null
    }
}
