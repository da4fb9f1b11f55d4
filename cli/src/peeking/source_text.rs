//! Makes a flow of one source from the arguments of `weir peek` and `weir schema`.

use std::path::Path;

use weir::internal::{FlowText, Overrides};
use weir_connectors::meaning::has_data_extension;
use weir_dsl::ast::{ExprKind, Head};
use weir_dsl::syntax::Statement;
use weir_dsl::{Diagnostic, Span, parse_syntax};
use weir_planner::Secrets;

use crate::arguments::parse_assignment;
use crate::failure::{Failure, WRONG_USE};

/// What diagnostics call the text.
const NAME: &str = "SOURCE";

// Names one source. The flags before `--param` stand for the options of a file's source.
#[derive(clap::Args)]
pub(crate) struct SourceArguments {
    /// A source as a flow writes it, or a data file, a pattern of files, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub source: String,
    /// csv, tsv, json, lines, parquet or avro, if the file's name does not say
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
    /// Give a value to $NAME in the source
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    params: Vec<(String, String)>,
    /// Change a setting, such as timezone
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    settings: Vec<(String, String)>,
}

impl SourceArguments {
    pub(super) fn overrides(&self) -> Overrides<'_> {
        Overrides { params: &self.params, settings: &self.settings }
    }

    /// Each option of a file that has a flag, with the flag's value.
    fn file_options(&self) -> [(&'static str, &Option<String>); 7] {
        [
            ("format", &self.format),
            ("delimiter", &self.delimiter),
            ("quote", &self.quote),
            ("escape", &self.escape),
            ("decimal", &self.decimal),
            ("null", &self.null),
            ("encoding", &self.encoding),
        ]
    }

    /// Whether the argument is a path, and not flow text. A file's name may have brackets too, as in `sales(1).csv`.
    fn is_path(&self) -> bool {
        let Some((before_bracket, _)) = self.source.split_once('(') else { return true };
        let words: Vec<&str> = before_bracket.split_whitespace().collect();
        let starts_as_flow = match words[..] {
            [name] => name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_'),
            [first, ..] => ["source", "let", "param", "set"].contains(&first),
            [] => false,
        };
        let path = Path::new(&self.source);
        !starts_as_flow || path.exists() || has_data_extension(path)
    }

    /// For a path, the user has not written the flow. So its diagnostic is shown without it, and with the flag for the
    /// option that it names.
    pub(super) fn reword(&self, diagnostic: Diagnostic) -> Diagnostic {
        if !self.is_path() {
            return diagnostic;
        }
        let Diagnostic { message, mut hint, .. } = diagnostic;
        let is_named = |name: &&str| [&message, &hint].iter().any(|text| text.contains(&format!("`{name}:")));
        if let Some(name) = self.file_options().map(|(name, _)| name).into_iter().find(is_named) {
            hint.push_str(&format!("; here that is --{name}"));
        }
        Diagnostic::without_span(message, hint)
    }

    /// The flow as the user has meant it, before any params are declared.
    fn flow(&self) -> Result<String, Failure> {
        let mut given = self.file_options().into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        if self.is_path() {
            let quoted = |text: &str| serde_json::Value::from(text).to_string();
            let mut options: Vec<String> = given.map(|(name, value)| format!("{name}: {}", quoted(value))).collect();
            if self.source == "-" {
                return Ok(format!("source stdin({})", options.join(", ")));
            }
            options.insert(0, quoted(&self.source));
            return Ok(format!("source file({})", options.join(", ")));
        }

        if let Some((name, _)) = given.next() {
            let message = format!("--{name} goes with a file's path\nhint: write `{name}:` among the source's options");
            return Err(Failure::new(WRONG_USE, message));
        }
        let starts_with_call = self.source.split('(').next().is_some_and(|start| start.split_whitespace().count() == 1);
        Ok(if starts_with_call { format!("source {}", self.source.trim_start()) } else { self.source.clone() })
    }
}

/// A flow that has one source, and no stages.
pub(super) struct SourceText {
    pub flow: FlowText,
    /// Where the source's name and options stand.
    call: Span,
    /// The schema that follows them, as it is written.
    pub declared_schema: Option<String>,
}

impl SourceText {
    pub(super) fn new(arguments: &SourceArguments) -> Result<SourceText, Failure> {
        let mut flow = FlowText::inline(NAME, arguments.flow()?);
        let wrong = |error| Failure::wrong_flow(flow.render("error", &arguments.reword(error), &Secrets::default()));
        let statements = parse_syntax(&flow.text).map_err(wrong)?;
        let (call, schema) = only_source(&statements).map_err(wrong)?;
        let declared_schema = schema.map(|schema| flow.text[schema.start..schema.end].trim().to_string());

        // A source alone has no `param` statements, so --param declares each that it uses.
        let mut declared: Vec<&str> = Vec::new();
        for statement in &statements {
            if let Statement::Param(name, _) = statement {
                declared.push(&name.text);
            }
        }
        for (name, value) in arguments.params.iter().rev() {
            if let Some(written) = weir_dsl::written_name(name)
                && flow.text.contains(&format!("${written}"))
                && !declared.contains(&name.as_str())
            {
                flow.text.push_str(&format!("\nparam {written} = {}", default_for(value)));
                declared.push(name);
            }
        }

        // The planner drops a named stream that nothing reads.
        if let Some(Statement::Let(name, _)) = statements.iter().find(|it| matches!(it, Statement::Let(..))) {
            flow.text.push_str(&format!("\n{}", weir_dsl::written_name(&name.text).unwrap_or_default()));
        }
        Ok(SourceText { flow, call, declared_schema })
    }

    /// Adds an option to the source, such as `format: lines`.
    pub(super) fn add_option(&mut self, option: &str) {
        let call = &self.flow.text[self.call.start..self.call.end];
        let start = self.call.start + call.find('(').map_or(0, |bracket| bracket + 1);
        self.flow.text.insert_str(start, &format!("{option}, "));
    }
}

/// Returns the spans of the source's call and of its schema, if it has one.
fn only_source(statements: &[Statement]) -> Result<(Span, Option<Span>), Diagnostic> {
    let hint = "give only the source; to see what stages make of it, use `weir run -e`, with `| limit 5` at the end";
    let mut pipelines = statements.iter().filter_map(|statement| match statement {
        Statement::Pipeline(pipeline) | Statement::Let(_, pipeline) => Some(pipeline),
        _ => None,
    });
    let pipeline = pipelines.next().ok_or_else(|| Diagnostic::without_span("there is no source", hint))?;
    if let Some(extra) = pipeline.stages.first().map(|stage| stage.span).or(pipelines.next().map(|other| other.span)) {
        return Err(extra.error("this is more than one source", hint));
    }
    match &pipeline.head {
        Head::Source(call, schema) => {
            Ok((call.span, schema.as_ref().map(|_| Span { start: call.span.end, end: pipeline.span.end })))
        }
        Head::Stream(name) => Err(name.span.error("this is not a source", hint)),
    }
}

/// A default that gives a param the type of `value`: a number, a duration or a bool if it reads as one, or else text.
fn default_for(value: &str) -> &str {
    let is_one_word = value.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '.');
    match parse_syntax(&format!("param x = {value}")).as_deref() {
        Ok([Statement::Param(_, default)]) if is_one_word && matches!(default.kind, ExprKind::Literal(_)) => value,
        _ => r#""""#,
    }
}
