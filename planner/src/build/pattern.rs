//! The `match` stage. It checks the pattern, binds the conditions and the results, and adds one node that finds the
//! matches and aggregates their rows. A projection then computes the results from those aggregates.

use weir_dsl::ast::{self, Name};
use weir_dsl::syntax::{self, Match, PatternKind, RepeatCount};
use weir_dsl::{Diagnostic, Span};

use super::PlanBuilder;
use super::rowwise::item_names;
use super::stream::Stream;
use crate::bind::{Aggregation, Binder, NameScope, PatternScope, find_column};
use crate::logical::{LogicalOp, MatchAggregates, Pattern, PatternMatch, PatternStep, RowTime};
use crate::{Column, Options, Result, Type};

/// How many steps a pattern may have once each `{n,m}` is written out. The engine's tables grow with the square of it.
const MAX_STEPS: usize = 1_000;

/// A part of a pattern that has been checked.
struct CheckedPattern {
    pattern: Pattern,
    /// Whether it can match without taking a row.
    may_be_empty: bool,
    /// How many steps it has once each repetition is written out.
    size: usize,
}

/// The index of `step` among `names`, to which it is added if it is new.
fn step_index(names: &mut Vec<String>, step: &Name) -> usize {
    names.iter().position(|name| *name == step.text).unwrap_or_else(|| {
        names.push(step.text.clone());
        names.len() - 1
    })
}

/// Takes a closing `not step` off a pattern.
fn split_closing_not(pattern: &syntax::Pattern) -> (syntax::Pattern, Option<&Name>) {
    if let PatternKind::Sequence(parts) = &pattern.kind
        && let Some((syntax::Pattern { kind: PatternKind::Not(step), .. }, before)) = parts.split_last()
    {
        return (syntax::Pattern { kind: PatternKind::Sequence(before.to_vec()), span: pattern.span }, Some(step));
    }
    (pattern.clone(), None)
}

fn too_long_error(span: Span) -> Diagnostic {
    let message = format!("with its repetitions written out, this has more than {MAX_STEPS} steps");
    span.error(message, "write `a+`, and test `count(a)` in the next step's condition")
}

