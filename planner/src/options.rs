//! Values that are known before the flow runs: the arguments of connectors and stages, params and settings.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use weir_dsl::ast::{self, ExprKind, Item, Literal};
use weir_dsl::{Diagnostic, Span};

use crate::budget::{Budget, Size};
use crate::{ConnectorInfo, Result, Secrets};
use weir_values::Zone;

#[derive(Clone, Debug)]
pub enum Constant {
    Literal(Literal),
    /// A bare name, such as `json`.
    Word(String),
    List(Vec<Value>),
    Record(Vec<(String, Value)>),
}

#[derive(Clone, Debug)]
pub struct Value {
    pub constant: Constant,
    pub span: Span,
    /// What a relative path starts from.
    pub(crate) folder: PathBuf,
}

impl Value {
    pub fn wrong(&self, wanted: &str, example: &str) -> Diagnostic {
        self.span.error(format!("expected {wanted} here"), format!("for example: {example}"))
    }

    pub fn text(&self) -> Result<&str> {
        match &self.constant {
            Constant::Literal(Literal::String(text)) => Ok(text),
            Constant::Word(word) => Err(self.wrong("text in quotes", &format!("\"{word}\""))),
            _ => Err(self.wrong("text in quotes", "\"…\"")),
        }
    }

    /// A name, quoted or not.
    pub fn word(&self) -> Result<&str> {
        if let Constant::Word(word) = &self.constant { Ok(word) } else { self.text() }
    }

    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.folder.join(self.text()?))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn one_of<T: Copy>(&self, kind: &str, choices: &[(&str, T)]) -> Result<T> {
        let names = || choices.iter().map(|(name, _)| *name);
        let word = self
            .word()
            .map_err(|_| self.wrong(&format!("one of {}", names().collect::<Vec<_>>().join(", ")), choices[0].0))?;
        let chosen = choices.iter().find(|(name, _)| *name == word);
        chosen.map(|(_, value)| *value).ok_or_else(|| Diagnostic::unknown(self.span, kind, word, names()))
    }

    pub fn bool(&self) -> Result<bool> {
        self.literal(
            "true or false",
            "true",
            |literal| if let Literal::Bool(value) = literal { Some(*value) } else { None },
        )
    }

    pub fn int(&self, least: i64, most: i64) -> Result<i64> {
        let wanted = format!("a whole number from {least} to {most}");
        self.literal(&wanted, &10.clamp(least, most).to_string(), |literal| match literal {
            Literal::Integer(value) => i64::try_from(*value).ok().filter(|value| (least..=most).contains(value)),
            _ => None,
        })
    }

    /// A number from 0 to 1.
    pub fn share(&self) -> Result<f64> {
        self.literal("a share from 0 to 1", "0.5", |literal| {
            let value = match literal {
                Literal::Integer(value) => *value as f64,
                Literal::Decimal { unscaled, scale } => *unscaled as f64 / 10f64.powi((*scale).into()),
                Literal::Float(value) => *value,
                _ => return None,
            };
            (0.0..=1.0).contains(&value).then_some(value)
        })
    }

    /// In microseconds, and at least `least`.
    pub fn duration(&self, least: i64) -> Result<i64> {
        let wanted = if least > 0 { "a duration above zero" } else { "a duration" };
        self.literal(wanted, "250ms, 5s, 10m, 1h or 7d", |literal| match literal {
            Literal::Duration(micros) if *micros >= least => Some(*micros),
            _ => None,
        })
    }

    pub fn size(&self) -> Result<usize> {
        self.literal("a size", "512MiB or 2GiB", |literal| match literal {
            Literal::Size(bytes) => usize::try_from(*bytes).ok(),
            _ => None,
        })
    }

    pub fn zone(&self) -> Result<Zone> {
        let name = self.word()?;
        Zone::named(name).ok_or_else(|| {
            let near = weir_dsl::closest(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            let hint = near.map_or(r#"use a name such as "Asia/Shanghai", or "+08:00""#.into(), |near| {
                format!("did you mean \"{near}\"?")
            });
            self.span.error(format!("unknown time zone `{name}`"), hint)
        })
    }

    /// A list's elements; anything else is a list of one.
    pub fn list(&self) -> &[Value] {
        if let Constant::List(values) = &self.constant { values } else { std::slice::from_ref(self) }
    }

    /// Numbers and booleans as they are written, for settings that are passed on as text.
    pub fn spelling(&self) -> Result<String> {
        match &self.constant {
            Constant::Literal(Literal::Integer(value)) => Ok(value.to_string()),
            Constant::Literal(Literal::Bool(value)) => Ok(value.to_string()),
            _ => self.word().map(str::to_string),
        }
    }

    /// Text, as from `env` or the command line, also serves for the literal that it spells.
    fn literal<T>(&self, wanted: &str, example: &str, read: impl Fn(&Literal) -> Option<T>) -> Result<T> {
        let value = match &self.constant {
            Constant::Literal(Literal::String(text)) => spelt_literal(text).as_ref().and_then(read),
            Constant::Literal(literal) => read(literal),
            _ => None,
        };
        value.ok_or_else(|| self.wrong(wanted, example))
    }
}

