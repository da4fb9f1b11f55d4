//! Translates a sink to a table and the `INSERT` that feeds it.
//!
//! When weir submits a bounded flow, it writes files and standard output itself. Such a sink becomes a sorted query,
//! whose rows the job sends back.

use weir_planner::{Column, Emit, Options, Sink, Type, Value};

use super::databases::{JdbcColumn, jdbc_column};
use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::expr::in_seconds;
use super::kafka::KeyColumn;
use super::query::Query;
use super::tables::FlinkTable;
use super::translator::{Purpose, Translator};
use crate::script::CollectedSink;
use crate::sql;

impl Translator<'_> {
    /// Translates `sink`, which has the index `node` in the physical plan. A sink without a connector ends a lookup,
    /// and adds nothing to the script.
    pub(super) fn sink(&mut self, query: Query, node: usize, sink: &Sink, input: &[Column]) -> Result<Query> {
        let Some(options) = &sink.options else { return Ok(query) };
        let query = self.ensure_plain(query);
        let kind = options.kind.as_str();
        if self.purpose == Purpose::Submitting && !self.streaming && matches!(kind, "stdout" | "file") {
            self.collect_rows(&query, node, sink);
            return Ok(query);
        }
        if kind == "stdout" && options.read("format", Value::word)? == Some("debezium") {
            return self.refuse("standard output has no `format: debezium` there", KEEP_ON_WEIR);
        }
        self.check_sink(&query, sink, options)?;

        let mut table = FlinkTable::default();
        // This has the SQL that is inserted into each of the table's columns.
        let mut values = Vec::new();
        if kind == "file" && sink.emit == Emit::Changes {
            table.add_column("_op", "STRING");
            values.push("'upsert'".into());
        }
        let is_database = matches!(kind, "mysql" | "postgres");
        let mut names = Vec::new();
        for (column, value) in input.iter().zip(&query.columns) {
            let (ty, value) = match &column.ty {
                Type::Duration => (Type::Decimal(38, 6), in_seconds(value)),
                ty if sql::contains_type(ty, &Type::Duration) => {
                    return self
                        .refuse("a duration in a list or a record would be written otherwise", "divide it by `1s`");
                }
                _ if is_database => {
                    let JdbcColumn { ty, sql } = jdbc_column(options, column, value);
                    (ty, sql)
                }
                ty => (ty.clone(), value.clone()),
            };
            names.push(table.add_column(&column.name, &sql::type_name(&ty)));
            values.push(value);
        }

        match kind {
            "discard" => table.set("connector", "blackhole"),
            "stdout" => {
                table.set("connector", "print");
                self.warn(
                    "these rows are printed by the TaskManagers, in Flink's own form",
                    "`weir submit` prints those of a bounded flow itself",
                );
            }
            "file" => self.file_sink(options, &mut table)?,
            "kafka" => {
                let key_column =
                    |index: &usize| KeyColumn { column: input[*index].clone(), sql: query.columns[*index].clone() };
                let key = sink.key.as_ref().map(|key| key.iter().map(key_column).collect());
                values.extend(self.kafka_sink(options, key, sink.emit, &mut table)?);
                if sink.emit != Emit::Log && query.is_in_one_task {
                    // This connector would spread the rows over all tasks, where a delete can overtake an insert.
                    table.set("sink.parallelism", 1);
                }
            }
            _ if is_database => {
                self.database_sink(options, input, &mut table)?;
                self.script.database_sinks.push(node);
                match sink.key.as_deref() {
                    None => self.warn("rows without a key may be inserted twice after a failure", "add `key:`"),
                    // A table with an empty key has one row, so a constant column serves as its primary key.
                    Some([]) => {
                        let constant = table.add_column("_row", "INT");
                        table.primary_key([constant]);
                        values.push("1".into());
                    }
                    Some(key) => {
                        table.primary_key(key.iter().map(|column| &names[*column]));
                        // If Flink sees that this is the rows' own key, it sends an update without the old row, and
                        // its joins then miscount their matches. It cannot see through a function of the jar.
                        for column in key.iter().filter(|_| self.has_changing_join) {
                            values[*column] = format!("weir_greatest({})", values[*column]);
                        }
                    }
                }
            }
            _ => {
                return self.refuse(
                    &format!("there is no `{kind}` sink there"),
                    "write to Kafka, a file, MySQL or PostgreSQL",
                );
            }
        }

        let name = self.create_table(&format!("{kind}_sink"), table)?;
        self.script.inserts.push(format!("INSERT INTO {name}\n{}", query.select(&values)));
        Ok(query)
    }

    /// Makes the job send the rows of `query` back to weir, in the query's order.
    fn collect_rows(&mut self, query: &Query, node: usize, sink: &Sink) {
        if sink.emit == Emit::Log {
            self.warn_of_arrival_order(query.order_caveat);
        }
        let mut select = query.select(&query.columns);
        if !query.order.is_empty() {
            // A column may be selected twice, and its bare name would then be ambiguous.
            let order: Vec<String> = query.order.iter().map(|column| format!("{}.{column}", query.from)).collect();
            select += &format!("\nORDER BY {}", sql::ascending(&order));
        }
        self.script.collected.push(CollectedSink { node, query: select });
    }

    /// Refuses a sink that Flink cannot write as weir does, or warns if only the order of its rows may differ.
    fn check_sink(&mut self, query: &Query, sink: &Sink, options: &Options) -> Result<()> {
        match sink.emit {
            _ if options.kind == "discard" => {}
            Emit::Final { .. } if self.streaming => {
                return self.refuse("a live job there has no end to wait for", "remove `emit: final`");
            }
            Emit::Changes if self.streaming && options.kind == "file" => {
                return self.refuse(
                    "Flink only adds rows to a file, and this table changes",
                    "write it to Kafka or a database",
                );
            }
            _ if sink.by_key && sink.rekeyed => {
                return self
                    .refuse("rows that share this other key would settle otherwise", "keep the table's own key");
            }
            _ if sink.by_key && query.has_ttl && !sink.keeps_expired => {
                return self.refuse("Flink sends no deletes for expired rows", KEEP_ON_WEIR);
            }
            _ if query.is_sorted => self.warn(
                "tasks write side by side, so the sink does not get these rows in the order of the `sort`",
                "`weir submit` keeps that order for a file and for `stdout`",
            ),
            Emit::Log if query.is_in_time_order && query.window.is_none() => self.warn(
                "tasks write side by side, so the sink does not get these rows in time order",
                "the stages before it do",
            ),
            Emit::Log if sink.by_key && options.get("key").is_some() => self.warn(
                "rows with the same key may be written in another order",
                "if each key's last row matters, put `keyBy` and `dedup last` before the sink",
            ),
            _ => {}
        }
        Ok(())
    }
}
