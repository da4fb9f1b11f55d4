//! Binds calls of scalar functions.
//!
//! The functions are DataFusion's, and most calls become an [`ExprKind::Call`] whose argument and result types are
//! fixed here. A few become expressions of weir's own: those that must evaluate their arguments lazily, such as
//! `coalesce`, and those that read the clock. Some time functions keep DataFusion's signature but get weir's
//! implementation, from `times`. The functions that DataFusion lacks are bound in `text_functions` and `collections`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use datafusion_common::ScalarValue;
use datafusion_common::config::ConfigOptions;
use datafusion_expr::type_coercion::functions::fields_with_udf;
use datafusion_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};
use weir_dsl::ast::{self, Comparison};
use weir_dsl::{Diagnostic, Span};

use super::aggregates::AGGREGATES;
use super::collections::{self, MAP_FUNCTIONS};
use super::text_functions::TEXT_FUNCTIONS;
use super::unknown_function::unknown_function_error;
use super::{Binder, arguments, as_text, times};
use crate::functions::{Plain, bytes};
use crate::{BoundFunction, Expr, ExprKind, Function, Result, Type, catch_panic};

/// DataFusion's functions that a flow cannot call. They are about Arrow's types or DataFusion's own queries, and a flow
/// has neither. `digest` is only another way to call the hash functions.
const HIDDEN_FUNCTIONS: [&str; 16] = [
    "digest",
    "arrow_typeof",
    "arrow_cast",
    "arrow_try_cast",
    "arrow_field",
    "arrow_metadata",
    "with_metadata",
    "cast_to_type",
    "try_cast_to_type",
    "union_extract",
    "union_tag",
    "version",
    "input_file_name",
    "file_row_index",
    "current_time",
    "get_field",
];

/// What a call costs in the plan's budget. It is high because each call has its own copy of DataFusion's configuration.
const CALL_SIZE: usize = 20;

/// Every scalar function, under its name and under each of its aliases.
static FUNCTIONS: LazyLock<BTreeMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    use datafusion_functions::{core, crypto, datetime, encoding, math, regex, string, unicode};
    let all = [
        core::functions,
        crypto::functions,
        datetime::functions,
        encoding::functions,
        math::functions,
        regex::functions,
        string::functions,
        unicode::functions,
    ];
    let mut by_name: BTreeMap<String, Arc<ScalarUDF>> = BTreeMap::new();
    for udf in all.iter().flat_map(|group| group()).filter(|udf| !HIDDEN_FUNCTIONS.contains(&udf.name())) {
        by_name.extend(udf.aliases().iter().map(|alias| (alias.clone(), udf.clone())));
        by_name.insert(udf.name().to_string(), udf);
    }
    // These have several other names each, which flows do without.
    by_name.extend(collections::list_functions().into_iter().map(|udf| (udf.name().to_string(), udf)));
    by_name.insert("arrival_time".to_string(), by_name["now"].clone());
    by_name
});

/// Returns every name by which a flow can call a scalar function, in alphabetical order.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    let own = TEXT_FUNCTIONS.iter().map(|(name, _)| *name).chain(MAP_FUNCTIONS);
    FUNCTIONS.keys().map(String::as_str).chain(own).collect::<BTreeSet<_>>().into_iter()
}

