//! Translates `match` to `MATCH_RECOGNIZE`.
//!
//! For each first row, Flink gives the match that is complete soonest, and weir the one that its pattern prefers. A
//! pattern is translated only if those are sure to be the same match. That is so if each row can go to only one step,
//! or if the only choice is where one reluctant repetition ends.

mod aggregates;
mod claims;
mod rows;
mod variables;

use weir_planner::Expr;
use weir_planner::logical::{LogicalNode, LogicalPlan, PatternMatch};

use super::aggregates::needs_sort_key;
use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::query::Query;
use super::translator::Translator;
use super::upstream::Upstream;
use crate::sql::{self, MILLISECOND};
use aggregates::{Clause, MatchValue};
use claims::Claim;
use rows::MatchRows;
use variables::{Role, Variable};

/// All that the conditions of a pattern's variables are written from.
struct Search<'p> {
    plan: &'p PatternMatch,
    rows: MatchRows,
    variables: Vec<Variable>,
    remembered: Vec<MatchValue>,
}

impl Search<'_> {
    fn condition_of(&self, variable: &Variable) -> Option<&Expr> {
        self.plan.steps[variable.step].condition.as_ref()
    }

    /// Returns the SQL for each column that a condition can read, given that for the `row`. Only the arguments of
    /// aggregates read the step's index.
    fn condition_columns(&self, mut row: Vec<String>, remembered: impl Fn(&MatchValue) -> String) -> Vec<String> {
        row.push(String::new());
        row.extend(self.remembered.iter().map(remembered));
        row
    }

    /// Returns the remembered values that `condition` reads.
    fn remembered_by(&self, condition: &Expr) -> Vec<&MatchValue> {
        let indices =
            condition.columns().into_iter().filter_map(|column| column.checked_sub(self.rows.columns.len() + 1));
        indices.map(|index| &self.remembered[index]).collect()
    }

    /// Whether a match may be given later than at its last row, since an earlier attempt is still open, or since it
    /// waits for the time to run out.
    fn may_delay_matches(&self) -> bool {
        let repetitions = self.variables.iter().filter(|it| it.role == Role::Step && it.varies()).count();
        let has_stop = self.variables.iter().any(|it| it.role == Role::Stop);
        let can_be_overtaken = !self.remembered.is_empty() && self.variables.iter().any(Variable::varies);
        repetitions > 1 || can_be_overtaken || (has_stop && self.plan.within.is_some())
    }
}

