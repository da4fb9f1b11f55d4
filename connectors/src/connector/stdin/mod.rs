//! Standard input: one partition with no position, since what has been read cannot be read again.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value as Json;
use weir_exec::{Delivery, Error, Limits, Opening, Partition, Result, Source};
use weir_planner::{Field, Options, SourceInfo};

use crate::descriptor::{Checked, unchecked};
use crate::format::{Dialect, Format};
use crate::input::batching::{Batching, Round};
use crate::input::feed::{Feed, as_lines, buffered};
use crate::input::piece::take_pieces;
use crate::input::reading::Reading;
use crate::input::text::Text;
use crate::input::warnings::Warnings;

const NAME: &str = "stdin";
/// Lines that trickle in are decoded together, this often.
const GATHER: Duration = Duration::from_millis(10);
const SILENCE: Duration = Duration::from_millis(100);

static TAKEN: AtomicBool = AtomicBool::new(false);

pub fn check(options: &Options, declared: Option<Vec<Field>>) -> Checked<SourceInfo> {
    options.expect(0, &[Dialect::OPTIONS.as_slice(), &["key"]].concat(), "stdin(format: json)")?;
    Dialect::read(options, format_of(options)?)?;
    let fields = declared.ok_or_else(|| {
        options.span.error("a `stdin` source needs a schema", "list its columns after it, as { name: type, … }")
    })?;
    Ok(SourceInfo { fields, bounded: false, tombstones: false })
}

pub fn open(source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Err(Error::outside("two sources read `stdin`", "name one with `let`, and read that name twice"));
    }
    open_from(io::stdin(), source, opening)
}

/// Reads `input` as if it were standard input.
pub fn open_from(
    input: impl io::Read + Send + 'static,
    source: &weir_planner::Source,
    opening: Opening,
) -> Result<Box<dyn Source>> {
    let format = format_of(&source.options).map_err(unchecked)?;
    let reading = Reading::new(source, format, &opening)?;
    let text = Text::new(NAME, 0, &reading);
    let warnings = Arc::clone(&reading.warnings);
    let feed = Feed::start(move || Ok(as_lines(buffered(input), &reading.format.dialect)?.0));
    let feed = feed.map_err(Error::io("read", Path::new(NAME)))?;
    Ok(Box::new(Stdin { batching: Batching::new(opening.host), feed, text, warnings }))
}

fn format_of(options: &Options) -> Checked<Format> {
    Ok(options.read("format", |format| format.one_of("format", &Format::TEXT))?.unwrap_or(Format::Json))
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
