//! Which offsets a run reads: from the saved position or `start:`, up to `stop:`.

use std::sync::{Arc, OnceLock};

use weir_exec::Result;
use weir_planner::text::{TimeFormat, parse_timestamp};
use weir_planner::{Options, Settings, Value};

use super::link::{Consumer, Link};
use super::offsets;
use super::trouble::Trouble;
use crate::Checked;

/// The stop of a partition that is read for ever.
pub const NEVER: i64 = i64::MAX;
pub const PURGED_HINT: &str = "to go on from the earliest message that is left, run with `purged: skip` on the \
    source; to start afresh, use a new state folder";

/// Each partition's first offset and its end, as the first of the sources that share this found them.
pub type Frozen = Arc<OnceLock<(Vec<i64>, Vec<i64>)>>;

#[derive(Clone, Copy)]
enum Point {
    Earliest,
    Latest,
    /// In milliseconds since 1970.
    Time(i64),
}

impl Point {
    fn new(value: &Value, words: &[(&str, Point)], settings: &Settings) -> Checked<Point> {
        let text = value.word().unwrap_or_default();
        if let Some((_, point)) = words.iter().find(|(word, _)| *word == text) {
            return Ok(*point);
        }
        let format = TimeFormat { zone: settings.timezone.clone(), ..TimeFormat::default() };
        let micros = parse_timestamp(text.as_bytes(), &format).map_err(|_| {
            let words: Vec<&str> = words.iter().map(|(word, _)| *word).collect();
            value.wrong(&format!("{} or a time", words.join(", ")), r#""2026-01-01T00:00:00Z""#)
        })?;
        Ok(Point::Time((micros.max(0) + 999) / 1000))
    }
}

pub struct Range {
    start: Point,
    stop: Option<Point>,
    pub skips_purged: bool,
    frozen: Option<Frozen>,
}

impl Range {
    pub fn new(options: &Options, settings: &Settings) -> Checked<Range> {
        let words = [("earliest", Point::Earliest), ("latest", Point::Latest)];
        let start = options.read("start", |start| Point::new(start, &words, settings))?;
        let stop = options.read("stop", |stop| Point::new(stop, &words[1..], settings))?;
        let skips = options.read("purged", |purged| purged.one_of("`purged`", &[("fail", false), ("skip", true)]))?;
        Ok(Range { start: start.unwrap_or(Point::Earliest), stop, skips_purged: skips.unwrap_or(false), frozen: None })
    }

    /// Takes the topic to hold nothing outside `frozen`.
    pub fn confine(&mut self, frozen: Frozen) {
        self.stop.get_or_insert(Point::Latest);
        self.frozen = Some(frozen);
    }

    pub fn is_bounded(&self) -> bool {
        self.stop.is_some()
    }

    /// Each partition's first offset to read, and the first not to.
    pub fn resolve(&self, link: &Link, consumer: &Consumer, saved: Option<&[i64]>) -> Result<Vec<(i64, i64)>> {
        let topic = link.topic();
        let (firsts, ends, starts, stops) = link.persist(|| {
            let ends = offsets::latest_of_all(consumer, topic)?;
            let firsts = offsets::earliest(consumer, topic, ends.len())?;
            let (firsts, ends) = match &self.frozen {
                Some(frozen) => frozen.get_or_init(|| (firsts, ends)).clone(),
                None => (firsts, ends),
            };
            let find = |point: Point| -> std::result::Result<Vec<i64>, Trouble> {
                match point {
                    Point::Earliest => Ok(firsts.clone()),
                    Point::Latest => Ok(ends.clone()),
                    Point::Time(millis) => offsets::at_time(consumer, topic, millis, &ends),
                }
            };
            // A partition that is new since the last run is read whole, whatever `start:` says.
            let starts = find(if saved.is_some() { Point::Earliest } else { self.start })?;
            let stops = self.stop.map(find).transpose()?.unwrap_or_else(|| vec![NEVER; ends.len()]);
            Ok((firsts, ends, starts, stops))
        })?;

        let mut ranges: Vec<(i64, i64)> = starts.into_iter().zip(stops).collect();
        if self.frozen.is_some() {
            ranges.iter_mut().zip(&ends).for_each(|(range, end)| range.1 = range.1.min(*end));
        }
        for (partition, &next) in saved.unwrap_or_default().iter().enumerate() {
            let gap = match firsts.get(partition).zip(ends.get(partition)) {
                None => format!("partition {partition} is gone, as if the topic had been made anew"),
                Some((&first, _)) if next < first => {
                    format!(
                        "offsets {next} to {} of partition {partition} were purged before they were read",
                        first - 1
                    )
                }
                Some((_, &end)) if next > end => format!(
                    "partition {partition} was read up to offset {next} and now ends at {end}, as if the topic had \
                     been made anew"
                ),
                Some(_) => {
                    ranges[partition].0 = next;
                    continue;
                }
            };
            if !self.skips_purged {
                return Err(link.failed(&gap, PURGED_HINT));
            }
            link.warn(&format!("{gap}; going on from the earliest message that is left"));
        }
        Ok(ranges)
    }
}
