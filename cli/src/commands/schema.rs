//! `weir schema`: prints the columns that a source would infer from a data file, written as a flow declares them.

use std::cell::RefCell;
use std::path::Path;

use weir_connectors::Builtin;
use weir_dsl::Diagnostic;
use weir_planner::physical::Op;
use weir_planner::{Column, Invocation, Type};

use crate::failure::{Failure, WRONG_USE};
use crate::log::log_message;
use crate::stdout::print_unredacted;

/// The width at which a schema of several lines is wrapped.
const WIDTH: usize = 120;
/// The longest schema that is printed on one line. A longer one would hardly fit on the line of its source.
const MAX_ONE_LINE_CHARS: usize = 80;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The data file, or a pattern of files
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: String,
    /// csv, tsv, json or parquet, if the file's name does not say
    #[arg(long)]
    format: Option<String>,
    /// The character between a CSV file's cells
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<String>,
    /// The character around a quoted cell, or none
    #[arg(long, value_name = "CHARACTER")]
    quote: Option<String>,
    /// The character that escapes the next one, such as a backslash
    #[arg(long, value_name = "CHARACTER")]
    escape: Option<String>,
    /// The decimal mark: . or ,
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// A cell's text that stands for null
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// The text's encoding, such as gbk, if it is not UTF-8
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let declared = declarations(&infer_columns(arguments)?);
    if declared.is_empty() {
        return Err(Failure::new(WRONG_USE, format!("no column of {} can be declared", arguments.file)));
    }
    print_unredacted(&lay_out(&declared))
}

/// Plans a flow that reads the file, so that the answer is exactly the one that a run would get.
fn infer_columns(arguments: &Arguments) -> Result<Vec<Column>, Failure> {
    let Arguments { file, format, delimiter, quote, escape, decimal, null, encoding } = arguments;
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let mut source_arguments = vec![quoted(file)];
    let options = [
        ("format", format),
        ("delimiter", delimiter),
        ("quote", quote),
        ("escape", escape),
        ("decimal", decimal),
        ("null", null),
        ("encoding", encoding),
    ];
    for (name, value) in options {
        if let Some(value) = value {
            source_arguments.push(format!("{name}: {}", quoted(value)));
        }
    }

    let invocation = Invocation {
        text: &format!("source file({}) | sink discard()", source_arguments.join(", ")),
        folder: Path::new(""),
        params: &[],
        settings: &[],
        environment: &|_| None,
        secrets: &RefCell::default(),
    };

    // The user has not written this flow, so a diagnostic is shown without it, and with the flag for its option.
    let describe = |diagnostic: &Diagnostic| {
        let mut message = format!("{}\nhint: {}", diagnostic.message, diagnostic.hint);
        if let Some((name, _)) = options.iter().find(|(name, _)| message.contains(&format!("`{name}:"))) {
            message.push_str(&format!("; here that is --{name}"));
        }
        message
    };
    let (planned, warnings) = weir_planner::FlowPlan::new(&invocation, &Builtin)
        .map_err(|error| Failure::new(WRONG_USE, describe(&error)))?;
    for warning in &warnings {
        log_message(&format!("warning: {}", describe(warning)));
    }

    let source = planned.physical.nodes.into_iter().find(|node| matches!(node.op, Op::Source(_)));
    Ok(source.map(|node| node.columns).unwrap_or_default())
}

/// Writes each column as `name: type`. A column that the language cannot express is left out, with a warning.
fn declarations(columns: &[Column]) -> Vec<String> {
    let mut declared = Vec::new();
    for Column { name, ty } in columns {
        match (weir_dsl::written_name(name), written_type(ty)) {
            (Some(name), Some(ty)) => declared.push(format!("{name}: {ty}")),
            (None, _) => log_message(&format!("warning: {name:?} is left out, since a flow cannot spell that name")),
            (_, None) => log_message(&format!("warning: {name:?} is left out, since a flow cannot declare its type")),
        }
    }
    declared
}

/// The type as a flow declares it, or `None` if it cannot be declared. A column of only nulls becomes a string.
fn written_type(ty: &Type) -> Option<String> {
    match ty {
        Type::Duration => None,
        Type::Null => Some(Type::String.to_string()),
        Type::List(element) => Some(format!("[{}]", written_type(element)?)),
        Type::Record(columns) => {
            let declared = declarations(columns);
            (!declared.is_empty()).then(|| format!("{{ {} }}", declared.join(", ")))
        }
        _ => Some(ty.to_string()),
    }
}

/// Puts the declarations between braces, on one line if they fit and otherwise on wrapped, indented lines.
fn lay_out(declared: &[String]) -> String {
    let length = |text: &str| text.chars().count();
    let one_line = format!("{{ {} }}\n", declared.join(", "));
    if length(&one_line) <= MAX_ONE_LINE_CHARS {
        return one_line;
    }

    let mut lines: Vec<String> = Vec::new();
    for field in declared {
        // The three characters are the comma and the space before the field, and the comma after it.
        match lines.last_mut().filter(|line| length(line) + length(field) + 3 <= WIDTH) {
            Some(line) => line.push_str(&format!(", {field}")),
            None => lines.push(format!("  {field}")),
        }
    }
    format!("{{\n{}\n}}\n", lines.join(",\n"))
}
