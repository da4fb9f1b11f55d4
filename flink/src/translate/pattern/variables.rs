//! Turns a pattern into the sequence of variables that Flink's `PATTERN` clause can have, or refuses it.
//!
//! Flink has no groups or alternatives, its greedy repetitions never give a row back, and it cannot end a pattern with
//! one. So every repetition is written as reluctant, and rows that weir passes over or stops at get variables of their
//! own. The caller must check that a repetition ends where it would in weir.

use weir_planner::logical::{Pattern, PatternMatch};

use crate::sql;
use crate::translate::diagnostics::{KEEP_ON_WEIR, Result};
use crate::translate::translator::Translator;

/// Which rows a variable takes, in terms of its step's condition.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The rows of the step. Only these are part of weir's match.
    Step,
    /// The rows that `gaps` passes over before the step.
    Gap,
    /// The first row that the step does not take, if that step is repeated at the pattern's end.
    Stop,
}

pub(super) struct Variable {
    /// The name, in quotes.
    pub name: String,
    pub role: Role,
    pub step: usize,
    pub min: usize,
    pub max: Option<usize>,
    pub is_greedy: bool,
}

impl Variable {
    fn once(role: Role, step: usize) -> Variable {
        Variable { name: String::new(), role, step, min: 1, max: Some(1), is_greedy: true }
    }

    /// Whether the number of its rows can differ from match to match.
    pub(super) fn varies(&self) -> bool {
        self.max != Some(self.min)
    }

    /// Writes the variable with its quantifier. Flink has no `??`, but its `?` already prefers neither way.
    pub(super) fn to_sql(&self) -> String {
        let quantifier = match (self.min, self.max) {
            (1, Some(1)) => String::new(),
            (0, Some(1)) => "?".into(),
            (0, None) => "*?".into(),
            (min, None) => format!("{{{min},}}?"),
            (min, Some(max)) if min == max => format!("{{{min}}}"),
            (min, Some(max)) => format!("{{{min},{max}}}?"),
        };
        format!("{}{quantifier}", self.name)
    }
}

impl Translator<'_> {
    pub(super) fn pattern_variables(&self, plan: &PatternMatch) -> Result<Vec<Variable>> {
        if plan.forbidden_step.is_some() {
            return self.refuse("a pattern there cannot end in `not`", "write a `join anti` with bounds on the time");
        }
        let mut variables = Vec::new();
        self.append_variables(&plan.pattern, &mut variables)?;
        if plan.allows_gaps {
            variables = self.with_gaps(plan, variables)?;
        } else if let Some(last) = variables.last().filter(|last| last.varies()) {
            self.check_last_repetition(plan, last)?;
            variables.push(Variable::once(Role::Stop, last.step));
        }

        for (index, variable) in variables.iter_mut().enumerate() {
            // Flink puts a variable's name into generated code, and gives a colon in it a meaning.
            let step = plan.steps[variable.step].name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let prefix = match variable.role {
                Role::Step => "",
                Role::Gap => "before_",
                Role::Stop => "after_",
            };
            variable.name = sql::quote_identifier(&format!("{prefix}{step}_{}", index + 1));
        }
        Ok(variables)
    }

    fn append_variables(&self, pattern: &Pattern, variables: &mut Vec<Variable>) -> Result<()> {
        match pattern {
            Pattern::Step(step) => variables.push(Variable::once(Role::Step, *step)),
            Pattern::Sequence(parts) => {
                for part in parts {
                    self.append_variables(part, variables)?;
                }
            }
            Pattern::Alternatives(_) => {
                return self.refuse("a pattern there has no `|`", "use one step, with `or` in its condition");
            }
            Pattern::Repeat { pattern, min, max, is_greedy } => match **pattern {
                Pattern::Step(step) => {
                    let once = Variable::once(Role::Step, step);
                    variables.push(Variable { min: *min, max: *max, is_greedy: *is_greedy, ..once });
                }
                _ if *max == Some(*min) => {
                    for _ in 0..*min {
                        self.append_variables(pattern, variables)?;
                    }
                }
                _ => return self.refuse("a group there can be repeated only a fixed number of times", KEEP_ON_WEIR),
            },
        }
        Ok(())
    }

    /// Puts a variable for the rows that are passed over before each row but the first.
    fn with_gaps(&self, plan: &PatternMatch, steps: Vec<Variable>) -> Result<Vec<Variable>> {
        let mut variables = Vec::new();
        for variable in steps {
            if variable.varies() {
                return self
                    .refuse("with `gaps`, a step there takes a fixed number of rows", "write a count, as in `a{3}`");
            }
            for _ in 0..variable.min {
                if !variables.is_empty() && plan.steps[variable.step].condition.is_some() {
                    variables.push(Variable { min: 0, max: None, ..Variable::once(Role::Gap, variable.step) });
                }
                variables.push(Variable::once(Role::Step, variable.step));
            }
        }
        Ok(variables)
    }

    /// A pattern that ends in a repetition needs one more row, which shows that the repetition is over.
    fn check_last_repetition(&self, plan: &PatternMatch, last: &Variable) -> Result<()> {
        let hint = "end the pattern with a step that takes one row";
        if !last.is_greedy || last.max.is_some() {
            return self.refuse("a pattern there can end in a repetition only if that is `*`, `+` or `{n,}`", hint);
        }
        if self.streaming && plan.within.is_some() {
            return self.refuse("Flink drops a partial match when its time runs out, and weir gives this one", hint);
        }
        Ok(())
    }
}
