//! Standard input: one partition with no position, since what has been read cannot be read again.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value as Json;
use weir_exec::{Delivery, Error, Limits, Opening, Partition, Result, Source};
use weir_planner::{DataLocation, Field, OptionSpec, Options, Settings, SourceInfo};

use crate::descriptor::{
    Checked, Connector, Dataset, FrozenInputs, KEY, SourceConnector, SourceDescriptor, required_schema,
};
use crate::format::debezium::DebeziumOptions;
use crate::format::{Dialect, FileFormat};
use crate::input::batching::{Batching, Round};
use crate::input::feed::{Feed, as_lines, buffered};
use crate::input::piece::take_pieces;
use crate::input::reading::{InputFormat, Reading};
use crate::input::text::Text;
use crate::input::warnings::Warnings;

const NAME: &str = "stdin";
/// Lines that trickle in are decoded together, this often.
const GATHER: Duration = Duration::from_millis(10);
const SILENCE: Duration = Duration::from_millis(100);

static TAKEN: AtomicBool = AtomicBool::new(false);

pub const CONNECTORS: &[Connector] = &[Connector {
    name: "stdin",
    title: "stdin",
    location: DataLocation::StandardStream,
    dataset: Dataset::internal,
    source: Some(SourceDescriptor::new::<StdinOptions>("stdin(format: json)")),
    sink: None,
}];

struct StdinOptions {
    input: InputFormat,
    fields: Vec<Field>,
}

impl SourceConnector for StdinOptions {
    const UNNAMED_VALUES: usize = 0;
    const OPTIONS: &[&[OptionSpec]] = &[Dialect::ROW_OPTIONS, Dialect::TEXT_OPTIONS, &[KEY], DebeziumOptions::OPTIONS];
    const ENDS_WHEN_FROZEN: bool = true;

    fn parse(options: &Options, declared: Option<Vec<Field>>, _settings: &Settings) -> Checked<Self> {
        let format = FileFormat::of_stream(options)?.unwrap_or(FileFormat::Json);
        Ok(StdinOptions { input: InputFormat::parse(options, format)?, fields: required_schema(options, declared)? })
    }

    fn info(self, _settings: &Settings) -> Checked<SourceInfo> {
        Ok(SourceInfo { fields: self.fields, bounded: false, tombstones: self.input.has_deletes() })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        if TAKEN.swap(true, Ordering::Relaxed) {
            return Err(Error::outside("two sources read `stdin`", "name one with `let`, and read that name twice"));
        }
        self.open_from(io::stdin(), source, opening)
    }

    fn open_frozen(
        self,
        source: &weir_planner::Source,
        opening: Opening,
        inputs: &FrozenInputs,
    ) -> Result<Box<dyn Source>> {
        let input = File::open(&inputs.stdin).map_err(Error::io("open", &inputs.stdin))?;
        self.open_from(input, source, opening)
    }

    fn reads_by_position(options: &Options) -> bool {
        Dialect::is_headerless(options)
    }
}

impl StdinOptions {
    /// Reads `input` as if it were standard input.
    fn open_from(
        self,
        input: impl io::Read + Send + 'static,
        source: &weir_planner::Source,
        opening: Opening,
    ) -> Result<Box<dyn Source>> {
        let reading = Reading::new(source, self.input, &opening);
        let text = Text::new(NAME, 0, &reading);
        let warnings = Arc::clone(&reading.warnings);
        let feed = Feed::start(move || Ok(as_lines(buffered(input), &reading.format.dialect)?.0));
        let feed = feed.map_err(Error::io("read", Path::new(NAME)))?;
        Ok(Box::new(Stdin { batching: Batching::new(opening.host), feed, text, warnings }))
    }
}

struct Stdin {
    batching: Batching,
    feed: Feed,
    text: Text,
    warnings: Arc<Warnings>,
}

impl Source for Stdin {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let (asked, mut caught_up) = (Instant::now(), true);
        let partition = |caught_up| Partition { id: 0, name: NAME.into(), caught_up };
        // A batch's latency counts from its first row, so that silence costs few wake-ups.
        if !self.feed.wait(SILENCE) {
            return Ok(Delivery { partitions: vec![partition(true)], waited: asked.elapsed(), ..Delivery::default() });
        }
        let mut delivery = self.batching.fill(limits, |budget| {
            let deadline = Instant::now() + budget.wait.min(GATHER);
            let pieces = take_pieces(budget.text, |size| self.feed.cut(size, Some(deadline)));
            let pieces = pieces.map_err(|error| self.text.unreadable(error))?;
            // Less than was asked for means that the pipe ran dry, as it does all the time under light traffic.
            caught_up = pieces.iter().map(|piece| piece.span.size()).sum::<usize>() < budget.text;
            let ended = pieces.last().is_some_and(|piece| piece.ends);
            let mut round = self.text.decode(pieces)?;
            self.warnings.give(round.warnings.drain(..));
            Ok(Round { ended, ..round })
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