pub(crate) fn spelt_literal(text: &str) -> Option<Literal> {
    match weir_dsl::parse(&format!("param x = {text}")).ok()?.as_slice() {
        [ast::Statement::Param(_, value)] if !text.contains('#') => signed_literal(value),
        _ => None,
    }
}

pub(crate) fn signed_literal(expr: &ast::Expr) -> Option<Literal> {
    match &expr.kind {
        ExprKind::Literal(literal) => Some(literal.clone()),
        ExprKind::Negate(operand) => match signed_literal(operand)? {
            Literal::Integer(value) => Some(Literal::Integer(-value)),
            Literal::Decimal { unscaled, scale } => Some(Literal::Decimal { unscaled: -unscaled, scale }),
            Literal::Float(value) => Some(Literal::Float(-value)),
            Literal::Duration(micros) => Some(Literal::Duration(-micros)),
            _ => None,
        },
        _ => None,
    }
}

/// The arguments of `kind(…)` or `with (…)`.
#[derive(Clone, Debug)]
pub struct Options {
    pub kind: String,
    pub span: Span,
    pub positional: Vec<Value>,
    named: Vec<(ast::Name, Value)>,
    /// What the catalog says of the source or sink that has these options. For a stage it is the default.
    connector: Box<ConnectorInfo>,
}

impl Options {
    /// What the catalog says of the source or sink that has these options.
    pub fn connector(&self) -> &ConnectorInfo {
        &self.connector
    }

    /// Keeps the catalog's description. Every source and sink needs one before its fingerprint is computed.
    pub(crate) fn set_connector(&mut self, connector: ConnectorInfo) {
        *self.connector = connector;
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.named.iter().find(|(known, _)| known.text == name).map(|(_, value)| value)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Value> {
        self.positional.iter().chain(self.named.iter().map(|(_, value)| value))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.named.iter().map(|(name, _)| name.text.as_str())
    }

    pub fn read<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Value) -> Result<T>) -> Result<Option<T>> {
        self.get(name).map(read).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.read(name, Value::bool)?.unwrap_or(false))
    }

    pub fn required(&self, name: &str, example: &str) -> Result<&Value> {
        self.get(name).ok_or_else(|| {
            self.span.error(format!("`{}` needs `{name}:`", self.kind), format!("add `{name}: {example}`"))
        })
    }

    /// Refuses other names than `names`, and another number of values without a name than `positional`.
    pub fn expect(&self, positional: usize, names: &[&str], example: &str) -> Result<()> {
        if let Some((name, _)) = self.named.iter().find(|(name, _)| !names.contains(&name.text.as_str())) {
            return Err(Diagnostic::unknown(name.span, "option", &name.text, names.iter().copied()));
        }
        if self.positional.len() != positional {
            let span = self.positional.get(positional).map_or(self.span, |extra| extra.span);
            let message = format!("`{}` takes {positional} value(s) without a name", self.kind);
            return Err(span.error(message, format!("for example: {example}")));
        }
        Ok(())
    }
}

