//! A value that is known before the flow runs, and the methods that read it as one type or another.
//!
//! Each method fails with an error that points at the value in the flow, and says what was expected there.

use std::path::{Path, PathBuf};

use weir_dsl::ast::{self, ExprKind, Literal};
use weir_dsl::{Diagnostic, Span};
use weir_values::Zone;

use crate::Result;
use crate::budget::PlanSize;

/// The content of a [`Value`].
#[derive(Clone, Debug)]
pub enum Constant {
    Literal(Literal),
    /// A bare name, such as `json`.
    Word(String),
    List(Vec<Value>),
    Record(Vec<(String, Value)>),
}

/// A constant, and where the flow gives it.
#[derive(Clone, Debug)]
pub struct Value {
    pub constant: Constant,
    pub span: Span,
    /// The folder that the value is relative to, if it is used as a path.
    pub(crate) folder: PathBuf,
}

impl Value {
    /// Returns an error that says that `wanted` was expected in place of this value.
    pub fn wrong(&self, wanted: &str, example: &str) -> Diagnostic {
        self.span.error(format!("expected {wanted} here"), format!("for example: {example}"))
    }

    /// Reads text in quotes.
    pub fn text(&self) -> Result<&str> {
        match &self.constant {
            Constant::Literal(Literal::String(text)) => Ok(text),
            Constant::Word(word) => Err(self.wrong("text in quotes", &format!("\"{word}\""))),
            _ => Err(self.wrong("text in quotes", "\"…\"")),
        }
    }

    /// Reads a name, with or without quotes.
    pub fn word(&self) -> Result<&str> {
        if let Constant::Word(word) = &self.constant { Ok(word) } else { self.text() }
    }

    /// Reads a path, and joins it to [`Self::folder`].
    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.folder.join(self.text()?))
    }

    /// Returns the folder that a relative path starts from. It is the flow's own, or empty for a value from the command
    /// line.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Reads one of the names in `choices`, and returns what goes with it. An error calls the value a `kind`.
    pub fn one_of<T: Copy>(&self, kind: &str, choices: &[(&str, T)]) -> Result<T> {
        let names = || choices.iter().map(|(name, _)| *name);
        let Ok(word) = self.word() else {
            let (example, _) = choices[0];
            return Err(self.wrong(&format!("one of {}", names().collect::<Vec<_>>().join(", ")), example));
        };
        match choices.iter().find(|(name, _)| *name == word) {
            Some((_, value)) => Ok(*value),
            None => Err(Diagnostic::unknown(self.span, kind, word, names())),
        }
    }

    pub fn bool(&self) -> Result<bool> {
        self.literal("true or false", "true", |literal| match literal {
            Literal::Bool(value) => Some(*value),
            _ => None,
        })
    }

    /// Reads a whole number from `min` to `max`, both included.
    pub fn int(&self, min: i64, max: i64) -> Result<i64> {
        let wanted = format!("a whole number from {min} to {max}");
        self.literal(&wanted, &10.clamp(min, max).to_string(), |literal| match literal {
            Literal::Integer(value) => i64::try_from(*value).ok().filter(|value| (min..=max).contains(value)),
            _ => None,
        })
    }

    /// Reads a number from 0 to 1.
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

    /// Reads a duration of at least `min`. Both are in microseconds.
    pub fn duration(&self, min: i64) -> Result<i64> {
        let wanted = if min > 0 { "a duration above zero" } else { "a duration" };
        self.literal(wanted, "250ms, 5s, 10m, 1h or 7d", |literal| match literal {
            Literal::Duration(micros) if *micros >= min => Some(*micros),
            _ => None,
        })
    }

    /// Reads a size in bytes.
    pub fn size(&self) -> Result<usize> {
        self.literal("a size", "512MiB or 2GiB", |literal| match literal {
            Literal::Size(bytes) => usize::try_from(*bytes).ok(),
            _ => None,
        })
    }

    /// Reads the name of a time zone, or an offset from UTC.
    pub fn zone(&self) -> Result<Zone> {
        let name = self.word()?;
        Zone::named(name).ok_or_else(|| {
            let hint = match weir_dsl::closest(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name())) {
                Some(closest) => format!("did you mean \"{closest}\"?"),
                None => r#"use a name such as "Asia/Shanghai", or "+08:00""#.into(),
            };
            self.span.error(format!("unknown time zone `{name}`"), hint)
        })
    }

    /// Returns the elements of a list. Any other value counts as a list of one.
    pub fn list(&self) -> &[Value] {
        if let Constant::List(values) = &self.constant { values } else { std::slice::from_ref(self) }
    }

    /// Returns a name, a text, a whole number or a boolean as text, for a setting that is passed on to a client
    /// library.
    pub fn spelling(&self) -> Result<String> {
        match &self.constant {
            Constant::Literal(Literal::Integer(value)) => Ok(value.to_string()),
            Constant::Literal(Literal::Bool(value)) => Ok(value.to_string()),
            _ => self.word().map(str::to_string),
        }
    }

    /// Converts a literal by `read`. Text is parsed as a literal first, since `env` and the command line give only
    /// text.
    fn literal<T>(&self, wanted: &str, example: &str, read: impl Fn(&Literal) -> Option<T>) -> Result<T> {
        let value = match &self.constant {
            Constant::Literal(Literal::String(text)) => parse_literal(text).as_ref().and_then(read),
            Constant::Literal(literal) => read(literal),
            _ => None,
        };
        value.ok_or_else(|| self.wrong(wanted, example))
    }
}

/// Parses `text` as one literal of the flow language, such as `-5` or `10s`, with no comment after it.
pub(crate) fn parse_literal(text: &str) -> Option<Literal> {
    match weir_dsl::parse_syntax(&format!("param x = {text}")).ok()?.as_slice() {
        [weir_dsl::syntax::Statement::Param(_, value)] if !text.contains('#') => signed_literal(value),
        _ => None,
    }
}

/// Returns the value of `expr` if it is a literal, or a number or a duration with a minus sign.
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

impl PlanSize for Value {
    fn plan_size(&self) -> usize {
        1 + match &self.constant {
            Constant::Literal(Literal::String(text)) | Constant::Word(text) => text.plan_size(),
            Constant::Literal(_) => 0,
            Constant::List(values) => values.plan_size(),
            Constant::Record(entries) => entries.iter().map(|(name, value)| name.plan_size() + value.plan_size()).sum(),
        }
    }
}
