//! The Python functions that a flow declares, and the typing of their calls.

use std::collections::BTreeMap;

use weir_dsl::Span;
use weir_dsl::ast::Call;
use weir_dsl::syntax::FunctionDefinition;

use super::Binder;
use crate::{BoundFunction, Column, Expr, Extensions, Result, Type};

/// What an expression can call beside the built-in functions.
pub(crate) struct Declarations<'a> {
    pub extensions: Option<&'a dyn Extensions>,
    /// The names of all the flow's own functions, for hints.
    pub names: Vec<String>,
    pub python: BTreeMap<String, PythonFunction>,
}

pub(crate) struct PythonFunction {
    pub definition: FunctionDefinition,
    pub parameters: Vec<Column>,
    pub result: Type,
    pub function: BoundFunction,
}

impl<'a> Declarations<'a> {
    /// The catalog's extensions, or an error that says that `what` needs them.
    pub(crate) fn extensions(&self, what: &str, span: Span) -> Result<&'a dyn Extensions> {
        let hint = "run the flow through the crate `weir`";
        self.extensions.ok_or_else(|| span.error(format!("this catalog cannot plan {what}"), hint))
    }
}

impl Binder<'_> {
    /// An argument may have any type that its parameter's holds, as an int may for a float.
    pub(super) fn bind_python_call(&mut self, python: &PythonFunction, call: &Call) -> Result<Expr> {
        python.definition.check_arity(call)?;
        let mut args = Vec::new();
        for (arg, Column { name, ty }) in call.args.iter().zip(&python.parameters) {
            let value = self.bind(&arg.value)?;
            // A decimal may have fewer digits than its argument's type, and a row that needs more then fails.
            let keeps_places = value.ty.digits().zip(ty.digits()).is_some_and(|((_, has), (_, keeps))| has <= keeps);
            if !keeps_places && value.ty.unify(ty).as_ref() != Some(ty) {
                let message = format!("`{name}` of `{}` is {ty}, and this is {}", call.name.text, value.ty);
                return Err(arg.value.span.error(message, format!("convert it with `cast(x as {ty})`")));
            }
            args.push(value.cast(ty));
        }
        Ok(python.function.clone().called_with(args, python.result.clone()))
    }
}
