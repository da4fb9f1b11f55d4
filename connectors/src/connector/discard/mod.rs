//! The `discard` sink.

use weir_exec::{Result, RowSink, Rows};
use weir_planner::{Options, SinkInfo};

use crate::descriptor::Checked;
use crate::output::OPTIONS;

pub fn check_discard(options: &Options) -> Checked<SinkInfo> {
    options.expect(0, &OPTIONS[2..], "discard()")?;
    Ok(SinkInfo { by_key: false })
}

pub struct Discard;

impl RowSink for Discard {
    fn write(&mut self, _rows: &[Rows]) -> Result<()> {
        Ok(())
    }
}
