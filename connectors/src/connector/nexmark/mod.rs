//! The `nexmark` source: the events of the Nexmark benchmark, with the distributions of its generator's defaults.
//!
//! There are four data sets: `people`, `auctions`, `bids`, and `all`, which has the other three in the order of their
//! times. A row depends only on its number and the seed, and what the data sets share follows from `site`, so they
//! agree with each other however many sources read them.

mod all;
mod auctions;
mod bids;
mod people;
mod site;
mod text;

use weir_exec::column::Builder;
use weir_exec::{Opening, Past, Result, Source};
use weir_planner::{DataLocation, Field, OptionSpec, Options, Settings, SourceInfo, Type};

use self::all::AllEvents;
use self::auctions::Auctions;
use self::bids::Bids;
use self::people::People;
use self::site::EventRows;
use crate::descriptor::{Checked, Connector, Dataset, KEY, SourceConnector, SourceDescriptor};
use crate::input::synthetic::{SeededRandom, SyntheticRows, SyntheticSource};

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "nexmark",
    title: "nexmark",
    location: DataLocation::Local,
    dataset: Dataset::internal,
    source: Some(SourceDescriptor::new::<NexmarkSource>("nexmark(bids, events: 1000000)")),
    sink: None,
    service: None,
}];

const NAMED_OPTIONS: &[OptionSpec] =
    &[OptionSpec::harmless("events"), OptionSpec::harmless("rate"), OptionSpec::target("seed"), KEY];

/// One of the data sets, with the name and the options that they all share.
#[derive(Clone, Copy)]
struct DataSet<E>(E);

impl<E: EventRows> SyntheticRows for DataSet<E> {
    const NAME: &'static str = "nexmark";
    const COUNT: &'static str = "events";
    const OPTIONS: &'static [OptionSpec] = NAMED_OPTIONS;
    const COLUMNS: &'static [(&'static str, Type)] = E::COLUMNS;
    const ROW_BYTES: usize = E::ROW_BYTES;

    fn read(options: &Options) -> Checked<Self> {
        Ok(DataSet(E::new(SeededRandom::read(options)?)))
    }

    #[inline]
    fn push(&self, column_index: usize, row: u64, builder: &mut Builder) {
        self.0.push(column_index, row, builder);
    }
}

/// The source of the data set that the flow names.
enum NexmarkSource {
    Bids(SyntheticSource<DataSet<Bids>>),
    Auctions(SyntheticSource<DataSet<Auctions>>),
    People(SyntheticSource<DataSet<People>>),
    All(SyntheticSource<DataSet<AllEvents>>),
}

#[derive(Clone, Copy)]
enum DataSetName {
    Bids,
    Auctions,
    People,
    All,
}

const DATA_SET_NAMES: &[(&str, DataSetName)] = &[
    ("bids", DataSetName::Bids),
    ("auctions", DataSetName::Auctions),
    ("people", DataSetName::People),
    ("all", DataSetName::All),
];

impl SourceConnector for NexmarkSource {
    const OPTIONS: &[&[OptionSpec]] = &[NAMED_OPTIONS];

    fn parse(options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<Self> {
        match options.positional[0].one_of("data set", DATA_SET_NAMES)? {
            DataSetName::Bids => SyntheticSource::parse(options, declared, settings).map(Self::Bids),
            DataSetName::Auctions => SyntheticSource::parse(options, declared, settings).map(Self::Auctions),
            DataSetName::People => SyntheticSource::parse(options, declared, settings).map(Self::People),
            DataSetName::All => SyntheticSource::parse(options, declared, settings).map(Self::All),
        }
    }

    fn info(self, settings: &Settings) -> Checked<SourceInfo> {
        match self {
            Self::Bids(rows) => rows.info(settings),
            Self::Auctions(rows) => rows.info(settings),
            Self::People(rows) => rows.info(settings),
            Self::All(rows) => rows.info(settings),
        }
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        match self {
            Self::Bids(rows) => rows.open(source, opening),
            Self::Auctions(rows) => rows.open(source, opening),
            Self::People(rows) => rows.open(source, opening),
            Self::All(rows) => rows.open(source, opening),
        }
    }

    fn past(self, source: &weir_planner::Source, opening: Opening, until: &serde_json::Value) -> Result<Past> {
        match self {
            Self::Bids(rows) => rows.past(source, opening, until),
            Self::Auctions(rows) => rows.past(source, opening, until),
            Self::People(rows) => rows.past(source, opening, until),
            Self::All(rows) => rows.past(source, opening, until),
        }
    }
}
