//! `format: lines`, in which each line or message is a row of one string, as it stands.

mod read;
mod write;

use weir_planner::physical::{Op, Plan};
use weir_planner::{Column, Emit, Field, Options, Type, Value};
use weir_values::TimeFormat;

use crate::descriptor::Checked;
pub(crate) use read::LineDecoder;
pub(crate) use write::LineWriter;

/// The name of a source's one column.
const COLUMN: &str = "line";

/// Returns the columns of a source of lines. `is_metadata` tells the declared columns that the connector fills itself.
pub(crate) fn source_fields(
    options: &Options,
    declared: Option<Vec<Field>>,
    is_metadata: impl Fn(&Field) -> bool,
) -> Checked<Vec<Field>> {
    let Some(fields) = declared else { return Ok(vec![Field::plain(COLUMN, Type::String, &TimeFormat::default())]) };
    let own_fields: Vec<&Field> = fields.iter().filter(|field| !is_metadata(field)).collect();
    match own_fields[..] {
        [only] if only.name == COLUMN && only.ty == Type::String => Ok(fields),
        _ => Err(options.span.error(
            "`format: lines` gives the one column `line: string`",
            "declare that column alone, or no schema; `regexp_groups(line, …)` takes a line apart",
        )),
    }
}

/// Fails unless the stream that a sink is to write as lines has a single column, of strings.
pub(crate) fn check_sink_columns(options: &Options, columns: &[Column]) -> Checked<()> {
    let span = options.get("format").map_or(options.span, |format| format.span);
    match columns {
        [only] if only.ty == Type::String => Ok(()),
        [Column { name, ty }] => Err(span.error(
            format!("`format: lines` writes strings, and `{name}` is of type {ty}"),
            "put `select line = cast(… as string)` before the sink",
        )),
        _ => Err(span.error(
            format!("`format: lines` writes one column, and the stream has {}", columns.len()),
            "put `select line = …` before the sink, or use `format: json` or `format: csv`",
        )),
    }
}

/// Fails if a sink of this `connector` would write a table's changes as lines, which have no place for `_op`.
pub(crate) fn refuse_changes(plan: &Plan, connector: &str) -> Checked<()> {
    for node in &plan.nodes {
        if let Op::Sink(sink) = &node.op
            && let Some(options) = sink.options.as_ref().filter(|options| options.kind == connector)
            && matches!(options.get("format").map(Value::word), Some(Ok("lines")))
            && sink.emit == Emit::Changes
        {
            return Err(options.span.error(
                "`format: lines` cannot write a table's changes, since a line cannot say that it is a delete",
                "add `emit: final`, or use `format: json`",
            ));
        }
    }
    Ok(())
}
