//! Translates a source to a table, and starts the query that reads it.

use weir_planner::Source;
use weir_planner::logical::LogicalPlan;

use super::diagnostics::Result;
use super::query::Query;
use super::tables::FlinkTable;
use super::translator::Translator;

impl Translator<'_> {
    /// Translates `source`, which is the node at `index` in `plan`.
    pub(super) fn source(&mut self, plan: &LogicalPlan, index: usize, source: &Source) -> Result<Query> {
        let mut table = FlinkTable::default();
        let query = match source.options.kind.as_str() {
            "file" => self.file_source(source, &mut table)?,
            "kafka" => self.kafka_source(source, &mut table)?,
            other => {
                return self.refuse(&format!("there is no `{other}` source there"), "read a Kafka topic or a file");
            }
        };
        let time_attribute =
            if self.streaming { self.add_watermark(plan, index, &query.columns, &mut table)? } else { None };
        Ok(Query {
            from: self.create_table(&self.source_table_name(), table)?,
            time_attribute,
            source_node: plan.nodes[index].physical_output(),
            ..query
        })
    }

    /// Names the current source's table after its `let`, if it is in one.
    pub(super) fn source_table_name(&self) -> String {
        self.stage.stream.as_ref().map_or("source".into(), |stream| format!("{stream}_source"))
    }
}