impl Binder<'_> {
    /// Binds a call of a scalar function or an aggregate. `condition` is its `where`, which only an aggregate may have.
    pub(super) fn bind_call(&mut self, call: &ast::Call, condition: Option<&ast::Expr>) -> Result<Expr> {
        let name = call.name.text.as_str();
        let span = call.span;
        if let Some(named) = call.args.iter().find_map(|arg| arg.name.as_ref()) {
            return Err(named.span.error(format!("`{name}` takes no named values"), "give them in order"));
        }
        let python = self.declarations.python.get(name);
        if python.is_none() && AGGREGATES.iter().any(|known| known.name == name) {
            return self.bind_aggregate(call, condition);
        }
        let text_function = TEXT_FUNCTIONS.iter().find(|(known, _)| *known == name);
        if python.is_none()
            && text_function.is_none()
            && !MAP_FUNCTIONS.contains(&name)
            && !FUNCTIONS.contains_key(name)
        {
            let built_in = AGGREGATES.iter().map(|known| known.name).chain(function_names());
            let declared = self.declarations.names.iter().map(String::as_str);
            return Err(unknown_function_error(&call.name, declared.chain(built_in.map(|name| -> &str { name }))));
        }
        if let Some(condition) = condition {
            return Err(condition
                .span
                .error(format!("`{name}` is no aggregate, so it takes no `where`"), "use `if … then … else …`"));
        }

        if let Some(python) = python {
            return self.bind_python_call(python, call);
        }
        if let Some((_, example)) = text_function {
            self.constants.budget.spend(CALL_SIZE, span)?;
            return self.bind_text_function(call, example);
        }
        let args = call.args.iter().map(|arg| self.bind(&arg.value)).collect::<Result<_>>()?;
        self.call_by_name(name, args, span)
    }

    /// Binds a call of a function of maps, or of one of DataFusion's, whose arguments are bound already.
    pub(super) fn call_by_name(&self, name: &str, mut args: Vec<Expr>, span: Span) -> Result<Expr> {
        let Some(udf) = FUNCTIONS.get(name) else { return collections::map_function(name, args, span) };
        let now = || Expr::new(ExprKind::Now, Vec::new(), Type::Timestamp);
        Ok(match (udf.name(), args.len()) {
            ("now", 0) => now(),
            ("current_date", 0) => now().cast(&Type::Date),
            ("coalesce", 1..) | ("nvl", 2) => {
                let args = self.unify(args, span)?;
                let ty = args[0].ty.clone();
                Expr::new(ExprKind::Coalesce, args, ty)
            }
            ("nvl2", 3) => {
                let mut branches = self.unify(args.split_off(1), span)?;
                let if_null = branches.remove(1);
                let if_not_null = branches.remove(0);
                Expr::choose(Expr::predicate(ExprKind::IsNull, args), if_null, if_not_null)
            }
            ("nullif", 2) => {
                let value = self.clone_within_budget(&args[0], span)?;
                let equal = Expr::predicate(ExprKind::Compare(Comparison::Equal), self.unify(args, span)?);
                Expr::choose(equal, Expr::null(&value.ty), value)
            }
            ("greatest" | "least", 1..) => self.bind_udf_call(udf, self.unify(args, span)?, span)?,
            ("octet_length" | "character_length", 1) if args[0].ty.is_bytes() => {
                BoundFunction::built_in("length of bytes", Plain(bytes::length)).called_with(args, Type::Int)
            }
            // Other tools pad base64, and some cannot read it otherwise. DataFusion does so only under another name.
            ("encode", 2) if matches!(&args[1].kind, ExprKind::Literal(format) if *format == "base64".into()) => {
                args[1] = Expr::literal("base64pad".into(), Type::String);
                self.bind_udf_call(udf, args, span)?
            }
            (name, _) if collections::is_list_function(name) => self.bind_list_function(udf, args, span)?,
            _ => self.bind_udf_call(udf, args, span)?,
        })
    }

    /// Binds a call of one of DataFusion's functions. DataFusion decides to which types the arguments are converted,
    /// and what type the result has.
    pub(super) fn bind_udf_call(&self, udf: &Arc<ScalarUDF>, args: Vec<Expr>, span: Span) -> Result<Expr> {
        self.constants.budget.spend(CALL_SIZE, span)?;
        let zone = self.settings.timezone.name();
        let mut config = ConfigOptions::default();
        config.execution.time_zone = zone.parse().ok();
        let udf = udf.inner().with_updated_config(&config).map_or_else(|| udf.clone(), Arc::new);
        let name = udf.name();

        // DataFusion takes a timestamp's zone from its type, so the type is given the flow's zone here.
        let arrow_type_of = |arg: &Expr| match &arg.ty {
            ty if collections::is_list_function(name) => ty.arrow(),
            ty if ty.is_bytes() && !arguments::ACCEPT_ANY_TYPE.contains(&name) => DataType::Binary,
            Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
            Type::Duration if name == "date_bin" => DataType::Interval(IntervalUnit::MonthDayNano),
            ty => ty.arrow(),
        };
        // weir's own cast converts these arguments, so that a value has the same text here as everywhere else.
        let concatenates = matches!(name, "concat" | "concat_ws");
        let args: Vec<Expr> = args.into_iter().map(|arg| if concatenates { as_text(arg) } else { arg }).collect();
        let arg_fields: Vec<FieldRef> =
            args.iter().map(|arg| Arc::new(Field::new("", arrow_type_of(arg), true))).collect();

        let misuse_error = || wrong_arguments_error(&udf, &args, span);
        let parameters = fields_with_udf(&arg_fields, udf.as_ref()).map_err(|_| misuse_error())?;
        let parameters: Vec<FieldRef> = parameters.into_iter().map(times::in_microseconds).collect();
        if !arguments::have_fitting_types(name, &args, &parameters) {
            return Err(misuse_error());
        }
        arguments::check_constants(name, &args, span)?;

        // The type of some functions' result depends on the values of their literal arguments.
        let literal_value = |(arg, parameter): (&Expr, &FieldRef)| match &arg.kind {
            ExprKind::Literal(value) => value.cast_to(parameter.data_type()).ok(),
            _ => None,
        };
        let literals: Vec<Option<ScalarValue>> = args.iter().zip(&parameters).map(literal_value).collect();
        let scalar_arguments = &literals.iter().map(Option::as_ref).collect::<Vec<_>>();
        let result = udf
            .return_field_from_args(ReturnFieldArgs { arg_fields: &parameters, scalar_arguments })
            .map_err(|_| misuse_error())?;
        let ty =
            if result.data_type().is_binary() { Some(Type::bytes()) } else { Type::from_arrow(result.data_type()) };
        let ty = ty.ok_or_else(misuse_error)?;

        let function = Function { udf: udf.clone(), parameters, result, config: Arc::new(config) };
        let function = times::replace_implementation(function, &self.settings.timezone);
        check_by_sample_call(&function, &args, literals, span)?;
        Ok(Expr::new(ExprKind::Call(Arc::new(function)), args, ty))
    }
}