/// Works out constants from params and the environment.
pub(crate) struct Constants<'a> {
    pub params: BTreeMap<String, Value>,
    pub folder: &'a Path,
    pub environment: &'a dyn Fn(&str) -> Option<String>,
    pub secrets: &'a RefCell<Secrets>,
    /// For the whole flow, of which params are the first part.
    pub budget: Budget,
}

impl Constants<'_> {
    pub fn value(&self, expr: &ast::Expr) -> Result<Value> {
        let text = |text| Constant::Literal(Literal::String(text));
        let mut folder = self.folder.to_path_buf();
        let constant = match &expr.kind {
            ExprKind::Name(word) => Constant::Word(word.clone()),
            ExprKind::Param(name) => {
                let unknown = || Diagnostic::unknown(expr.span, "param", name, self.params.keys().map(String::as_str));
                let value = self.params.get(name).ok_or_else(unknown)?;
                self.budget.spend(value.parts(), expr.span)?;
                return Ok(Value { span: expr.span, ..value.clone() });
            }
            ExprKind::List(items) => Constant::List(items.iter().map(|item| self.value(item)).collect::<Result<_>>()?),
            ExprKind::Record(items) => {
                let named = self.options("", expr.span, items)?.named;
                Constant::Record(named.into_iter().map(|(name, value)| (name.text, value)).collect())
            }
            ExprKind::Call(call, None) if call.name.text == "env" => text(self.env(call)?),
            ExprKind::Call(call, None) if call.name.text == "concat" => {
                let parts = self.call(call)?.positional;
                folder = parts.first().map_or(folder, |first| first.folder.clone());
                text(parts.iter().map(Value::spelling).collect::<Result<_>>()?)
            }
            _ => Constant::Literal(signed_literal(expr).ok_or_else(|| {
                expr.span
                    .error("this must be known before the flow runs", "use a literal, a `$param` or `env(\"NAME\")`")
            })?),
        };
        Ok(Value { constant, span: expr.span, folder })
    }

    fn env(&self, call: &ast::Call) -> Result<String> {
        let options = self.call(call)?;
        options.expect(options.positional.len().clamp(1, 2), &[], r#"env("NAME") or env("NAME", "default")"#)?;
        let name = options.positional[0].text()?;
        match ((self.environment)(name), options.positional.get(1)) {
            (Some(value), _) => {
                self.secrets.borrow_mut().add(name, &value);
                self.budget.spend(value.parts(), call.span)?;
                Ok(value)
            }
            (None, Some(default)) => default.spelling(),
            (None, None) => Err(call.span.error(
                format!("the environment variable {name} is not set"),
                format!("set it, or give a default: env(\"{name}\", \"…\")"),
            )),
        }
    }

    pub fn call(&self, call: &ast::Call) -> Result<Options> {
        self.options(&call.name.text, call.span, &call.args)
    }

    pub fn options(&self, kind: &str, span: Span, items: &[Item]) -> Result<Options> {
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

impl Size for Value {
    fn parts(&self) -> usize {
        1 + match &self.constant {
            Constant::Literal(Literal::String(text)) | Constant::Word(text) => text.parts(),
            Constant::Literal(_) => 0,
            Constant::List(values) => values.parts(),
            Constant::Record(entries) => entries.iter().map(|(name, value)| name.parts() + value.parts()).sum(),
        }
    }
}

impl Size for Options {
    fn parts(&self) -> usize {
        self.values().map(Value::parts).sum()
    }
}
