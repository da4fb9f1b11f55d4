//! Evaluates the expressions that must be constant: literals, lists, records, params, `env(…)` and `concat(…)`.
//!
//! Every value that `env` reads is recorded as a secret, so that no message shows it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use weir_dsl::ast::{self, ExprKind, Item, Literal};
use weir_dsl::{Diagnostic, Span};

use super::{Constant, Options, Value, signed_literal};
use crate::budget::{Budget, PlanSize};
use crate::{Result, Secrets};

/// Evaluates constants from the flow's params and the environment.
pub(crate) struct ConstantEvaluator<'a> {
    /// The params that have been declared so far.
    pub params: BTreeMap<String, Value>,
    /// The folder that the flow's relative paths start from.
    pub folder: &'a Path,
    /// Gives the value of an environment variable.
    pub environment: &'a dyn Fn(&str) -> Option<String>,
    pub secrets: &'a RefCell<Secrets>,
    /// The budget for the whole flow's plan. It is kept here because params are the first thing that is charged to it.
    pub budget: Budget,
}

impl ConstantEvaluator<'_> {
    pub(crate) fn value(&self, expr: &ast::Expr) -> Result<Value> {
        let text = |text| Constant::Literal(Literal::String(text));
        let mut folder = self.folder.to_path_buf();
        let constant = match &expr.kind {
            ExprKind::Name(word) => Constant::Word(word.clone()),
            ExprKind::Param(name) => {
                let unknown = || Diagnostic::unknown(expr.span, "param", name, self.params.keys().map(String::as_str));
                let value = self.params.get(name).ok_or_else(unknown)?;
                self.budget.spend(value.plan_size(), expr.span)?;
                return Ok(Value { span: expr.span, ..value.clone() });
            }
            ExprKind::List(items) => Constant::List(items.iter().map(|item| self.value(item)).collect::<Result<_>>()?),
            ExprKind::Record(items) => {
                let named = self.options("", expr.span, items)?.named;
                Constant::Record(named.into_iter().map(|(name, value)| (name.text, value)).collect())
            }
            ExprKind::Call(call, None) if call.name.text == "env" => text(self.env(call)?),
            ExprKind::Call(call, None) if call.name.text == "concat" => {
                let args = self.call(call)?.positional;
                // A path is relative to the same folder as its beginning.
                if let Some(first) = args.first() {
                    folder = first.folder.clone();
                }
                text(args.iter().map(Value::spelling).collect::<Result<_>>()?)
            }
            _ => match signed_literal(expr) {
                Some(literal) => Constant::Literal(literal),
                None => {
                    let message = "this must be known before the flow runs";
                    return Err(expr.span.error(message, "use a literal, a `$param` or `env(\"NAME\")`"));
                }
            },
        };
        Ok(Value { constant, span: expr.span, folder })
    }

    /// Evaluates `env("NAME")` or `env("NAME", "default")`.
    fn env(&self, call: &ast::Call) -> Result<String> {
        let options = self.call(call)?;
        options.expect(options.positional.len().clamp(1, 2), &[], r#"env("NAME") or env("NAME", "default")"#)?;
        let name = options.positional[0].text()?;
        match ((self.environment)(name), options.positional.get(1)) {
            (Some(value), _) => {
                self.secrets.borrow_mut().add(name, &value);
                self.budget.spend(value.plan_size(), call.span)?;
                Ok(value)
            }
            (None, Some(default)) => default.spelling(),
            (None, None) => Err(call.span.error(
                format!("the environment variable {name} is not set"),
                format!("set it, or give a default: env(\"{name}\", \"…\")"),
            )),
        }
    }

    /// Evaluates the arguments of `call`.
    pub(crate) fn call(&self, call: &ast::Call) -> Result<Options> {
        self.options(&call.name.text, call.span, &call.args)
    }

    /// Evaluates `items` as the arguments of a call of `kind`.
    pub(crate) fn options(&self, kind: &str, span: Span, items: &[Item]) -> Result<Options> {
        let mut options = Options {
            kind: kind.to_string(),
            span,
            positional: Vec::new(),
            named: Vec::new(),
            connector: Box::default(),
        };
        for item in items {
            let value = self.value(&item.value)?;
            match &item.name {
                Some(name) if options.get(&name.text).is_some() => {
                    return Err(name.span.error(format!("`{}` is given twice", name.text), "remove one"));
                }
                Some(name) => options.named.push((name.clone(), value)),
                None => options.positional.push(value),
            }
        }
        Ok(options)
    }
}