pub(super) fn wrong_types_error(name: &str, args: &[Expr], span: Span, hint: &str) -> Diagnostic {
    let types: Vec<String> = args.iter().map(|arg| arg.ty.to_string()).collect();
    span.error(format!("`{name}` cannot take ({})", types.join(", ")), hint)
}

/// Reports that `udf` does not take arguments of these types, with the usage from DataFusion's documentation.
fn wrong_arguments_error(udf: &ScalarUDF, args: &[Expr], span: Span) -> Diagnostic {
    let name = udf.name();
    let usage = udf.documentation().map_or(name, |doc| &doc.syntax_example).lines().next().unwrap_or(name);
    let hint = match name {
        "character_length" if args.iter().any(|arg| matches!(arg.ty, Type::List(_))) => {
            "write `array_length(list)`".into()
        }
        _ => format!("it is called like this: {usage}"),
    };
    wrong_types_error(name, args, span, &hint)
}

/// Calls a function that has a literal pattern or unit once, so that a wrong one is reported before any row is read.
///
/// `literals` has the value of each argument that is a literal. Sample values are made up for the others.
fn check_by_sample_call(
    function: &Function,
    args: &[Expr],
    mut literals: Vec<Option<ScalarValue>>,
    span: Span,
) -> Result<()> {
    let name = function.udf.name();
    // This is the index of the argument that holds the unit or the pattern.
    let checked_argument = match name {
        "date_trunc" | "date_part" | "date_bin" => 0,
        _ if name.starts_with("regexp_") || matches!(name, "to_char" | "encode" | "decode" | "array_sort") => 1,
        _ => return Ok(()),
    };
    if literals.get(checked_argument).is_none_or(Option::is_none) {
        return Ok(());
    }
    if name == "decode" {
        // A text that cannot be decoded fails only the rows that need it.
        literals[0] = None;
    }
    if name == "regexp_replace" {
        // The text is replaced by a sample. A long literal with a long replacement could give more text than there is
        // memory for.
        literals[0] = None;
    }

    let mut values = Vec::new();
    for ((literal, parameter), arg) in literals.into_iter().zip(&function.parameters).zip(args) {
        match literal.map(ColumnarValue::Scalar).or_else(|| sample_value(&arg.ty, parameter.data_type())) {
            Some(value) => values.push(value),
            None => return Ok(()),
        }
    }

    let call = ScalarFunctionArgs {
        args: values,
        arg_fields: function.parameters.clone(),
        number_rows: 1,
        return_field: function.result.clone(),
        config_options: function.config.clone(),
    };
    let cause = match catch_panic(|| function.udf.invoke_with_args(call)) {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.message().into_owned(),
        Err(panic) => panic,
    };
    Err(span.error(format!("`{name}` cannot work with these values: {cause}"), "check the literal values"))
}

/// Makes up a value of the Arrow type `parameter` for an argument of type `ty`: 1 for an int, and otherwise a column
/// that holds the type's default value.
fn sample_value(ty: &Type, parameter: &DataType) -> Option<ColumnarValue> {
    if *ty == Type::Int {
        return ScalarValue::new_one(parameter).ok().map(ColumnarValue::Scalar);
    }
    let default = ScalarValue::new_default(parameter).ok()?;
    default.to_array().ok().map(ColumnarValue::Array)
}
