//! Binds calls of aggregate functions.
//!
//! An expression with aggregates, such as `sum(a * b) / count()`, is split into three steps. The aggregates' arguments
//! (`a * b`) are computed for each row. The aggregates then accumulate those columns. Last, the rest of the expression
//! (the division) is computed from the aggregates' outputs. [`Aggregation`] collects the first two steps, and the
//! binder returns the third.

use std::collections::HashMap;

use weir_dsl::Span;
use weir_dsl::ast::{self, Arithmetic};

use super::pattern::value_before_latest;
use super::{BACK_QUOTES_HINT, Binder, NameScope, SortDirection, SortKey, TieBreak, as_text};
use crate::definitions::{COLLECT_CAPACITY, NamedExpr};
use crate::functions::{Plain, lists};
use crate::physical::{Aggregate, AggregateFunction as Function};
use crate::{BoundFunction, Column, Expr, ExprKind, Ranking, Result, Type};

/// How a flow calls an aggregate function.
pub(crate) struct AggregateSyntax {
    pub name: &'static str,
    /// Examples of a call, for hints. They also determine how many arguments the aggregate may take.
    example: &'static str,
}

impl AggregateSyntax {
    fn takes(&self, arguments: usize) -> bool {
        let count = |example: &str| if example.ends_with("()") { 0 } else { example.matches(',').count() + 1 };
        self.example.split(" or ").any(|example| count(example) == arguments)
    }
}

pub(crate) const AGGREGATES: [AggregateSyntax; 23] = [
    AggregateSyntax { name: "count", example: "count() or count(x)" },
    AggregateSyntax { name: "sum", example: "sum(x)" },
    AggregateSyntax { name: "min", example: "min(x)" },
    AggregateSyntax { name: "max", example: "max(x)" },
    AggregateSyntax { name: "avg", example: "avg(x)" },
    AggregateSyntax { name: "stddev", example: "stddev(x)" },
    AggregateSyntax { name: "count_distinct", example: "count_distinct(x)" },
    AggregateSyntax { name: "approx_distinct", example: "approx_distinct(x)" },
    AggregateSyntax { name: "approx_percentile", example: "approx_percentile(x, 0.99)" },
    AggregateSyntax { name: "first", example: "first(x)" },
    AggregateSyntax { name: "last", example: "last(x)" },
    AggregateSyntax { name: "last_n", example: "last_n(x, 10)" },
    AggregateSyntax { name: "max_by", example: "max_by(x, by)" },
    AggregateSyntax { name: "min_by", example: "min_by(x, by)" },
    AggregateSyntax { name: "lag", example: "lag(x) or lag(x, 3)" },
    AggregateSyntax { name: "median", example: "median(x)" },
    AggregateSyntax { name: "percentile", example: "percentile(x, 0.99)" },
    AggregateSyntax { name: "variance", example: "variance(x)" },
    AggregateSyntax { name: "corr", example: "corr(x, y)" },
    AggregateSyntax { name: "bool_and", example: "bool_and(x)" },
    AggregateSyntax { name: "bool_or", example: "bool_or(x)" },
    AggregateSyntax { name: "collect", example: "collect(x)" },
    AggregateSyntax { name: "string_agg", example: "string_agg(x, \" \")" },
];
/// The largest number of values that `last_n` may keep for a key.
const MAX_LAST_N: i64 = 100_000;
/// The furthest that `lag` may look back. Each row takes time in proportion.
const MAX_LAG: i64 = 1_000;
/// The aggregates whose values must be numbers. All but the first two take them as floats.
const OF_NUMBERS: [&str; 8] = ["sum", "avg", "stddev", "variance", "corr", "median", "percentile", "approx_percentile"];

/// The aggregates of one stage and the columns that they read, collected while the stage's expressions are bound.
///
/// In a bound expression, the stage's input columns are numbered first, and the aggregates' outputs follow them.
pub(crate) struct Aggregation {
    /// The columns that are computed for each row, with their names: first the stage's own input columns, then the
    /// aggregates' arguments.
    pub inputs: Vec<NamedExpr>,
    /// The aggregates so far. They refer to columns by their index in `inputs`.
    pub aggregates: Vec<Aggregate>,
    /// The name given to the columns that are added to `inputs` from now on. Errors in a row use it.
    pub label: String,
    /// Whether the input is a table, whose rows can be retracted and have no order.
    pub over_table: bool,
    /// Indices of the key's columns, which are the only ones allowed outside an aggregate. `None`, as in `running`,
    /// allows every column and also allows `lag`.
    pub keys: Option<Vec<usize>>,
    /// The stage's results so far, with their names. A later result may use an earlier one.
    pub results: Vec<NamedExpr>,
    /// The name and type of each element of `inputs`.
    columns: Vec<Column>,
    /// The index in `inputs` of each computed argument, so that aggregates with the same argument share one column. A
    /// volatile argument is never shared.
    index_by_signature: HashMap<String, usize>,
    /// The number of the stage's own input columns.
    input_width: usize,
    /// The types of the output columns of all aggregates so far.
    output_types: Vec<Type>,
}

