//! A source as a table.

use weir_planner::Source;
use weir_planner::logical::LogicalPlan;

use super::query::Query;
use super::tables::Table;
use super::{Result, Translator};

impl Translator<'_> {
    pub(super) fn source(&mut self, plan: &LogicalPlan, index: usize, source: &Source) -> Result<Query> {
        let mut table = Table::default();
        let query = match source.options.kind.as_str() {
            "file" => self.file_source(source, &mut table)?,
            "kafka" => self.kafka_source(source, &mut table)?,
            other => {
                return self.refuse(&format!("there is no `{other}` source there"), "read a Kafka topic or a file");
            }
        };
        let time = if self.streaming { self.add_watermark(plan, index, &query.columns, &mut table)? } else { None };
        Ok(Query {
            from: self.create(&self.source_name(), table)?,
            time,
            source: plan.nodes[index].physical_output(),
            ..query
        })
    }

    pub(super) fn source_name(&self) -> String {
        self.stage.stream.as_ref().map_or("source".into(), |stream| format!("{stream}_source"))
    }
}
