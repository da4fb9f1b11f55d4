//! Translates `fold`, and a `reduce (a, b)` that is not associative.
//!
//! SQL has no user-defined state, so the jar's aggregate `weir_fold` interprets the rules. It is given them as a small
//! program in JSON, in which a rule is an array of an operator and its operands. Rows and states are arrays of text.

use serde_json::{Value as Json, json};
use weir_planner::{Column, Expr, ExprKind, Fold, Type};

use super::diagnostics::Result;
use super::expr::{comparison_symbol, literal_text};
use super::query::Query;
use super::running::RunningQuery;
use super::translator::Translator;
use crate::sql;

impl Translator<'_> {
    pub(super) fn fold(&mut self, query: Query, fold: &Fold, input: &[Column]) -> Result<Query> {
        let steps = || fold.step.iter().map(|(step, _)| step);

        // The program is given only the input columns that it reads. The state's columns are numbered after them.
        let mut read: Vec<usize> = fold.start.iter().chain(steps()).flat_map(Expr::columns).collect();
        read.retain(|column| *column < input.len());
        read.sort_unstable();
        read.dedup();
        // Flink SQL has no empty array, so the row has at least one element.
        let row_width = read.len().max(1);
        let renumber = |column: usize| read.binary_search(&column).unwrap_or_else(|_| row_width + column - input.len());
        let start: Vec<Json> =
            fold.start.iter().map(|rule| self.encode_rule(rule, &renumber)).collect::<Result<_>>()?;
        let step: Vec<Json> = steps().map(|rule| self.encode_rule(rule, &renumber)).collect::<Result<_>>()?;
        let program = json!({ "start": start, "starts_from_row": fold.starts_from_row, "step": step });

        let RunningQuery { mut query, over } = self.prepare_running(query, &fold.keyed, input)?;
        let mut row: Vec<String> =
            read.iter().map(|column| format!("weir_cast({}, 'STRING')", query.columns[*column])).collect();
        row.resize(row_width, sql::cast("NULL", &Type::String));
        let program = sql::string_literal(&program.to_string());
        let row = sql::comma_separated(row);
        query.push_column("(state)", format!("weir_fold({program}, ARRAY[{row}]) {over}"));
        self.add_stage_comment(&mut query);

        let mut query = self.ensure_plain(query);
        let state = query.pop_column();
        let state_column = |(index, step): (usize, &Expr)| {
            format!("weir_cast({state}[{}], {})", index + 1, sql::type_literal(&step.ty))
        };
        query.columns.extend(steps().enumerate().map(state_column));
        Ok(query)
    }

    /// Writes `expr` as a rule of the program. `renumber` gives the number that the program has for a column.
    fn encode_rule(&self, expr: &Expr, renumber: &impl Fn(usize) -> usize) -> Result<Json> {
        let args: Vec<Json> = expr.args.iter().map(|arg| self.encode_rule(arg, renumber)).collect::<Result<_>>()?;
        let ty = sql::type_name(&expr.ty);
        let operator = match &expr.kind {
            ExprKind::Column(column) => return Ok(json!(["column", ty, renumber(*column)])),
            ExprKind::Literal(value) => {
                let text = self.secret_time_placeholder(value).or(literal_text(value).map(|text| self.mask(&text)));
                return Ok(json!(["literal", ty, text]));
            }
            ExprKind::Cast { or_null: false } => {
                let zone = self.mask(sql::zone_name(&self.settings.timezone));
                let value = match &expr.args[0].ty {
                    // A duration is held in microseconds, and is cast to a number of seconds.
                    Type::Duration if expr.ty.is_number() => {
                        json!(["*", args[0], ["literal", "DECIMAL(6, 6)", "0.000001"]])
                    }
                    from => {
                        // A cast that is refused in SQL is refused here too.
                        self.cast("", from, &expr.ty, false)?;
                        args[0].clone()
                    }
                };
                return Ok(json!(["cast", ty, zone, value]));
            }
            ExprKind::In => {
                let tests = args[1..].iter().map(|candidate| json!(["=", args[0], candidate]));
                return Ok(tests.fold(json!(["literal", "BOOLEAN", "false"]), |any, test| json!(["or", any, test])));
            }
            ExprKind::Not => "not",
            ExprKind::And => "and",
            ExprKind::Or => "or",
            ExprKind::IsNull => "is null",
            ExprKind::If => "if",
            ExprKind::Coalesce => "coalesce",
            ExprKind::Compare(op) => comparison_symbol(*op),
            ExprKind::Arithmetic(op) => op.symbol(),
            ExprKind::Call(function) if matches!(function.udf.name(), "greatest" | "least") => function.udf.name(),
            _ => {
                return self.refuse(
                    "a rule there may use only operators, `if`, `cast`, `coalesce`, `greatest` and `least`",
                    "compute the rest from the row first, with `derive`",
                );
            }
        };
        Ok(std::iter::once(json!(operator)).chain(args).collect())
    }
}
