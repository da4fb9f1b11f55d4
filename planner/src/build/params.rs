//! Evaluates a flow's params and settings. A value from `--param` or `--set` replaces the one in the flow.
//!
//! The command line gives only text, so a param's value is parsed as the type of its default.

use std::collections::BTreeMap;
use std::path::PathBuf;

use weir_dsl::ast::{self, Literal};
use weir_dsl::syntax::Statement;
use weir_dsl::{Diagnostic, Span};

use super::Invocation;
use crate::budget::Budget;
use crate::options::{ConstantEvaluator, parse_literal};
use crate::{Constant, Result, Settings, Value};

fn from_command_line(constant: Constant) -> Value {
    Value { constant, span: Span::default(), folder: PathBuf::new() }
}

/// Returns a function that makes an error name a flag of the command line, in place of pointing into the flow.
fn blame_flag(flag: &str, name: &str) -> impl Fn(Diagnostic) -> Diagnostic {
    move |error| Diagnostic::without_span(format!("{flag} {name}: {}", error.message), error.hint)
}

/// What to do with a param whose default is a call that fails, as `env` does for a variable that is not set.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UnsetParam {
    Fail,
    /// Leaves the param out. Tests do this, since they may not need it.
    Skip,
}

/// Evaluates the flow's params in order, and returns an evaluator that knows them all.
pub(super) fn evaluate_params<'a>(
    statements: &[Statement],
    invocation: &Invocation<'a>,
    unset: UnsetParam,
) -> Result<ConstantEvaluator<'a>> {
    let Invocation { folder, environment, secrets, .. } = *invocation;
    let mut constants =
        ConstantEvaluator { params: BTreeMap::new(), folder, environment, secrets, budget: Budget::default() };
    for statement in statements {
        let Statement::Param(name, default) = statement else { continue };
        let given = invocation.params.iter().rfind(|(known, _)| *known == name.text);
        let default_is_call = matches!(default.kind, ast::ExprKind::Call(..));
        let value = match (given, constants.value(default)) {
            (None, Err(_)) if unset == UnsetParam::Skip && default_is_call => continue,
            (None, default) => default?,
            (Some((_, text)), Ok(default)) => {
                parse_as_type_of(text, &default).map_err(blame_flag("--param", &name.text))?
            }
            // A variable that is not set does not matter once the param is given.
            (Some((_, text)), Err(_)) if default_is_call => text_value(text),
            (Some(_), Err(error)) => return Err(error),
        };
        if constants.params.insert(name.text.clone(), value).is_some() {
            return Err(name.span.error(format!("the param `{}` is declared twice", name.text), "remove one"));
        }
    }

    if let Some((name, _)) = invocation.params.iter().find(|(name, _)| !constants.params.contains_key(name)) {
        let declared = constants.params.keys().map(String::as_str);
        return Err(blame_flag("--param", name)(Diagnostic::unknown(Span::default(), "param", name, declared)));
    }
    Ok(constants)
}

fn text_value(text: &str) -> Value {
    from_command_line(Constant::Literal(Literal::String(text.to_string())))
}

/// Parses `text` as a value of the same type as `default`.
fn parse_as_type_of(text: &str, default: &Value) -> Result<Value> {
    use Literal::*;
    let default_literal = match &default.constant {
        Constant::Literal(String(_) | Null) | Constant::Word(_) => return Ok(text_value(text)),
        Constant::Literal(literal) => literal,
        Constant::List(defaults) => {
            let element = defaults.first().cloned().unwrap_or_else(|| text_value(""));
            let items = text.trim_matches(['[', ']']).split(',').map(|item| item.trim().trim_matches('"'));
            return Ok(from_command_line(Constant::List(
                items.map(|item| parse_as_type_of(item, &element)).collect::<Result<_>>()?,
            )));
        }
        Constant::Record(_) => return Err(default.wrong("a param that is not a record", "param limit = 10")),
    };
    let literal = match (default_literal, parse_literal(text)) {
        (Float(_), _) if text.parse::<f64>().is_ok() => text.parse().ok().map(Float),
        (Decimal { .. }, Some(Integer(unscaled))) => Some(Decimal { unscaled, scale: 0 }),
        (_, given) => given.filter(|given| std::mem::discriminant(given) == std::mem::discriminant(default_literal)),
    };
    let (wanted, example) = match default_literal {
        Bool(_) => ("true or false", "true"),
        Integer(_) => ("a whole number", "10"),
        Duration(_) => ("a duration", "5s"),
        Size(_) => ("a size", "512MiB"),
        _ => ("a number", "1.5"),
    };
    literal.map(|literal| from_command_line(Constant::Literal(literal))).ok_or_else(|| default.wrong(wanted, example))
}

/// Applies the flow's `set` statements, and then the settings that are `given` on the command line.
///
/// It also gives the Python interpreter, which has no place in the released [`Settings`], and which only the planner
/// needs.
pub(super) fn evaluate_settings(
    statements: &[Statement],
    constants: &ConstantEvaluator,
    given: &[(String, String)],
) -> Result<(Settings, Option<PathBuf>)> {
    let mut settings = Settings::default();
    let mut interpreter = None;
    let mut set = |name: &str, span: Span, value: &Value| {
        if name != "python" {
            return settings.set(name, span, value);
        }
        // A bare name is looked for on the `PATH`.
        interpreter = Some(if value.text()?.contains('/') { value.path()? } else { value.text()?.into() });
        Ok(())
    };
    for statement in statements {
        if let Statement::Set(name, value) = statement {
            set(&name.text, name.span, &constants.value(value)?)?;
        }
    }
    for (name, text) in given {
        set(name, Span::default(), &text_value(text.trim_matches('"'))).map_err(blame_flag("--set", name))?;
    }
    Ok((settings, interpreter))
}