impl Aggregation {
    pub(crate) fn new(input: &[Column], keys: Option<Vec<usize>>, over_table: bool) -> Self {
        let inputs = input
            .iter()
            .enumerate()
            .map(|(index, column)| (Expr::column(index, &column.ty), column.name.clone()))
            .collect();
        Aggregation {
            inputs,
            aggregates: Vec::new(),
            label: String::new(),
            over_table,
            keys,
            results: Vec::new(),
            columns: input.to_vec(),
            index_by_signature: HashMap::new(),
            input_width: input.len(),
            output_types: Vec::new(),
        }
    }

    /// The types of the columns that the aggregates so far give.
    pub(crate) fn output_types(&self) -> &[Type] {
        &self.output_types
    }

    /// Returns the stage's earlier result called `name`, if there is one.
    pub(super) fn earlier_result(&self, name: &str) -> Option<&Expr> {
        self.results.iter().find(|(_, known)| known == name).map(|(expr, _)| expr)
    }

    /// Binds an input column that is used outside any aggregate, if that is allowed.
    pub(super) fn column_outside_aggregate(&self, index: usize, column: &Column, span: Span) -> Result<Expr> {
        if self.keys.as_ref().is_none_or(|keys| keys.contains(&index)) {
            return Ok(Expr::column(index, &column.ty));
        }
        let name = &column.name;
        Err(span.error(
            format!("`{name}` is neither a key nor inside an aggregate"),
            format!("add it to `keyBy`, or write `max({name})` or the like"),
        ))
    }

    /// Returns the index of the column in `inputs` that holds `value`, and adds that column if there is none yet.
    pub(crate) fn input_column(&mut self, value: Expr) -> usize {
        let signature = value.signature(&|column| column.to_string());
        if let Some(existing) = value.as_column().or_else(|| self.index_by_signature.get(&signature).copied()) {
            return existing;
        }
        let index = self.inputs.len();
        if !value.is_volatile() {
            self.index_by_signature.insert(signature, index);
        }
        self.columns.push(Column::new(&self.label, value.ty.clone()));
        self.inputs.push((value, self.label.clone()));
        index
    }

    /// Adds an aggregate of the column `input`, and returns an expression for each of its output columns.
    pub(crate) fn add(&mut self, function: Function, input: Option<usize>) -> Vec<Expr> {
        let aggregate = Aggregate { function, input };
        let first = self.output_types.len();
        self.output_types.extend(aggregate.output(&self.columns));
        self.aggregates.push(aggregate);
        (first..self.output_types.len()).map(|i| Expr::column(self.input_width + i, &self.output_types[i])).collect()
    }

    /// Adds an aggregate of `value` that has one output column, and returns that column.
    pub(crate) fn add_single(&mut self, function: Function, value: Expr) -> Expr {
        let input = self.input_column(value);
        self.add(function, Some(input)).remove(0)
    }

    pub(crate) fn count_rows(&mut self) -> Expr {
        self.add(Function::Count, None).remove(0)
    }

    /// Adds the sum of `value`. Ints and decimals are summed in a wide decimal that does not check for overflow, so the
    /// result is wrapped in a cast, which fails if the sum does not fit.
    pub(crate) fn sum(&mut self, value: Expr) -> Expr {
        let is_int = value.ty == Type::Int;
        let sum = self.add_single(Function::Sum, value);
        if sum.ty == Type::Float {
            return sum;
        }
        // `Expr::cast` would leave out a cast to the type that the sum already has.
        let ty = if is_int { Type::Int } else { sum.ty.clone() };
        Expr::new(ExprKind::Cast { or_null: false }, vec![sum], ty)
    }

    /// Adds a list of all values. `name` is what the failure calls the aggregate if they are too many.
    fn collect(&mut self, name: &str, value: Expr) -> Expr {
        let list = self.add_single(Function::LastN(COLLECT_CAPACITY), value);
        let ty = list.ty.clone();
        BoundFunction::built_in(name, Plain(lists::check_collected)).called_with(vec![list], ty)
    }

