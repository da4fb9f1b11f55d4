//! Which offsets a run reads: from the saved position or `start:`, up to `stop:`.

use std::sync::{Arc, OnceLock};

use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer as _;
use weir_exec::Result;
use weir_planner::{Options, Settings, Value};
use weir_values::{TimeFormat, parse_timestamp};

use super::ids::TopicIds;
use super::link::{Consumer, Link};
use super::offsets;
use super::position::{Bookmark, Position};
use super::recovery::Recovery;
use crate::descriptor::Checked;

/// The stop of a partition that is read for ever.
pub const NEVER: i64 = i64::MAX;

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

/// A range as offsets of the topic that is there now.
pub struct Resolved {
    pub ids: TopicIds,
    /// Where each partition is read from, and the first offset not to read.
    pub partitions: Vec<(Bookmark, i64)>,
    /// Where each partition ended.
    pub ends: Vec<i64>,
}

pub struct Range {
    start: Point,
    stop: Option<Point>,
    recovery: Recovery,
    frozen: Option<Frozen>,
}

impl Range {
    pub fn new(options: &Options, settings: &Settings) -> Checked<Range> {
        let words = [("earliest", Point::Earliest), ("latest", Point::Latest)];
        let start = options.read("start", |start| Point::new(start, &words, settings))?;
        let stop = options.read("stop", |stop| Point::new(stop, &words[1..], settings))?;
        Ok(Range { start: start.unwrap_or(Point::Earliest), stop, recovery: Recovery::new(options)?, frozen: None })
    }

    /// Takes the topic to hold nothing outside `frozen`.
    pub fn confine(&mut self, frozen: Frozen) {
        self.stop.get_or_insert(Point::Latest);
        self.frozen = Some(frozen);
    }

    pub fn is_bounded(&self) -> bool {
        self.stop.is_some()
    }

    /// `consumer` was made from `config`.
    pub fn resolve(
        &self,
        link: &Arc<Link>,
        config: &ClientConfig,
        consumer: &Consumer,
        saved: Option<&Position>,
    ) -> Result<Resolved> {
        let topic = link.topic();
        let (ids, bounds) = link
            .persist(|| Ok((TopicIds::look_up(consumer.client(), topic)?, offsets::bounds_of_all(consumer, topic)?)))?;
        let recovered = match saved {
            Some(saved) => self.recovery.bookmarks(link, config, saved, &ids, &bounds)?,
            None => None,
        };

        let current: (Vec<i64>, Vec<i64>) = bounds.iter().map(|bounds| (bounds.first, bounds.end)).unzip();
        let (firsts, ends) = match &self.frozen {
            Some(frozen) => frozen.get_or_init(|| current).clone(),
            None => current,
        };
        let find = |point: Point| match point {
            Point::Earliest => Ok(firsts.clone()),
            Point::Latest => Ok(ends.clone()),
            Point::Time(millis) => link.persist(|| Ok(offsets::at_time(consumer, topic, millis, &ends)?)),
        };
        // A partition that is new since the last run is read whole, whatever `start:` says.
        let starts = find(if recovered.is_some() { Point::Earliest } else { self.start })?;
        let stops = self.stop.map(find).transpose()?.unwrap_or_else(|| vec![NEVER; ends.len()]);

        let recovered = recovered.unwrap_or_default();
        let mut partitions = Vec::new();
        for (partition, (start, bounds)) in starts.into_iter().zip(&bounds).enumerate() {
            let bookmark = recovered.get(partition).copied().unwrap_or(Bookmark::unread(start, bounds.leader_epoch));
            let limit = if self.frozen.is_some() { ends[partition] } else { NEVER };
            partitions.push((bookmark, stops[partition].min(limit)));
        }
        Ok(Resolved { ids, partitions, ends })
    }
}
