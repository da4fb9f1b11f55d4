//! Sources and sinks. The catalog checks each connector's own options; keys and `emit:` are settled here.

use weir_dsl::ast::{Call, FieldDecl};

use super::Builder;
use super::stream::Stream;
use crate::bind::{self, find_column};
use crate::{Emit, Field, Op, Options, Result, Sink, Source, SourceInfo, Type, Value};

fn key_columns(stream: &Stream, key: &Value) -> Result<Vec<usize>> {
    key.list().iter().map(|name| find_column(&stream.columns, name.word()?, name.span)).collect()
}

impl Builder<'_> {
    pub(super) fn source(&mut self, call: &Call, schema: Option<&[FieldDecl]>) -> Result<Stream> {
        self.enter_connector("source", call, call.span);
        let (options, stands_in) = match self.constants.call(call) {
            // A test gives the rows, so it can do without the environment that says where they come from.
            Err(_) if self.for_tests && schema.is_some() => {
                let key = call.args.iter().filter(|arg| arg.name.as_ref().is_some_and(|name| name.text == "key"));
                (self.constants.options("given", call.span, &key.cloned().collect::<Vec<_>>())?, true)
            }
            options => (options?, false),
        };
        let declared = schema.map(|schema| bind::fields(schema, self.constants, self.settings)).transpose()?;
        if declared.as_ref().is_some_and(Vec::is_empty) {
            return Err(call.span.error("this schema has no columns", "list them as { name: type }, or leave it out"));
        }
        let info = match declared {
            Some(fields) if stands_in => SourceInfo { fields, bounded: true, tombstones: true },
            declared => self.catalog.source(&options, declared, self.settings)?,
        };
        self.all_bounded &= info.bounded;
        let mut stream = Stream::log(info.fields.iter().map(Field::column).collect(), info.bounded);
        stream.roles.iter_mut().zip(&info.fields).for_each(|(role, field)| role.not_null = field.not_null);
        stream.partitioned = true;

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
        let stream = self.add(Op::Source(source), &[], stream);
        match key {
            Some(key) => self.latest_by_key(stream, key, tombstones),
            None => Ok(stream),
        }
    }

    pub(super) fn sink(&mut self, stream: Stream, options: Options) -> Result<()> {
        self.warn_of_unused_keys(&stream);
        if let Some(window) = &stream.next_window {
            return Err(window
                .span
                .error("no stage uses this `window`", "follow it with `reduce`, `maxBy`, `minBy`, `dedup` or `topN`"));
        }
        let info = self.catalog.sink(&options, &stream.columns)?;
        let own_key = stream.key();
        let key = options.read("key", |key| key_columns(&stream, key))?.or(own_key.clone());
        let chosen = options.read("emit", |emit| emit.one_of("`emit`", &[("final", true), ("changes", false)]))?;
        let emit = match chosen {
            _ if !stream.is_table => Emit::Log,
            Some(true) => Emit::Final { ranked: stream.ranked },
            _ => Emit::Changes,
        };
        if stream.is_table && info.by_key && key.is_none() {
            let message = format!("`{}` needs the table's key, and its columns are no longer there", options.kind);
            return Err(options.span.error(message, "keep the key's columns, or name others with `key: […]`"));
        }
        if emit == Emit::Changes && !info.by_key && stream.position("_op").is_some() {
            return Err(options
                .span
                .error("changes start with a column `_op`, and this table has one", "rename it with `select`"));
        }
        if stream.is_table && chosen.is_none() && !info.by_key {
            self.undecided.push((self.nodes.len(), stream.ranked));
        }
        let deletes_expired =
            options.read("expire", |expire| expire.one_of("`expire`", &[("delete", true), ("keep", false)]))?;
        let keeps_expired = !deletes_expired.unwrap_or(!info.by_key);
        let rekeyed = stream.is_table
            && key.as_ref().is_some_and(|key| {
                own_key.is_none_or(|own| !own.iter().all(|c| key.contains(c)) || own.len() != key.len())
            });
        self.then(
            Op::Sink(Sink { options: Some(options), emit, key, by_key: info.by_key, rekeyed, keeps_expired }),
            stream,
        );
        Ok(())
    }

    pub(super) fn decide_emits(&mut self) {
        for &(node, ranked) in self.undecided.iter().filter(|_| self.all_bounded) {
            if let Op::Sink(sink) = &mut self.nodes[node].op {
                sink.emit = Emit::Final { ranked };
            }
        }
    }

    /// The end of a lookup is no sink of the flow.
    pub(super) fn is_sink(&self, node: usize) -> bool {
        matches!(&self.nodes[node].op, Op::Sink(sink) if sink.options.is_some())
    }
}
