//! Tries every function, operator and cast with arguments of every type, and with the extreme values of those types.
//!
//! The planner may refuse an expression. One that it accepts must work for some values, must not panic for any, and
//! must give each row the same outcome alone as in a batch.

use std::cell::RefCell;
use std::path::Path;

use arrow::array::ArrayRef;
use rayon::prelude::*;
use weir_planner::physical::{Op, Plan};
use weir_planner::{Expr, ExprKind, Invocation, Type, function_names};
use weir_values::TimeFormat;

use super::Evaluator;
use super::call::PANIC_PREFIX;
use crate::catch_panic;
use crate::data::column::{Builder, Cells};
use crate::testing::TestHost;

/// An argument that comes from a column, and the values to try it with.
struct TestColumn {
    /// The column's type in the source's schema.
    declared: &'static str,
    /// The argument, where `@` stands for the column's name.
    argument: &'static str,
    /// The values, as text for a source to parse. The first is an ordinary value, and a null is added after the last.
    values: &'static [&'static str],
}

/// An argument that is just the column.
const fn plain(declared: &'static str, values: &'static [&'static str]) -> TestColumn {
    TestColumn { declared, argument: "@", values }
}

const INTS: &[&str] =
    &["1", "0", "-1", "3", "55296", "2147483648", "-2147483648", "9223372036854775807", "-9223372036854775808"];
const TEXTS: &[&str] = &["1", "", "2024-11-03", "9999-12-31 23:59:59", "10:30", "%F", "%", "(", "g", "é😀,\0"];
const FLOATS: &[&str] = &["1", "-0.0", "-2.5", "5e-324", "1e19", "1.7e308", "-inf", "NaN"];
const WHOLE_DECIMALS: &[&str] =
    &["1", "0", "99999999999999999999999999999999999999", "-99999999999999999999999999999999999999"];
const FRACTIONAL_DECIMALS: &[&str] = &["0.5", "0", "-0.99999999999999999999999999999999999999", "1e-38"];
/// In the time zone of these flows, the midnight of the first date comes twice, and that of the second never comes.
const DATES: &[&str] = &["2024-11-03", "2024-03-10", "0000-01-01", "9999-12-31"];
const TIMES: &[&str] =
    &["2024-11-03T05:30:00Z", "1969-12-31T23:59:59.5Z", "0000-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z"];

const INT: TestColumn = plain("int", INTS);
const STRING: TestColumn = plain("string", TEXTS);
const LIST: TestColumn = TestColumn { declared: "string", argument: "[@]", values: TEXTS };
const RECORD: TestColumn = TestColumn { declared: "int", argument: "{ field: @ }", values: INTS };
const NESTED: [TestColumn; 5] = [
    LIST,
    RECORD,
    TestColumn { declared: "int", argument: "[@, @]", values: INTS },
    TestColumn { declared: "int", argument: "[{ key: @, value: 1 }]", values: INTS },
    TestColumn { declared: "int", argument: "map_from_entries([{ key: @, value: @ }])", values: INTS },
];
const FLAT: [TestColumn; 10] = [
    INT,
    STRING,
    plain("bool", &["true", "false"]),
    plain("float", FLOATS),
    plain("decimal(38, 0)", WHOLE_DECIMALS),
    plain("decimal(38, 38)", FRACTIONAL_DECIMALS),
    plain("decimal(3, 1)", &["1", "99.9", "-99.9"]),
    plain("date", DATES),
    plain("timestamp", TIMES),
    TestColumn { declared: "timestamp", argument: "(@ - cast(\"2024-01-01\" as timestamp))", values: TIMES },
];
/// Some functions take only a literal for a unit, a zone, an origin or a length.
const LITERALS: [&str; 5] = ["null", "\"day\"", "\"Asia/Tokyo\"", "\"0001-01-01\"", "1h"];
/// These functions take only certain texts as their second argument.
const OWN_LITERALS: [(&str, &str); 4] =
    [("encode", "\"hex\""), ("decode", "\"base64\""), ("parse_url", "\"query\""), ("regexp_groups", "'(?<first>.)'")];
/// Extreme values are tried as literals too, since Arrow and DataFusion have separate code for scalars.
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
/// These are the only functions that take a list or a record, but for those of lists and maps.
const TAKE_NESTED_VALUES: [&str; 12] = [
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
const SIGNS_OF_A_BUG: [&str; 5] = [PANIC_PREFIX, "Unsupported", "unsupported data", "unsupported array", "bug"];
const MAX_ARGUMENTS: usize = 6;
/// How many combinations of values one expression is tried with.
const MAX_ROWS: usize = 250;
/// One fault shows in many calls of its function, and the first few are enough to report.
const MAX_PROBLEMS: usize = 3;

/// One argument of the expression under test.
#[derive(Clone, Copy)]
enum TestArgument {
    Column(&'static TestColumn),
    Literal(&'static str),
}

impl TestArgument {
    fn is_nested(self) -> bool {
        matches!(self, TestArgument::Column(column) if NESTED.iter().any(|it| it.argument == column.argument))
    }
}

fn every_argument() -> Vec<TestArgument> {
    let columns: [&'static [TestColumn]; 2] = [&FLAT, &NESTED];
    columns.into_iter().flatten().map(TestArgument::Column).chain(LITERALS.map(TestArgument::Literal)).collect()
}

/// Every list of `length` items that can be drawn from `choices`, with repeats.
fn lists_of<T: Copy>(choices: &[T], length: usize) -> Vec<Vec<T>> {
    // Each list is a number, whose digits in base `choices.len()` pick its items.
    let list = |number: usize| {
        (0..length as u32).map(|index| choices[number / choices.len().pow(index) % choices.len()]).collect()
    };
    (0..choices.len().pow(length as u32)).map(list).collect()
}

/// Every list that comes from replacing one of `arguments` with one of `others`.
fn variations(arguments: &[TestArgument], others: &[TestArgument]) -> Vec<Vec<TestArgument>> {
    let replaced =
        |index: usize, other: TestArgument| [&arguments[..index], &[other], &arguments[index + 1..]].concat();
    (0..arguments.len()).flat_map(|index| others.iter().map(move |other| replaced(index, *other))).collect()
}

/// Whether it is a problem if an expression fails for every row.
#[derive(Clone, Copy, PartialEq)]
enum RequiredSuccess {
    SomeRow,
    Optional,
}

/// Tries one function or operator, and collects what is wrong with it.
struct ExpressionTester<'a> {
    /// Writes the expression that has these arguments.
    write_expression: &'a dyn Fn(&[String]) -> String,
    problems: Vec<String>,
}

impl ExpressionTester<'_> {
    /// Tries the expression with these arguments and records any problem. Returns whether the planner accepts it.
    fn attempt(&mut self, arguments: &[TestArgument], required: RequiredSuccess) -> bool {
        let mut schema = vec!["is_odd: bool".to_string()];
        let mut argument_texts = Vec::new();
        let mut columns = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            match *argument {
                TestArgument::Literal(text) => argument_texts.push(text.to_string()),
                TestArgument::Column(column) => {
                    schema.push(format!("c{index}: {}", column.declared));
                    argument_texts.push(column.argument.replace('@', &format!("c{index}")));
                    columns.push(column);
                }
            }
        }

        let flow = format!(
            "source clock() {{ {} }} | select x = {}",
            schema.join(", "),
            (self.write_expression)(&argument_texts)
        );
        let outcome = catch_panic(|| planned(&flow).map(|plan| check(&plan, &columns, required)));
        if let Err(problem) | Ok(Some(Err(problem))) = &outcome
            && self.problems.len() < MAX_PROBLEMS
        {
            self.problems.push(format!("{flow}: {problem}"));
        }
        !matches!(outcome, Ok(None))
    }

    /// Tries each list of arguments, and returns those that the planner accepts.
    fn accepted(&mut self, mut lists: Vec<Vec<TestArgument>>) -> Vec<Vec<TestArgument>> {
        lists.retain(|list| {
            // A literal may be one that the function has no use for, so that every row rightly fails.
            let has_literal = list.iter().any(|argument| matches!(argument, TestArgument::Literal(_)));
            self.attempt(list, if has_literal { RequiredSuccess::Optional } else { RequiredSuccess::SomeRow })
        });
        lists
    }

    fn try_extreme_literals(&mut self, accepted: &[Vec<TestArgument>]) {
        // A handful of the lists are enough to reach each path of a function.
        for arguments in accepted.iter().step_by(accepted.len() / 4 + 1) {
            for varied in variations(arguments, &EXTREME_LITERALS.map(TestArgument::Literal)) {
                self.attempt(&varied, RequiredSuccess::Optional);
            }
        }
    }
}

/// Plans a flow, or returns `None` if the planner refuses it.
fn planned(text: &str) -> Option<Plan> {
    let text = &format!("set timezone = \"America/Havana\"\n{text}");
    let secrets = &RefCell::default();
    let invocation =
        Invocation { text, folder: Path::new(""), params: &[], settings: &[], environment: &|_| None, secrets };
    weir_planner::FlowPlan::new(&invocation, &TestHost::default()).ok().map(|(flow, _)| flow.physical)
}

/// Builds the source's columns, with every combination of their values, or an even sample if those are too many.
fn input(plan: &Plan, columns: &[&TestColumn]) -> Vec<ArrayRef> {
    let types: Vec<Type> = plan.nodes[0].columns.iter().map(|column| column.ty.clone()).collect();
    let mut builders = Builder::all(&types, 0);
    let combinations: usize = columns.iter().map(|column| column.values.len() + 1).product();
    // Each combination is a number, with a digit for each column. A prime stride reaches every value of every column.
    let stride = if combinations > MAX_ROWS { 7919 } else { 1 };
    for row in 0..combinations.min(MAX_ROWS) {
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

/// Evaluates `expr`, and returns each row's value as text, or why that row failed.
fn outcomes(plan: &Plan, expr: &Expr, input: &[ArrayRef]) -> Result<Vec<Result<String, String>>, String> {
    let rows = input[0].len();
    let mut evaluator = Evaluator::new(input, rows, 0, &plan.settings.timezone);
    let result = evaluator.evaluate_column(expr, "x").map_err(|error| format!("the run fails: {error}"))?;
    if (result.data_type(), result.len()) != (&expr.ty.arrow(), rows) {
        return Err(format!("it gives {} rows of {}, not {rows} of {}", result.len(), result.data_type(), expr.ty));
    }
    let cells = Cells::new(&result);
    Ok((0..rows).map(|row| evaluator.failures.remove(&row).map_or_else(|| Ok(cells.shown(row)), Err)).collect())
}

/// Checks a planned expression against the rules at the top of this file, and describes the first one that it breaks.
fn check(plan: &Plan, columns: &[&TestColumn], required: RequiredSuccess) -> Result<(), String> {
    let Op::Project(exprs) = &plan.nodes[1].op else { return Err("it is not planned as one step".into()) };
    let (expr, _) = &exprs[0];
    let input = input(plan, columns);
    let in_batch = outcomes(plan, expr, &input)?;
    let is_random = matches!(&expr.kind, ExprKind::Call(_)) && expr.args.is_empty();
    for (row, outcome) in in_batch.iter().enumerate() {
        let values: Vec<ArrayRef> = input.iter().map(|column| column.slice(row, 1)).collect();
        let alone = outcomes(plan, expr, &values)?.remove(0);
        let is_bug = |cause: &String| SIGNS_OF_A_BUG.iter().any(|sign| cause.contains(sign));
        if outcome.as_ref().is_err_and(is_bug) || (alone.as_ref().ok() != outcome.as_ref().ok() && !is_random) {
            let shown: Vec<String> = Cells::all(&values[1..]).iter().map(|cells| cells.shown(0)).collect();
            return Err(format!("{shown:?} gives {outcome:?} in a batch, and {alone:?} alone"));
        }
    }

    if required == RequiredSuccess::SomeRow && in_batch.iter().all(Result::is_err) {
        return Err(format!("every row fails, the first with {:?}", in_batch[0]));
    }
    Ok(())
}

fn problems_of_function(name: &str) -> Vec<String> {
    let write_expression = |arguments: &[String]| format!("{name}({})", arguments.join(", "));
    let mut tester = ExpressionTester { write_expression: &write_expression, problems: Vec::new() };
    let mut all: Vec<Vec<TestArgument>> = Vec::new();
    // A function that takes any number of values treats the later ones alike.
    let is_variadic = TAKE_NESTED_VALUES.contains(&name) || name.starts_with("to_") || name == "array_concat";
    let own_literals = OWN_LITERALS.iter().filter(|(function, _)| *function == name);
    let choices: Vec<_> =
        every_argument().into_iter().chain(own_literals.map(|(_, text)| TestArgument::Literal(text))).collect();
    let max_arguments = if is_variadic { 3 } else { MAX_ARGUMENTS };
    for length in 0..=max_arguments {
        let accepted = if length <= 2 {
            tester.accepted(lists_of(&choices, length))
        } else {
            // There are too many longer lists to try them all. So one that the planner accepts is found, and each
            // of its arguments is varied in turn.
            let common = [&STRING, &INT, &LIST].map(TestArgument::Column);
            let mut candidates = if length == 3 { lists_of(&common, length) } else { Vec::new() };
            let mut shorter = all.iter().filter(|list| list.len() == length - 1);
            for list in [shorter.next(), shorter.next_back()].into_iter().flatten() {
                candidates.extend(every_argument().into_iter().map(|last| [&list[..], &[last]].concat()));
            }
            let fitting = candidates.into_iter().find(|list| tester.attempt(list, RequiredSuccess::Optional));
            let varied = fitting.iter().flat_map(|list| variations(list, &every_argument()));
            tester.accepted(fitting.iter().cloned().chain(varied).collect())
        };
        tester.try_extreme_literals(&accepted);
        all.extend(accepted);
    }

    if all.is_empty() {
        tester.problems.push(format!("no call of `{name}` was accepted, so it was not tried"));
    }
    let takes_nested = TAKE_NESTED_VALUES.contains(&name) || name.starts_with("array_") || name.starts_with("map_");
    if all.iter().flatten().any(|argument| argument.is_nested()) != takes_nested {
        tester.problems.push(format!("`{name}` is wrong about whether it takes lists and records"));
    }
    tester.problems
}

/// Tries an operator or a cast. Each `#` in `template` stands for one operand.
fn problems_of_operator(template: &str) -> Vec<String> {
    let write_expression =
        |operands: &[String]| operands.iter().fold(template.to_string(), |text, next| text.replacen('#', next, 1));
    let mut tester = ExpressionTester { write_expression: &write_expression, problems: Vec::new() };
    let accepted = tester.accepted(lists_of(&every_argument(), template.matches('#').count()));
    tester.try_extreme_literals(&accepted);
    if accepted.is_empty() {
        tester.problems.push(format!("no use of `{template}` was accepted, so it was not tried"));
    }
    tester.problems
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
    let types = FLAT.map(|column| column.declared).into_iter().chain(["[int]", "{ field: string }"]);
    let casts = types.flat_map(|ty| [format!("cast(# as {ty})"), format!("try_cast(# as {ty})")]);
    let templates: Vec<String> = binary.into_iter().chain(others.map(String::from)).chain(casts).collect();
    assert_none(templates.par_iter().flat_map_iter(|template| problems_of_operator(template)).collect());
}
