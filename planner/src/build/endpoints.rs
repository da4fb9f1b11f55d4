//! Sources and sinks. The catalog checks each connector's own options, and `key:`, `emit:` and `expire:` are read here.

use weir_dsl::ast::{Call, ExprKind as Syntax, FieldDecl, Literal};

use super::PlanBuilder;
use super::ordering::is_stdin;
use super::stream::Stream;
use crate::bind::{self, find_column};
use crate::logical::LogicalOp;
use crate::{Emit, Field, Options, Result, Sink, Source, SourceInfo, Type, Value};

/// The sink of a table that has no `emit:`. It gets the final table if the whole flow comes to an end, and the changes
/// otherwise, which is known only once the whole flow is built.
pub(super) struct UndecidedSink {
    node: usize,
    is_ranked: bool,
    /// Only a final table has an order, so the sink of a sorted one waits for the end of standard input too.
    is_sorted: bool,
}

/// The columns that a `key:` option names.
fn key_columns(stream: &Stream, key: &Value) -> Result<Vec<usize>> {
    key.list().iter().map(|name| find_column(&stream.columns, name.word()?, name.span)).collect()
}

/// Whether two keys have the same columns, in any order.
fn is_same_key(own: &[usize], other: &[usize]) -> bool {
    own.len() == other.len() && own.iter().all(|column| other.contains(column))
}

