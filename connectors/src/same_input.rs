//! Sources for several runs that must see the same input, and come to an end.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use weir_exec::{Connectors, Destination, Error, Opening, Result, Source};
use weir_planner::{Column, Sink};

use crate::Builtin;
use crate::connector::file::source as file;
use crate::connector::kafka::{self, Frozen};
use crate::connector::stdin;
use crate::descriptor::unchecked;

/// A Kafka topic ends where it did when it was first opened, and a followed file where it does now.
pub struct SameInput {
    stdin: PathBuf,
    /// By brokers and topic.
    topics: Mutex<BTreeMap<(String, String), Frozen>>,
}

impl SameInput {
    /// The file `stdin` stands for standard input.
    pub fn new(stdin: PathBuf) -> Self {
        SameInput { stdin, topics: Mutex::default() }
    }

    /// Whether `source` comes to an end when it is opened here.
    pub fn ends(source: &weir_planner::Source) -> bool {
        source.bounded || matches!(source.options.kind.as_str(), "stdin" | "kafka" | "file")
    }

    fn frozen(&self, source: &weir_planner::Source) -> Result<Frozen> {
        let brokers = source.options.get("brokers").into_iter().flat_map(|brokers| brokers.list());
        let brokers: Vec<&str> = brokers.filter_map(|broker| broker.word().ok()).collect();
        let topic = source.options.positional[0].word().map_err(unchecked)?;
        let mut topics = self.topics.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(topics.entry((brokers.join(","), topic.into())).or_default().clone())
    }
}

impl Connectors for SameInput {
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        match source.options.kind.as_str() {
            "stdin" => {
                let input = File::open(&self.stdin).map_err(Error::io("open", &self.stdin))?;
                stdin::open_from(input, source, opening)
            }
            "kafka" => kafka::source(source, opening, Some(self.frozen(source)?)),
            "file" => file::open(&weir_planner::Source { bounded: true, ..source.clone() }, opening),
            _ => Builtin.source(source, opening),
        }
    }

    fn sink(&self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        Builtin.sink(sink, columns, opening)
    }
}
