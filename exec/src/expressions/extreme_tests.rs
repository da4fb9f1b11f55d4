//! Every function, operator and cast, with arguments of every type and their extreme values.
//!
//! The planner may refuse an expression. One that it accepts must work for some values, must not panic for any, and must
//! give each row the same outcome alone as in a batch.

use std::cell::RefCell;
use std::path::Path;

use arrow::array::ArrayRef;
use rayon::prelude::*;
use weir_planner::{Expr, ExprKind, Invocation, Op, Plan, Type, function_names};
use weir_values::TimeFormat;

use super::Evaluator;
use super::call::PANICKED;
use crate::catch_panic;
use crate::data::column::{Builder, Cells};
use crate::testing::Bench;

/// An argument that comes from a column.
struct Column {
    /// The column's type in the source's schema.
    declared: &'static str,
    /// The argument, where `@` stands for the column's name.
    argument: &'static str,
    /// As a source would read them. The first is an everyday value, and a null is added after the last.
    values: &'static [&'static str],
}

const fn plain(declared: &'static str, values: &'static [&'static str]) -> Column {
    Column { declared, argument: "@", values }
}

const INTS: &[&str] =
    &["1", "0", "-1", "3", "55296", "2147483648", "-2147483648", "9223372036854775807", "-9223372036854775808"];
const TEXTS: &[&str] = &["1", "", "2024-11-03", "9999-12-31 23:59:59", "10:30", "%F", "%", "(", "g", "é😀,\0"];
const FLOATS: &[&str] = &["1", "-0.0", "-2.5", "5e-324", "1e19", "1.7e308", "-inf", "NaN"];
const WHOLES: &[&str] =
    &["1", "0", "99999999999999999999999999999999999999", "-99999999999999999999999999999999999999"];
const FRACTIONS: &[&str] = &["0.5", "0", "-0.99999999999999999999999999999999999999", "1e-38"];
/// In the flows' zone, the midnight of the first day comes twice, and that of the second never.
const DATES: &[&str] = &["2024-11-03", "2024-03-10", "0000-01-01", "9999-12-31"];
const TIMES: &[&str] =
    &["2024-11-03T05:30:00Z", "1969-12-31T23:59:59.5Z", "0000-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z"];

const INT: Column = plain("int", INTS);
const STRING: Column = plain("string", TEXTS);
const LIST: Column = Column { declared: "string", argument: "[@]", values: TEXTS };
const RECORD: Column = Column { declared: "int", argument: "{ field: @ }", values: INTS };
const COLUMNS: [Column; 12] = [
    INT,
    STRING,
    LIST,
    RECORD,
    plain("bool", &["true", "false"]),
    plain("float", FLOATS),
    plain("decimal(38, 0)", WHOLES),
    plain("decimal(38, 38)", FRACTIONS),
    plain("decimal(3, 1)", &["1", "99.9", "-99.9"]),
    plain("date", DATES),
    plain("timestamp", TIMES),
    Column { declared: "timestamp", argument: "(@ - cast(\"2024-01-01\" as timestamp))", values: TIMES },
];
/// Some functions take only a literal for a unit, a zone, an origin or a length.
const LITERALS: [&str; 5] = ["null", "\"day\"", "\"Asia/Tokyo\"", "\"0001-01-01\"", "1h"];
/// Libraries have paths of their own for a value that is the same in all rows.
const EXTREME_LITERALS: [&str; 12] = [
    "0",
    "-1",
    "2147483647",
    "-2147483648",
    "9223372036854775807",
    "-9223372036854775808",
    "1e308",
    "\"\"",
    "\"%\"",
    "\"é(\"",
    "0s",
    "365000d",
];
/// The only functions that take a list or a record.
const OF_NESTED: [&str; 12] = [
    "coalesce",
    "concat",
    "concat_ws",
    "greatest",
    "ifnull",
    "least",
    "named_struct",
    "nullif",
    "nvl",
    "nvl2",
    "row",
    "struct",
];
/// A failure with these words is a panic, or a type that the planner should have refused.
const SIGNS_OF_A_BUG: [&str; 5] = [PANICKED, "Unsupported", "unsupported data", "unsupported array", "bug"];
const MOST_ARGUMENTS: usize = 6;
const MOST_ROWS: usize = 250;
/// One fault shows in many calls of its function, and the first few are enough to report.
const MOST_PROBLEMS: usize = 3;

#[derive(Clone, Copy)]
enum Argument {
    Column(&'static Column),
    Literal(&'static str),
}

impl Argument {
    fn is_nested(self) -> bool {
        matches!(self, Argument::Column(column) if [LIST.argument, RECORD.argument].contains(&column.argument))
    }
}

fn every_argument() -> Vec<Argument> {
    let columns: &'static [Column] = &COLUMNS;
    columns.iter().map(Argument::Column).chain(LITERALS.map(Argument::Literal)).collect()
}

/// Every list of `length` of the `choices`.
fn lists_of<T: Copy>(choices: &[T], length: usize) -> Vec<Vec<T>> {
    let list = |number: usize| {
        (0..length as u32).map(|place| choices[number / choices.len().pow(place) % choices.len()]).collect()
    };
    (0..choices.len().pow(length as u32)).map(list).collect()
}

/// `arguments` with each in turn replaced by each of `others`.
fn variations(arguments: &[Argument], others: &[Argument]) -> Vec<Vec<Argument>> {
    let replaced = |place: usize, other: Argument| [&arguments[..place], &[other], &arguments[place + 1..]].concat();
    (0..arguments.len()).flat_map(|place| others.iter().map(move |other| replaced(place, *other))).collect()
}

/// Tries one function or operator, and collects what is wrong with it.
struct Subject<'a> {
    /// Writes the expression of these arguments.
    spell: &'a dyn Fn(&[String]) -> String,
    problems: Vec<String>,
}

impl Subject<'_> {
    /// Whether the planner accepts these arguments. If they `must_work`, some row of them must not fail.
    fn attempt(&mut self, arguments: &[Argument], must_work: bool) -> bool {
        let (mut schema, mut spelt, mut columns) = (vec!["is_odd: bool".to_string()], Vec::new(), Vec::new());
        for (place, argument) in arguments.iter().enumerate() {
            match *argument {
                Argument::Literal(text) => spelt.push(text.to_string()),
                Argument::Column(column) => {
                    schema.push(format!("c{place}: {}", column.declared));
                    spelt.push(column.argument.replace('@', &format!("c{place}")));
                    columns.push(column);
                }
            }
        }
        let flow = format!("source clock() {{ {} }} | select x = {}", schema.join(", "), (self.spell)(&spelt));
        let outcome = catch_panic(|| planned(&flow).map(|plan| check(&plan, &columns, must_work)));
        if let Err(problem) | Ok(Some(Err(problem))) = &outcome
            && self.problems.len() < MOST_PROBLEMS
        {
            self.problems.push(format!("{flow}: {problem}"));
        }
        !matches!(outcome, Ok(None))
    }

    /// Gives the lists of arguments that the planner accepts.
    fn accepted(&mut self, mut lists: Vec<Vec<Argument>>) -> Vec<Vec<Argument>> {
        // Any literal may be one that the function has no use for.
        lists.retain(|list| self.attempt(list, list.iter().all(|argument| matches!(argument, Argument::Column(_)))));
        lists
    }

    fn try_extreme_literals(&mut self, accepted: &[Vec<Argument>]) {
        // A handful of the lists are enough to reach each path of a function.
        for arguments in accepted.iter().step_by(accepted.len() / 4 + 1) {
            for varied in variations(arguments, &EXTREME_LITERALS.map(Argument::Literal)) {
                self.attempt(&varied, false);
            }
        }
    }
}

fn planned(text: &str) -> Option<Plan> {
    let text = &format!("set timezone = \"America/Havana\"\n{text}");
    let secrets = &RefCell::default();
    let invocation =
        Invocation { text, folder: Path::new(""), params: &[], settings: &[], environment: &|_| None, secrets };
    weir_planner::plan(&invocation, &Bench::default()).ok().map(|planned| planned.plan)
}

/// The source's columns, with every combination of their values, or an even sample if those are too many.
fn input(plan: &Plan, columns: &[&Column]) -> Vec<ArrayRef> {
    let types: Vec<Type> = plan.nodes[0].columns.iter().map(|column| column.ty.clone()).collect();
    let mut builders = Builder::all(&types, 0);
    let combinations: usize = columns.iter().map(|column| column.values.len() + 1).product();
    // A prime stride meets each value of each column.
    let stride = if combinations > MOST_ROWS { 7919 } else { 1 };
    for row in 0..combinations.min(MOST_ROWS) {
        let mut number = row * stride;
        builders[0].push_int(row as i64 % 2);
        for (column, builder) in columns.iter().zip(&mut builders[1..]) {
            match column.values.get(number % (column.values.len() + 1)) {
                Some(text) => builder.push_parsed(text.as_bytes(), &TimeFormat::default()).unwrap(),
                None => builder.push_null(),
            }
            number /= column.values.len() + 1;
        }
    }
    Builder::finish_all(builders)
}

/// Each row's value as text, or why it failed.
fn outcomes(plan: &Plan, expr: &Expr, input: &[ArrayRef]) -> Result<Vec<Result<String, String>>, String> {
    let rows = input[0].len();
    let mut evaluator = Evaluator::new(input, rows, 0, &plan.settings.timezone);
    let result = evaluator.column(expr, "x").map_err(|error| format!("the run fails: {error}"))?;
    if (result.data_type(), result.len()) != (&expr.ty.arrow(), rows) {
        return Err(format!("it gives {} rows of {}, not {rows} of {}", result.len(), result.data_type(), expr.ty));
    }
    let cells = Cells::new(&result);
    Ok((0..rows).map(|row| evaluator.failures.remove(&row).map_or_else(|| Ok(cells.shown(row)), Err)).collect())
}

fn check(plan: &Plan, columns: &[&Column], must_work: bool) -> Result<(), String> {
    let Op::Project(exprs) = &plan.nodes[1].op else { return Err("it is not planned as one step".into()) };
    let (expr, input) = (&exprs[0].0, input(plan, columns));
    let together = outcomes(plan, expr, &input)?;
    let is_random = matches!(&expr.kind, ExprKind::Call(_)) && expr.args.is_empty();
    for (row, outcome) in together.iter().enumerate() {
        let values: Vec<ArrayRef> = input.iter().map(|column| column.slice(row, 1)).collect();
        let alone = outcomes(plan, expr, &values)?.remove(0);
        let is_bug = |cause: &String| SIGNS_OF_A_BUG.iter().any(|sign| cause.contains(sign));
        if outcome.as_ref().is_err_and(is_bug) || (alone.as_ref().ok() != outcome.as_ref().ok() && !is_random) {
            let shown: Vec<String> = Cells::all(&values[1..]).iter().map(|cells| cells.shown(0)).collect();
            return Err(format!("{shown:?} gives {outcome:?} in a batch, and {alone:?} alone"));
        }
    }
    match together.iter().any(Result::is_ok) || !must_work {
        true => Ok(()),
        false => Err(format!("every row fails, the first with {:?}", together[0])),
    }
}

fn problems_of_function(name: &str) -> Vec<String> {
    let spell = |arguments: &[String]| format!("{name}({})", arguments.join(", "));
    let mut subject = Subject { spell: &spell, problems: Vec::new() };
    let mut all: Vec<Vec<Argument>> = Vec::new();
    // A function that takes any number of values treats the later ones alike.
    let is_variadic = OF_NESTED.contains(&name) || name.starts_with("to_");
    for length in 0..=if is_variadic { 3 } else { MOST_ARGUMENTS } {
        let accepted = if length <= 2 {
            subject.accepted(lists_of(&every_argument(), length))
        } else {
            // There are too many longer lists to try them all. One that fits is found, and each of its places varied.
            let common = [Argument::Column(&STRING), Argument::Column(&INT)];
            let mut candidates = if length == 3 { lists_of(&common, length) } else { Vec::new() };
            let mut shorter = all.iter().filter(|list| list.len() == length - 1);
            for list in [shorter.next(), shorter.next_back()].into_iter().flatten() {
                candidates.extend(every_argument().into_iter().map(|last| [&list[..], &[last]].concat()));
            }
            let fitting = candidates.into_iter().find(|list| subject.attempt(list, false));
            let varied = fitting.iter().flat_map(|list| variations(list, &every_argument()));
            subject.accepted(fitting.iter().cloned().chain(varied).collect())
        };
        subject.try_extreme_literals(&accepted);
        all.extend(accepted);
    }
    if all.is_empty() {
        subject.problems.push(format!("no call of `{name}` was accepted, so it was not tried"));
    }
    if all.iter().flatten().any(|argument| argument.is_nested()) != OF_NESTED.contains(&name) {
        subject.problems.push(format!("`{name}` is wrong about whether it takes lists and records"));
    }
    subject.problems
}

/// `#` stands for each operand in turn.
fn problems_of_operator(template: &str) -> Vec<String> {
    let spell =
        |operands: &[String]| operands.iter().fold(template.to_string(), |text, next| text.replacen('#', next, 1));
    let mut subject = Subject { spell: &spell, problems: Vec::new() };
    let accepted = subject.accepted(lists_of(&every_argument(), template.matches('#').count()));
    subject.try_extreme_literals(&accepted);
    if accepted.is_empty() {
        subject.problems.push(format!("no use of `{template}` was accepted, so it was not tried"));
    }
    subject.problems
}

fn assert_none(problems: Vec<String>) {
    assert!(problems.is_empty(), "{} problems:\n{}", problems.len(), problems.join("\n"));
}

#[test]
fn every_function_refuses_or_handles_every_type_and_extreme_value() {
    let names: Vec<&str> = function_names().collect();
    assert_none(names.into_par_iter().flat_map_iter(problems_of_function).collect());
}

#[test]
fn every_operator_and_cast_refuses_or_handles_every_type_and_extreme_value() {
    let binary = ["+", "-", "*", "/", "%", "==", "<", "and", "or"].map(|operator| format!("# {operator} #"));
    let others = ["-(#)", "not #", "# is null", "# in (#)", "(#)[#]", "(#).field", "[#, #]", "if is_odd then # else #"];
    let types = COLUMNS.map(|column| column.declared).into_iter().chain(["[int]", "{ field: string }"]);
    let casts = types.flat_map(|ty| [format!("cast(# as {ty})"), format!("try_cast(# as {ty})")]);
    let templates: Vec<String> = binary.into_iter().chain(others.map(String::from)).chain(casts).collect();
    assert_none(templates.par_iter().flat_map_iter(|template| problems_of_operator(template)).collect());
}