    /// Adds an aggregate that chooses one row, and returns `value` of that row.
    ///
    /// The row that comes first by `sort_key` is chosen. Among equal rows, or if there is no sort key, `tie_break`
    /// decides. Rows for which `guard` is null are ignored.
    pub(crate) fn value_of_best_row(
        &mut self,
        value: Expr,
        sort_key: Option<SortKey>,
        tie_break: TieBreak,
        guard: Option<Expr>,
    ) -> Expr {
        let mut terms = Vec::new();
        if let Some(key) = sort_key {
            terms.push((self.input_column(key.value), key.direction == SortDirection::Ascending));
        }
        let prefers_later = tie_break == TieBreak::Later;
        let ranking = Ranking { terms, prefers_later, payload: vec![self.input_column(value)] };
        let guard = guard.map(|guard| self.input_column(guard));
        self.add(Function::Best(ranking), guard).remove(0)
    }
}

/// Checks the type of `value`, which is bound from the argument `written` of the aggregate `name`, and converts it.
fn fitting_argument(name: &str, value: Expr, written: &ast::Expr) -> Result<Expr> {
    if matches!(name, "bool_and" | "bool_or") && value.ty != Type::Bool {
        let message = format!("`{name}` needs a condition, found {}", value.ty);
        return Err(written.span.error(message, "compare it: `… > 0`, or `… is not null`"));
    }
    if OF_NUMBERS.contains(&name) && !value.ty.is_number() {
        let hint = if value.ty == Type::Duration {
            "divide it by its unit first: `x / 1s`"
        } else if value.ty.as_list().is_some() {
            "`array_sum` and `array_avg` work on the elements of one list, and `unnest` gives each a row"
        } else if matches!(written.kind, ast::ExprKind::Literal(ast::Literal::String(_))) {
            BACK_QUOTES_HINT
        } else {
            "declare the column as a number, or use `cast(x as int)`"
        };
        return Err(written.span.error(format!("`{name}` needs a number, found {}", value.ty), hint));
    }
    Ok(if OF_NUMBERS[2..].contains(&name) { value.cast(&Type::Float) } else { value })
}

/// A record of both values, which is null if either is.
fn pair_of(x: Expr, y: Expr) -> Expr {
    let is_null = |value: &Expr| Expr::predicate(ExprKind::IsNull, vec![value.clone()]);
    let lacks_one = Expr::predicate(ExprKind::Or, vec![is_null(&x), is_null(&y)]);
    let ty = Type::Record(vec![Column::new("x", x.ty.clone()), Column::new("y", y.ty.clone())]);
    Expr::new(ExprKind::Record, vec![x, y], ty).null_unless(Expr::predicate(ExprKind::Not, vec![lacks_one]))
}