impl PlanBuilder<'_> {
    pub(super) fn match_pattern(&mut self, mut stream: Stream, syntax: &Match, with: &Options) -> Result<Stream> {
        self.require_log(&stream)?;
        if let Some(window) = &stream.pending_window {
            return Err(window.span.error("`match` takes no `window`", "limit a match's length: `with (within: 10m)`"));
        }
        let key_names = stream.pending_keys.take().unwrap_or_default();
        let keys = key_names.iter().map(|name| find_column(&stream.columns, &name.text, name.span));
        let keys: Vec<usize> = keys.collect::<Result<_>>()?;

        let within = with.read("within", |within| within.duration(1))?;
        let time = if within.is_some() { stream.row_time() } else { RowTime::None };
        if within.is_some() && time == RowTime::None {
            let hint = "add `watermark ts - 5s` after the source";
            return Err(self.stage_error("`within` goes by event time, and needs a watermark", hint));
        }
        if within.is_none() && !stream.is_bounded {
            self.warnings.push(self.stage_error(
                "this stage keeps a partial match until a row ends it, and its source has no end",
                "if keys go silent, add `with (within: 1h)`",
            ));
        }

        let mut names = Vec::new();
        let (taken, forbidden) = split_closing_not(&syntax.pattern);
        let CheckedPattern { pattern, may_be_empty, .. } = self.check_pattern(&taken, &mut names)?;
        if may_be_empty {
            let hint = "make one step required: `a+` in place of `a*`";
            return Err(taken.span.error("this pattern could match without taking any row", hint));
        }
        if let (Some(step), None) = (forbidden, within) {
            return Err(step.span.error("a closing `not` needs a time to run out", "add `with (within: 15m)`"));
        }
        let forbidden_step = forbidden.map(|step| step_index(&mut names, step));

        let mut columns = stream.columns.clone();
        columns.push(Column::new("(step)", Type::Int));
        let scope = PatternScope { row: &stream.columns, steps: &names, keys: &keys, tested_step: None };
        let mut remembered = Aggregation::new(&columns, None, false);
        let steps = self.bind_steps(&syntax.conditions, scope, &mut remembered)?;
        let mut measures = Aggregation::new(&columns, None, false);
        for (item, name) in syntax.results.iter().zip(item_names(&syntax.results)?) {
            if key_names.iter().any(|key| key.text == name.text) {
                let message = format!("`{}` is already a column of the key", name.text);
                return Err(name.span.error(message, "choose another name"));
            }
            let value = self.pattern_binder(scope, &mut measures, &name).bind(&item.value)?;
            measures.results.push((value, name.text));
        }
        if keys.is_empty() && syntax.results.is_empty() {
            return Err(self.stage_error("this `match` gives no column", "name a result: `=> { rows: count() }`"));
        }

        let mut output = Stream::log(keys.iter().map(|key| stream.columns[*key].clone()).collect(), stream.is_bounded);
        let mut projection = output.all_columns();
        for ty in measures.output_types() {
            output.append("(aggregate)", ty.clone());
        }
        // The results were bound with the aggregates after the input's columns, of which they read only the keys.
        let place = |column: usize| keys.iter().position(|key| *key == column);
        let moved = |column: usize| place(column).unwrap_or_else(|| keys.len() + column - columns.len());
        projection.extend(measures.results.iter().map(|(value, name)| (value.renumber(moved), name.clone())));

        let aggregates = |it: Aggregation| MatchAggregates { inputs: it.inputs, aggregates: it.aggregates };
        let node = PatternMatch {
            keys,
            steps,
            pattern,
            forbidden_step,
            remembered: aggregates(remembered),
            measures: aggregates(measures),
            within,
            time,
            allows_gaps: with.flag("gaps")?,
            allows_overlap: with.flag("overlap")?,
        };
        if time == RowTime::Event {
            stream = self.chain_node(LogicalOp::RejectLate { flushes_at_end: true }, stream);
        }
        let matches = self.add_node(LogicalOp::Match(node), &[stream.node], output);
        Ok(self.project(matches, projection))
    }

    /// A binder for the condition or the result called `name`, whose aggregates go to `aggregation`.
    fn pattern_binder<'b>(
        &'b self,
        scope: PatternScope<'b>,
        aggregation: &'b mut Aggregation,
        name: &Name,
    ) -> Binder<'b> {
        aggregation.label.clone_from(&name.text);
        Binder { aggregation: Some(aggregation), ..self.binder(NameScope::Pattern(scope)) }
    }

    fn bind_steps(
        &self,
        conditions: &[ast::Item],
        scope: PatternScope,
        remembered: &mut Aggregation,
    ) -> Result<Vec<PatternStep>> {
        let mut steps: Vec<_> =
            scope.steps.iter().map(|name| PatternStep { name: name.clone(), condition: None }).collect();
        for (item, name) in conditions.iter().zip(item_names(conditions)?) {
            let Some(step) = scope.step_called(&name.text) else {
                return Err(Diagnostic::unknown(name.span, "step", &name.text, scope.steps.iter().map(String::as_str)));
            };
            let scope = PatternScope { tested_step: Some(step), ..scope };
            let condition = self.pattern_binder(scope, remembered, &name).bind_condition(&item.value)?;
            // A match's rows are tested again when it is found, and must then go to the same steps.
            if condition.is_volatile() || remembered.inputs.iter().any(|(input, _)| input.is_volatile()) {
                let message = "a step's condition cannot depend on `now()` or on chance";
                return Err(item.value.span.error(message, "compute that value before, with `derive`"));
            }
            steps[step].condition = Some(condition);
        }
        Ok(steps)
    }

    /// Adds the steps of `written` to `names`.
    fn check_pattern(&self, written: &syntax::Pattern, names: &mut Vec<String>) -> Result<CheckedPattern> {
        let checked = match &written.kind {
            PatternKind::Step(step) => {
                CheckedPattern { pattern: Pattern::Step(step_index(names, step)), may_be_empty: false, size: 1 }
            }
            PatternKind::Not(_) => {
                let hint = "for a row that is not something, put `not` in a step's condition";
                return Err(written.span.error("`not` stands only at the end of a pattern, after other steps", hint));
            }
            PatternKind::Sequence(parts) | PatternKind::Alternatives(parts) => {
                let mut checked = Vec::new();
                let mut size = 0;
                for part in parts {
                    let part = self.check_pattern(part, names)?;
                    size += part.size;
                    if size > MAX_STEPS {
                        return Err(too_long_error(written.span));
                    }
                    checked.push(part);
                }
                let empty_parts = checked.iter().filter(|part| part.may_be_empty).count();
                let patterns = checked.into_iter().map(|part| part.pattern).collect();
                if matches!(written.kind, PatternKind::Sequence(_)) {
                    CheckedPattern {
                        pattern: Pattern::Sequence(patterns),
                        may_be_empty: empty_parts == parts.len(),
                        size,
                    }
                } else {
                    CheckedPattern { pattern: Pattern::Alternatives(patterns), may_be_empty: empty_parts > 0, size }
                }
            }
            PatternKind::Repeat { pattern, count, is_greedy } => {
                let part = self.check_pattern(pattern, names)?;
                let (min, max) = self.repeat_bounds(count, written.span)?;
                if max.is_none() && part.may_be_empty {
                    let hint = "make one step in it required: `(a? b)+` in place of `(a? b?)+`";
                    return Err(pattern.span.error("this may take no row, so it could be repeated for ever", hint));
                }
                CheckedPattern {
                    pattern: Pattern::Repeat { pattern: Box::new(part.pattern), min, max, is_greedy: *is_greedy },
                    may_be_empty: min == 0 || part.may_be_empty,
                    size: part.size.saturating_mul(max.unwrap_or(min).max(1)),
                }
            }
        };
        if checked.size > MAX_STEPS { Err(too_long_error(written.span)) } else { Ok(checked) }
    }

    /// The least and the most repetitions.
    fn repeat_bounds(&self, count: &RepeatCount, span: Span) -> Result<(usize, Option<usize>)> {
        let number = |count: &ast::Expr| Ok(self.constants.value(count)?.int(0, i64::MAX)? as usize);
        let (min, max) = match count {
            RepeatCount::AtMostOnce => (0, Some(1)),
            RepeatCount::Any => (0, None),
            RepeatCount::AtLeastOnce => (1, None),
            RepeatCount::Between(min, max) => {
                (min.as_deref().map_or(Ok(0), number)?, max.as_deref().map(number).transpose()?)
            }
        };
        if max.is_some_and(|max| max < min.max(1)) {
            return Err(span.error("this can never take a row", "in `{n,m}`, `m` is at least 1, and at least `n`"));
        }
        Ok((min, max))
    }
}
