//! Binds weir's own functions that take text apart: by a regular expression, as JSON, or as a URL.

use datafusion_common::ScalarValue;
use regex::Regex;
use weir_dsl::ast::{self, Call};
use weir_dsl::{Diagnostic, Span};
use weir_values::excerpt;

use super::Binder;
use crate::functions::Plain;
use crate::functions::json_path::JsonPath;
use crate::functions::patterns::{AllMatches, NamedGroups};
use crate::functions::urls::{self, URL_PARTS, UrlPart};
use crate::{BoundFunction, Expr, Result, Type};

/// Each function, with an example for hints.
pub(super) const TEXT_FUNCTIONS: [(&str, &str); 6] = [
    ("regexp_groups", r#"regexp_groups(line, '(?<path>\S+) (?<status>\d+)')"#),
    ("regexp_extract_all", r#"regexp_extract_all(text, '#(\w+)')"#),
    ("json_get", r#"json_get(text, "a.b[0]")"#),
    ("parse_url", r#"parse_url(url, "host"), or parse_url(url, "query", "id")"#),
    ("url_decode", "url_decode(text)"),
    ("url_encode", "url_encode(text)"),
];

fn compile(pattern: &str, span: Span) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| {
        // The lines before the last repeat the pattern.
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        span.error(format!("this is no regular expression: {cause}"), "write it in '…', which has no escapes")
    })
}

fn text_literal(text: &str) -> Expr {
    Expr::literal(ScalarValue::from(text), Type::String)
}

impl Binder<'_> {
    /// Binds a call of one of [`TEXT_FUNCTIONS`]. What the function is made from is among its arguments too, so that
    /// fingerprints cover it.
    pub(super) fn bind_text_function(&mut self, call: &Call, example: &str) -> Result<Expr> {
        let name = call.name.text.as_str();
        let hint = format!("it is called like this: {example}");
        let args: Vec<&ast::Expr> = call.args.iter().map(|arg| &arg.value).collect();
        let mut text = |arg: &ast::Expr| match self.bind(arg)? {
            bound if matches!(bound.ty, Type::String | Type::Null) => Ok(bound.cast(&Type::String)),
            bound => Err(arg.span.error(format!("`{name}` needs a string, found {}", bound.ty), &hint)),
        };
        let (subject, parameter_name) = match (name, &args[..]) {
            ("parse_url", [url, _, parameter]) => (text(url)?, Some(text(parameter)?)),
            ("url_decode" | "url_encode", [subject])
            | ("regexp_groups" | "regexp_extract_all" | "json_get" | "parse_url", [subject, _])
            | ("regexp_extract_all", [subject, _, _]) => (text(subject)?, None),
            _ => return Err(call.span.error(format!("`{name}` cannot take {} value(s)", args.len()), &hint)),
        };
        let Some(second) = args.get(1) else {
            let function = Plain(if name == "url_decode" { urls::decode } else { urls::encode });
            return Ok(BoundFunction::built_in(name, function).called_with(vec![subject], Type::String));
        };

        let constant = self.constant_text(second, name)?;
        let mut bound = vec![subject, text_literal(&constant)];
        let (function, ty) = match name {
            "regexp_groups" => {
                let groups = NamedGroups::new(compile(&constant, second.span)?);
                let columns = groups.columns();
                if columns.is_empty() {
                    return Err(second
                        .span
                        .error("this pattern has no named group", "name each like this: (?<id>\\d+)"));
                }
                (BoundFunction::built_in(name, groups), Type::Record(columns))
            }
            "regexp_extract_all" => {
                let regex = compile(&constant, second.span)?;
                let last_group = regex.captures_len() as i64 - 1;
                let given = args.get(2).map(|group| self.constants.value(group)?.int(0, last_group)).transpose()?;
                let group = given.unwrap_or(last_group.min(1));
                bound.push(Expr::int(group));
                let matches = AllMatches { regex, group: group as usize };
                (BoundFunction::built_in(name, matches), Type::List(Box::new(Type::String)))
            }
            "json_get" => {
                let no_path = || second.span.error(format!("{} is no path", excerpt(&constant)), &hint);
                (BoundFunction::built_in(name, JsonPath::parse(&constant).ok_or_else(no_path)?), Type::String)
            }
            _ => {
                let Some((_, part)) = URL_PARTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&constant)) else {
                    let known = URL_PARTS.map(|(known, _)| known);
                    return Err(Diagnostic::unknown(second.span, "part of a URL", &constant, known));
                };
                if parameter_name.is_some() && *part != UrlPart::Query {
                    return Err(call.span.error("only the query has parameters", &hint));
                }
                bound.extend(parameter_name);
                (BoundFunction::built_in(name, *part), Type::String)
            }
        };
        Ok(function.called_with(bound, ty))
    }

    /// Reads an argument of `function` that must be text, and the same for every row.
    pub(super) fn constant_text(&self, arg: &ast::Expr, function: &str) -> Result<String> {
        if matches!(arg.kind, ast::ExprKind::Name(_) | ast::ExprKind::Field(..)) {
            let message = format!("this value of `{function}` cannot come from a column");
            return Err(arg.span.error(message, "write a literal in quotes, or use a param"));
        }
        Ok(self.constants.value(arg)?.text()?.to_string())
    }
}
