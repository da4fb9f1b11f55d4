//! Binds weir's own functions that take text apart: by a regular expression, as JSON, or as a URL.

use datafusion_common::ScalarValue;
use regex::Regex;
use weir_dsl::Diagnostic;
use weir_dsl::ast::{self, Call};
use weir_values::excerpt;

use super::Binder;
use crate::functions::Plain;
use crate::functions::json_path::JsonPath;
use crate::functions::patterns::{AllMatches, NamedGroups};
use crate::functions::urls::{self, URL_PARTS, UrlPart};
use crate::{BoundFunction, Expr, Result, Type};

/// What a compiled regular expression counts as in the size of a plan. One can take megabytes.
const PATTERN_SIZE: usize = 10_000;

/// Each function, with an example for hints.
pub(super) const TEXT_FUNCTIONS: [(&str, &str); 6] = [
    ("regexp_groups", r#"regexp_groups(line, '(?<path>\S+) (?<status>\d+)')"#),
    ("regexp_extract_all", r#"regexp_extract_all(text, '#(\w+)')"#),
    ("json_get", r#"json_get(text, "a.b[0]")"#),
    ("parse_url", r#"parse_url(url, "host"), or parse_url(url, "query", "id")"#),
    ("url_decode", "url_decode(text)"),
    ("url_encode", "url_encode(text)"),
];

/// What the messages about a call need.
struct TextCall<'a> {
    name: &'a str,
    hint: String,
}

fn text_literal(text: &str) -> Expr {
    Expr::literal(ScalarValue::from(text), Type::String)
}

impl Binder<'_> {
    /// Binds a call of one of [`TEXT_FUNCTIONS`]. What the function is made from is among its arguments too, so that
    /// fingerprints cover it.
    pub(super) fn bind_text_function(&mut self, call: &Call, example: &str) -> Result<Expr> {
        let text_call = TextCall { name: &call.name.text, hint: format!("it is called like this: {example}") };
        let args: Vec<&ast::Expr> = call.args.iter().map(|arg| &arg.value).collect();
        match (text_call.name, &args[..]) {
            ("url_decode", [text]) => self.bind_url_coding(&text_call, text, Plain(urls::decode)),
            ("url_encode", [text]) => self.bind_url_coding(&text_call, text, Plain(urls::encode)),
            ("regexp_groups", [text, pattern]) => self.bind_regexp_groups(&text_call, text, pattern),
            ("regexp_extract_all", [text, pattern]) => self.bind_regexp_extract_all(&text_call, text, pattern, None),
            ("regexp_extract_all", [text, pattern, group]) => {
                self.bind_regexp_extract_all(&text_call, text, pattern, Some(group))
            }
            ("json_get", [text, path]) => self.bind_json_get(&text_call, text, path),
            ("parse_url", [url, part]) => self.bind_parse_url(&text_call, url, part, None),
            ("parse_url", [url, part, parameter]) => self.bind_parse_url(&text_call, url, part, Some(parameter)),
            (name, _) => Err(call.span.error(format!("`{name}` cannot take {} value(s)", args.len()), &text_call.hint)),
        }
    }

    fn bind_url_coding(&mut self, call: &TextCall, text: &ast::Expr, function: Plain) -> Result<Expr> {
        let args = vec![self.bind_text(call, text)?];
        Ok(BoundFunction::built_in(call.name, function).called_with(args, Type::String))
    }

    fn bind_regexp_groups(&mut self, call: &TextCall, text: &ast::Expr, pattern: &ast::Expr) -> Result<Expr> {
        let text = self.bind_text(call, text)?;
        let regex = self.compile(call, pattern)?;
        let args = vec![text, text_literal(regex.as_str())];
        let groups = NamedGroups::new(regex);
        let columns = groups.columns();
        if columns.is_empty() {
            return Err(pattern.span.error("this pattern has no named group", "name each like this: (?<id>\\d+)"));
        }
        Ok(BoundFunction::built_in(call.name, groups).called_with(args, Type::Record(columns)))
    }

    fn bind_regexp_extract_all(
        &mut self,
        call: &TextCall,
        text: &ast::Expr,
        pattern: &ast::Expr,
        group: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let text = self.bind_text(call, text)?;
        let regex = self.compile(call, pattern)?;
        let last_group = regex.captures_len() as i64 - 1;
        let given = group.map(|group| self.constants.value(group)?.int(0, last_group)).transpose()?;
        let group = given.unwrap_or(last_group.min(1));
        let args = vec![text, text_literal(regex.as_str()), Expr::int(group)];
        let matches = AllMatches { regex, group: group as usize };
        Ok(BoundFunction::built_in(call.name, matches).called_with(args, Type::List(Box::new(Type::String))))
    }

    fn bind_json_get(&mut self, call: &TextCall, text: &ast::Expr, path: &ast::Expr) -> Result<Expr> {
        let text = self.bind_text(call, text)?;
        let written = self.constant_text(path, call.name)?;
        let no_path = || path.span.error(format!("{} is no path", excerpt(&written)), &call.hint);
        let function = BoundFunction::built_in(call.name, JsonPath::parse(&written).ok_or_else(no_path)?);
        Ok(function.called_with(vec![text, text_literal(&written)], Type::String))
    }

    fn bind_parse_url(
        &mut self,
        call: &TextCall,
        url: &ast::Expr,
        part: &ast::Expr,
        parameter: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let url = self.bind_text(call, url)?;
        let written = self.constant_text(part, call.name)?;
        let Some((_, wanted)) = URL_PARTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&written)) else {
            return Err(Diagnostic::unknown(part.span, "part of a URL", &written, URL_PARTS.map(|(known, _)| known)));
        };
        let mut args = vec![url, text_literal(&written)];
        if let Some(parameter) = parameter {
            if *wanted != UrlPart::Query {
                return Err(parameter.span.error("only the query has parameters", &call.hint));
            }
            args.push(self.bind_text(call, parameter)?);
        }
        Ok(BoundFunction::built_in(call.name, *wanted).called_with(args, Type::String))
    }

    fn bind_text(&mut self, call: &TextCall, arg: &ast::Expr) -> Result<Expr> {
        let bound = self.bind(arg)?;
        if !matches!(bound.ty, Type::String | Type::Null) {
            return Err(arg.span.error(format!("`{}` needs a string, found {}", call.name, bound.ty), &call.hint));
        }
        Ok(bound.cast(&Type::String))
    }

    fn compile(&self, call: &TextCall, pattern: &ast::Expr) -> Result<Regex> {
        self.constants.budget.spend(PATTERN_SIZE, pattern.span)?;
        Regex::new(&self.constant_text(pattern, call.name)?).map_err(|error| {
            // The lines before the last repeat the pattern.
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let message = format!("this is no regular expression: {cause}");
            pattern.span.error(message, "write it in '…', which has no escapes")
        })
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
