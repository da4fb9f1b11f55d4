//! The `discard` sink, which throws its rows away.

use weir_exec::{Destination, Opening, Result, RowSink, Rows};
use weir_planner::{Column, DataLocation, OptionSpec, Options, Sink, SinkInfo};

use crate::descriptor::{Checked, Connector, Dataset, SinkConnector, SinkDescriptor, TABLE_OPTIONS};

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "discard",
    title: "discard",
    location: DataLocation::Nowhere,
    dataset: Dataset::internal,
    source: None,
    sink: Some(SinkDescriptor::new::<Discard>("discard()")),
    service: None,
}];

struct Discard;

impl SinkConnector for Discard {
    const POSITIONAL_VALUES: usize = 0;
    const OPTIONS: &[&[OptionSpec]] = &[TABLE_OPTIONS];

    fn parse(_options: &Options, _columns: &[Column]) -> Checked<Self> {
        Ok(Discard)
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: false }
    }

    fn open(self, _sink: &Sink, _columns: &[Column], _opening: Opening) -> Result<Destination> {
        Ok(Destination::Direct(Box::new(self)))
    }
}

impl RowSink for Discard {
    fn write(&mut self, _rows: &[Rows]) -> Result<()> {
        Ok(())
    }
}