impl Translator<'_> {
    /// Translates `plan`, which is the operator of `node`.
    pub(super) fn match_pattern(
        &mut self,
        flow: &LogicalPlan,
        node: &LogicalNode,
        plan: &PatternMatch,
        query: Query,
    ) -> Result<Query> {
        let input = flow.input_columns(node);
        let variables = self.pattern_variables(plan)?;
        let mut output = Query { source_node: query.source_node, order_caveat: query.order_caveat, ..Query::default() };
        output.is_in_one_task = plan.keys.iter().all(|key| query.constant_columns.contains(&input[*key].name));

        let upstream = Upstream::of(flow, node.inputs[0]);
        let rows = self.match_rows(query, plan, input, &upstream, variables.iter().any(Variable::varies))?;
        let remembered = self.match_values(&plan.remembered, Clause::Define, &rows, &variables)?;
        let measures = self.match_values(&plan.measures, Clause::Measures, &rows, &variables)?;
        let search = Search { plan, rows, variables, remembered };
        self.check_repetitions(&search)?;
        if self.streaming && plan.allows_overlap && plan.within.is_none() && search.may_delay_matches() {
            let why = "even with `overlap`, a match there waits for each earlier attempt, which may never end";
            return self.refuse(why, "add `within`");
        }
        let rows = &search.rows;

        for (key, column) in plan.keys.iter().zip(&rows.keys) {
            let ty = &input[*key].ty;
            let decoded = format!("weir_unranked({column}, {})", sql::type_literal(ty));
            output.columns.push(if needs_sort_key(ty) { decoded } else { column.clone() });
        }
        let mut taken = rows.keys.iter().map(|key| sql::unquote_identifier(key)).collect();
        let mut items = Vec::new();
        let mut measure = |name: &str, value: &str| {
            let alias = sql::unique_identifier(name, &mut taken);
            items.push(format!("{value} AS {alias}"));
            alias
        };
        output.columns.extend(measures.iter().map(|value| measure("_result", &value.sql)));

        // Matches come by the rows that decide them, and then by their first rows. The end of the input comes last.
        let position = &rows.position;
        let decided_at = match &rows.is_end {
            Some(is_end) => format!("CASE WHEN NOT LAST({is_end}) THEN LAST({position}) END"),
            None => format!("LAST({position})"),
        };
        output.order = vec![measure("_last", &decided_at), measure("_first", &format!("FIRST({position})"))];
        if search.may_delay_matches() {
            output.order_caveat = Some("a match that waits for another, or for the time, is given in another place");
        }
        output.from = self.match_recognize(&search, &items)?;
        Ok(output)
    }

    /// Writes the view of the rows, followed by the `MATCH_RECOGNIZE` clause with these `measures`.
    fn match_recognize(&mut self, search: &Search, measures: &[String]) -> Result<String> {
        let Search { plan, rows, variables, .. } = search;
        let skip = match variables.last() {
            _ if plan.allows_overlap => "TO NEXT ROW".into(),
            Some(last) if last.role == Role::Stop => format!("TO LAST {}", last.name),
            _ => "PAST LAST ROW".into(),
        };
        let pattern = variables.iter().map(Variable::to_sql).collect::<Vec<_>>().join(" ");
        // The conditions test the exact times. This only lets Flink drop the attempts of a key that has gone silent.
        let within = plan.within.filter(|_| self.streaming).map_or(String::new(), |within| {
            format!(" WITHIN {}", sql::interval((within / MILLISECOND + 2) * MILLISECOND))
        });
        let definitions = variables.iter().map(|it| self.definition(search, it)).collect::<Result<Vec<_>>>()?;

        let clauses = [
            format!("{} ORDER BY {}", sql::partition_by(&rows.keys), rows.order_by).trim_start().to_string(),
            format!("MEASURES\n    {}", measures.join(",\n    ")),
            format!("AFTER MATCH SKIP {skip}"),
            format!("PATTERN ({pattern}){within}"),
            format!("DEFINE\n    {}", definitions.join(",\n    ")),
        ];
        Ok(format!("{} MATCH_RECOGNIZE (\n  {}\n)", rows.view, clauses.join("\n  ")))
    }

    /// Writes the item of the `DEFINE` clause for `variable`.
    fn definition(&mut self, search: &Search, variable: &Variable) -> Result<String> {
        let rows = &search.rows;
        let own = |column: &str| MatchRows::column_of(column, Some(variable));
        let mut terms = Vec::from_iter(rows.is_end.as_ref().map(|is_end| format!("NOT {}", own(is_end))));
        if let (Some(within), Some(time)) = (search.plan.within, &rows.time) {
            terms.push(format!("weir_exact({}, '-', FIRST({time})) < {within}", own(time)));
        }
        if let Some(condition) = search.condition_of(variable) {
            // A condition counts the tested row as its step's. Flink would count it as this other variable's.
            let counts_tested_row =
                |value: &&MatchValue| value.step.map_or(variable.role == Role::Gap, |step| step == variable.step);
            if variable.role != Role::Step && search.remembered_by(condition).iter().any(counts_tested_row) {
                return self.refuse(
                    "with `gaps`, or in a last repetition, a condition there cannot aggregate the row that it tests",
                    "compare the row with an earlier step, as in `x > a.x`",
                );
            }
            let columns = search.condition_columns(rows.columns_of(Some(variable)), |value| value.sql.clone());
            let holds = sql::operand(&self.expr(condition, &columns)?);
            terms.push(if variable.role == Role::Gap { format!("{holds} IS NOT TRUE") } else { holds });
        }
        let all = if terms.is_empty() { "TRUE".into() } else { terms.join(" AND ") };
        let takes_row = if variable.role == Role::Stop { format!("({all}) IS NOT TRUE") } else { all };
        Ok(format!("{} AS {takes_row}", variable.name))
    }

    /// Refuses the pattern if Flink might end one of its repetitions elsewhere than weir does.
    fn check_repetitions(&mut self, search: &Search) -> Result<()> {
        let steps: Vec<&Variable> = search.variables.iter().filter(|it| it.role == Role::Step).collect();
        let claims = steps.iter().map(|step| self.claim_of(search, step)).collect::<Result<Vec<_>>>()?;
        let has_one_choice = search.remembered.is_empty() && steps.iter().filter(|step| step.varies()).count() == 1;
        let name = |variable: &Variable| &search.plan.steps[variable.step].name;

        for (index, step) in steps.iter().enumerate().take(steps.len() - 1) {
            if !step.varies() || (has_one_choice && !step.is_greedy) {
                continue;
            }
            let Some(required) = (index + 1..steps.len()).find(|next| steps[*next].min > 0) else {
                return self.refuse("a pattern there cannot end in two steps that may take no more rows", KEEP_ON_WEIR);
            };
            if let Some(next) = (index + 1..=required).find(|next| !claims[index].excludes(&claims[*next])) {
                let (repeated, next) = (name(step), name(steps[next]));
                return self.refuse(
                    &format!("Flink never gives back a row of `{repeated}`, and such a row might also fit `{next}`"),
                    &format!("add `and not (…)` to the condition of `{repeated}`, with that of `{next}` in it"),
                );
            }
        }
        Ok(())
    }

    /// Returns what is known of a row that `variable` takes.
    fn claim_of(&mut self, search: &Search, variable: &Variable) -> Result<Claim> {
        let Some(condition) = search.condition_of(variable) else { return Ok(Claim::All(Vec::new())) };
        // An aggregate over the step itself counts the tested row, so it is another value than in any other step.
        let distinguished = |value: &MatchValue| {
            if value.step == Some(variable.step) {
                format!("{}({})", variable.name, value.sql)
            } else {
                value.sql.clone()
            }
        };
        self.claim(condition, true, &search.condition_columns(search.rows.columns_of(None), distinguished))
    }
}