impl Binder<'_> {
    /// Binds a call of one of [`AGGREGATES`], with its `where` condition if it has one.
    pub(super) fn bind_aggregate(&mut self, call: &ast::Call, condition: Option<&ast::Expr>) -> Result<Expr> {
        let name = call.name.text.as_str();
        let span = call.span;
        let syntax = AGGREGATES.iter().find(|known| known.name == name).expect("the caller has found it");
        // The aggregation is taken out while the arguments are bound. They then see plain input columns, and an
        // aggregate within them is refused.
        let Some(aggregation) = self.aggregation.take() else {
            return Err(span.error(
                format!("`{name}` is an aggregate, and cannot stand here"),
                "aggregates go in `reduce` or `running`, not inside each other; name one there and use the name",
            ));
        };
        let counts_rows = name == "count" && call.args.is_empty();
        if !syntax.takes(call.args.len()) {
            let message = format!("`{name}` cannot take {} value(s)", call.args.len());
            return Err(span.error(message, format!("write {}", syntax.example)));
        }
        if aggregation.over_table && matches!(name, "first" | "last" | "last_n") {
            return Err(span.error(
                format!("`{name}` depends on arrival order, and a table has none"),
                "pick by a column instead: `max_by(x, by)` or `min_by(x, by)`",
            ));
        }

        let pattern = if let NameScope::Pattern(scope) = self.scope { Some(scope) } else { None };
        let step = pattern.map(|scope| scope.step_of_aggregate(call, condition)).transpose()?.flatten();
        let is_in_step = pattern.zip(step).map(|(scope, step)| scope.is_in_step(step));
        let counts_step = pattern.is_some_and(|scope| scope.counted_step(call).is_some());
        let condition = condition.map(|condition| self.bind_condition(condition)).transpose()?;
        let condition =
            is_in_step.into_iter().chain(condition).reduce(|a, b| Expr::predicate(ExprKind::And, vec![a, b]));
        let constants = self.constants;
        // Aggregates skip nulls, so `where` is applied by making the argument null in the other rows. `count()` has no
        // argument, and counts a constant in its place.
        let mut argument = |index: usize| -> Result<Expr> {
            let value = match call.args.get(index).filter(|_| !counts_step) {
                Some(arg) => self.bind(&arg.value)?,
                None => Expr::literal(true.into(), Type::Bool),
            };
            Ok(if let Some(condition) = &condition { value.null_unless(condition.clone()) } else { value })
        };
        let value = argument(0)?;
        let value = if counts_rows { value } else { fitting_argument(name, value, &call.args[0].value)? };

        let result = match name {
            "count" if counts_rows && condition.is_none() => aggregation.count_rows(),
            "count" => aggregation.add_single(Function::Count, value),
            "sum" => aggregation.sum(value),
            "min" | "bool_and" => aggregation.add_single(Function::Min, value),
            "max" | "bool_or" => aggregation.add_single(Function::Max, value),
            "avg" => {
                let sum = aggregation.add_single(Function::Sum, value.clone());
                let count = aggregation.add_single(Function::Count, value);
                super::operators::arithmetic(Arithmetic::Divide, sum, count, span)?
            }
            "stddev" => aggregation.add_single(Function::Stddev, value),
            "variance" => aggregation.add_single(Function::Variance, value),
            "corr" => {
                let other = fitting_argument(name, argument(1)?, &call.args[1].value)?;
                aggregation.add_single(Function::Correlation, pair_of(value, other))
            }
            "median" => aggregation.add_single(Function::ExactPercentile(0.5), value),
            "percentile" => {
                let share = constants.value(&call.args[1].value)?.share()?;
                aggregation.add_single(Function::ExactPercentile(share), value)
            }
            "collect" => aggregation.collect(name, value),
            "string_agg" => {
                let separator = self.constant_text(&call.args[1].value, name)?;
                let args =
                    vec![aggregation.collect(name, as_text(value)), Expr::literal(separator.into(), Type::String)];
                self.call_by_name("array_to_string", args, span)?
            }
            "count_distinct" => aggregation.add_single(Function::CountDistinct, value),
            // A sketch cannot forget a value, so over a table the count is exact.
            "approx_distinct" if aggregation.over_table => aggregation.add_single(Function::CountDistinct, value),
            "approx_distinct" => aggregation.add_single(Function::ApproxDistinct, value),
            "approx_percentile" => {
                let fraction = constants.value(&call.args[1].value)?.share()?;
                aggregation.add_single(Function::Percentile(fraction), value)
            }
            "first" => aggregation.value_of_best_row(value.clone(), None, TieBreak::Earlier, Some(value)),
            "last" => aggregation.value_of_best_row(value.clone(), None, TieBreak::Later, Some(value)),
            "last_n" => {
                let n = constants.value(&call.args[1].value)?.int(1, MAX_LAST_N)?;
                aggregation.add_single(Function::LastN(n as usize), value)
            }
            "max_by" | "min_by" => {
                let by = argument(1)?;
                let direction = if name == "min_by" { SortDirection::Ascending } else { SortDirection::Descending };
                let sort_key = SortKey { value: by.clone(), direction };
                aggregation.value_of_best_row(value, Some(sort_key), TieBreak::Earlier, Some(by))
            }
            // Only `lag` is left.
            _ if pattern.is_some() || aggregation.keys.is_none() => {
                let distance = call.args.get(1).map_or(Ok(1), |n| constants.value(&n.value)?.int(1, MAX_LAG))?;
                let ty = value.ty.clone();
                match distance as usize {
                    n if pattern.is_some() => {
                        value_before_latest(aggregation.add_single(Function::LastN(n + 1), value), distance, &ty)
                    }
                    1 => aggregation.add_single(Function::Lag, value),
                    n => aggregation.add_single(Function::LagBy(n), value),
                }
            }
            _ => return Err(span.error("`lag` stands only in `running`", "write `running before = lag(x)`")),
        };
        self.aggregation = Some(aggregation);
        Ok(result)
    }
}