impl PlanBuilder<'_> {
    pub(super) fn source(&mut self, call: &Call, schema: Option<&[FieldDecl]>) -> Result<Stream> {
        self.enter_connector("source", call, call.span);
        let options = self.constants.call(call);
        // A test gives the rows, so it can do without the environment variables that say where they come from.
        let is_stand_in = options.is_err() && self.for_tests && schema.is_some();
        let mut options = if is_stand_in { self.stand_in_options(call)? } else { options? };
        if let Some(id) = options.remove("id") {
            self.name_state(&id)?;
        }

        let declared = schema.map(|schema| bind::bind_schema(schema, self.constants, self.settings)).transpose()?;
        if declared.as_ref().is_some_and(Vec::is_empty) {
            return Err(call.span.error("this schema has no columns", "list them as { name: type }, or leave it out"));
        }
        let info = match declared {
            Some(fields) if is_stand_in => {
                if self.would_be_live(call, &fields) {
                    self.live_stand_ins.push(self.graph.nodes.len());
                }
                SourceInfo { fields, bounded: true, tombstones: true }
            }
            declared => self.catalog.source(&options, declared, self.settings)?,
        };
        options.set_connector(self.catalog.describe_source(&options));
        self.all_bounded &= info.bounded;

        let mut stream = Stream::log(info.fields.iter().map(Field::column).collect(), info.bounded);
        stream.is_partitioned = true;
        for (traits, field) in stream.traits.iter_mut().zip(&info.fields) {
            traits.is_not_null = field.not_null;
        }
        let key = options.read("key", |key| key_columns(&stream, key))?;
        let tombstones = info.tombstones && key.is_some();
        if tombstones {
            stream.append("(deleted)", Type::Bool);
        }

        let source = Source {
            options,
            fields: info.fields,
            used: Vec::new(),
            inferred: schema.is_none(),
            bounded: info.bounded,
            tombstones,
        };
        let stream = self.add_node(LogicalOp::Source(source), &[], stream);
        match key {
            Some(key) => self.latest_by_key(stream, key, tombstones),
            None => Ok(stream),
        }
    }

    /// The options of a source that a test will replace. Only its `key:` matters, since that makes it a table.
    fn stand_in_options(&self, call: &Call) -> Result<Options> {
        let key = call.args.iter().filter(|arg| arg.name.as_ref().is_some_and(|name| name.text == "key"));
        self.constants.options("given", call.span, &key.cloned().collect::<Vec<_>>())
    }

    /// Whether a source whose environment variables are not set would have no end, which decides the kind of a join.
    /// The catalog is asked with an address in place of each missing value: a bare one, and then a URL.
    fn would_be_live(&self, call: &Call, fields: &[Field]) -> bool {
        let addresses = ["localhost:1".to_string(), format!("{}://localhost:1/stand_in", call.name.text)];
        addresses.into_iter().any(|address| {
            let mut filled = call.clone();
            filled.args.retain(|arg| arg.name.as_ref().is_none_or(|name| name.text != "id"));
            for arg in filled.args.iter_mut().filter(|arg| self.constants.value(&arg.value).is_err()) {
                arg.value.kind = Syntax::Literal(Literal::String(address.clone()));
            }
            let options = self.constants.call(&filled);
            let info = options.and_then(|options| self.catalog.source(&options, Some(fields.to_vec()), self.settings));
            info.is_ok_and(|info| !info.bounded)
        })
    }

    pub(super) fn sink(&mut self, stream: Stream, mut options: Options) -> Result<()> {
        self.warn_of_unused_keys(&stream);
        if let Some(window) = &stream.pending_window {
            let hint = "follow it with `reduce`, `maxBy`, `minBy`, `dedup` or `topN`";
            return Err(window.span.error("no stage uses this `window`", hint));
        }
        let info = self.catalog.sink(&options, &stream.columns)?;
        options.set_connector(self.catalog.describe_sink(&options));
        let table_key = stream.key();
        let key = options.read("key", |key| key_columns(&stream, key))?.or(table_key.clone());

        let choices = [("final", Emit::Final { ranked: stream.is_ranked }), ("changes", Emit::Changes)];
        let chosen_emit = options.read("emit", |emit| emit.one_of("`emit`", &choices))?;
        let emit = if stream.is_table { chosen_emit.unwrap_or(Emit::Changes) } else { Emit::Log };
        if stream.is_table && info.by_key && key.is_none() {
            let message = format!("`{}` needs the table's key, and its columns are no longer there", options.kind);
            return Err(options.span.error(message, "keep the key's columns, or name others with `key: […]`"));
        }
        if emit == Emit::Changes && !info.by_key && stream.index_of("_op").is_some() {
            let message = "changes start with a column `_op`, and this table has one";
            return Err(options.span.error(message, "rename it with `select`"));
        }
        if stream.is_table && chosen_emit.is_none() && !info.by_key {
            let Stream { is_ranked, is_sorted, .. } = stream;
            self.undecided_sinks.push(UndecidedSink { node: self.graph.nodes.len(), is_ranked, is_sorted });
        }

        let keeps_expired = options
            .read("expire", |expire| expire.one_of("`expire`", &[("delete", false), ("keep", true)]))?
            .unwrap_or(info.by_key);
        let has_other_key = key.as_ref().is_some_and(|key| table_key.is_none_or(|own| !is_same_key(&own, key)));
        let rekeyed = stream.is_table && has_other_key;
        let sink = Sink { options: Some(options), emit, key, by_key: info.by_key, rekeyed, keeps_expired };
        self.chain_node(LogicalOp::Sink(sink), stream);
        Ok(())
    }

    /// Settles each [`UndecidedSink`]. Until now they emit changes.
    pub(super) fn decide_emits(&mut self) {
        let reads_rejects = self.graph.downstream_of(|node| matches!(node.op, LogicalOp::Rejects));
        let all_sinks_end = |also_ends: fn(&Source) -> bool| {
            self.sinks().into_iter().all(|sink| reads_rejects[sink] || self.graph.ends(sink, also_ends))
        };
        let ends = self.all_bounded || (self.has_limit && all_sinks_end(|_| false));
        let ends_with_stdin = self.undecided_sinks.iter().any(|it| it.is_sorted) && all_sinks_end(is_stdin);
        for undecided in self.undecided_sinks.iter().filter(|it| ends || (it.is_sorted && ends_with_stdin)) {
            if let LogicalOp::Sink(sink) = &mut self.graph.nodes[undecided.node].op {
                sink.emit = Emit::Final { ranked: undecided.is_ranked || undecided.is_sorted };
            }
        }
    }

    /// The nodes of the flow's sinks. A sink that only collects a lookup is not among them.
    pub(super) fn sinks(&self) -> Vec<usize> {
        let nodes = &self.graph.nodes;
        let is_sink = |node: &usize| matches!(&nodes[*node].op, LogicalOp::Sink(sink) if sink.options.is_some());
        (0..nodes.len()).filter(is_sink).collect()
    }
}
