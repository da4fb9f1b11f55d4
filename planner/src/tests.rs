//! Property tests of the planner as a whole: whatever a flow says, planning gives a plan that can be explained, or an
//! error that can be shown. It never panics.

use std::cell::RefCell;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use weir_dsl::Diagnostic;
use weir_values::{DAY, Zone};

use crate::lower::lower;
use crate::windows::WindowStepping;
use crate::{
    Catalog, Column, Field, FlowPlan, Invocation, Options, Result, Settings, SinkInfo, SourceInfo, Windows, explain,
    mermaid, plan, plan_tests,
};

/// The beginning of every flow in these tests. It ends with a stream that has columns of many types.
const FLOW_PREFIX: &str = r#"param n = 2
set timezone = "Europe/Paris"
let o = source file("o.csv") { id: int, é: string }
let a = source file("a.csv") { k: int, d: decimal(38, 30), s: string, ts: timestamp, l: [int], r: { x: float } }
| watermark ts - 1s
test "t" { given a = [{ k: 1, l: [1] }] expect a = [{ k: 1 }] }
a"#;
/// Stages that are valid after `FLOW_PREFIX`. Spaces separate all of their tokens, so that a test can replace one.
const STAGES: [&str; 24] = [
    "filter k in ( 1 , $n ) and s is not null",
    "derive k = if r . x > 0 then l [ 1 ] else nullif ( k , 0 )",
    "derive ts = date_bin ( 1d , ts ) , s = concat ( s , d )",
    "derive r = { x : cast ( s as float ) } , l = [ k , null ]",
    "select k , s , ts",
    "keyBy k",
    "window hop ( ts , 1h , every : 1m ) | reduce k = count_distinct ( s ) , ts = max ( ts )",
    "window session ( ts , 1m ) | dedup last",
    "window session ( ts , 1m ) | reduce ( p , q ) => { k : p . k - q . k }",
    "window hop ( ts , 1h , every : 1m ) with ( early : 1m ) | reduce ( p , q ) => { k : p . k - q . k }",
    "window tumble ( ts , 1h ) | reduce k = count_distinct ( k ) , d = count_distinct ( s ) , ts = max ( ts )",
    "select k | reduce ( p , q ) => { k : q . k }",
    "window tumble ( ts , 1d ) with ( lateness : 1m ) | maxBy d",
    "reduce k = ( sum ( k ) where d > 0 ) , s = k * 2 , l = last_n ( k , 2 )",
    "reduce ( p , q ) => { d : p . d + q . d }",
    "fold { z : 0 } ( p , q ) => { z : p . z * 0.5 } with ( emit : rows )",
    "running z = lag ( k ) with ( over : 1m )",
    "topN $n by k asc",
    "dedup first with ( ttl : 1h )",
    "reorder",
    "unnest l",
    "union a",
    "join left o on o . id == k",
    "sink stdout ( )",
];

/// A catalog that accepts any connector, and gives each source the fields that the flow declares.
struct DeclaredSchemas;

impl Catalog for DeclaredSchemas {
    fn source(&self, _: &Options, declared: Option<Vec<Field>>, _: &Settings) -> Result<SourceInfo> {
        Ok(SourceInfo { fields: declared.unwrap_or_default(), bounded: true, tombstones: false })
    }

    fn sink(&self, _: &Options, _: &[Column]) -> Result<SinkInfo> {
        Ok(SinkInfo { by_key: false })
    }
}

/// Plans `FLOW_PREFIX` followed by `stages`, and checks the plan or the error. Returns whether there was a plan.
fn plan_and_check(stages: &str) -> bool {
    let text = format!("{FLOW_PREFIX} | {stages}");
    let secrets = RefCell::default();
    let environment = &|_: &str| -> Option<String> { None };
    let invocation =
        Invocation { text: &text, folder: Path::new(""), params: &[], settings: &[], environment, secrets: &secrets };
    let assert_renders = |error: &Diagnostic| {
        assert!(error.span.is_some_and(|span| text.get(span.start..span.end).is_some()), "{error:?}");
        assert!(error.render("error", "a.flow", &text).contains('^'));
    };
    if let Err(error) = plan_tests(&invocation, &DeclaredSchemas) {
        assert_renders(&error);
    }
    let Ok(planned) = plan(&invocation, &DeclaredSchemas).inspect_err(assert_renders) else { return false };
    for warning in &planned.warnings {
        assert_renders(warning);
    }
    assert!(planned.plan.nodes.iter().enumerate().all(|(index, node)| node.inputs.iter().all(|input| *input < index)));
    assert!(explain(&planned.plan).contains("sink") && mermaid(&planned.plan).contains("sink"));

    // The released functions, which see only the physical plan, must find the same logical plan in it.
    let (flow, _) = FlowPlan::new(&invocation, &DeclaredSchemas).unwrap();
    assert_eq!(explain(&planned.plan), flow.explain());
    assert_eq!(mermaid(&planned.plan), flow.mermaid());
    let mut raised = FlowPlan::from_released(&planned.plan).unwrap().logical;
    let lowered_again = lower(&mut raised, &planned.plan.settings);
    assert_eq!(format!("{lowered_again:?}"), format!("{:?}", planned.plan.to_physical()));
    true
}

fn fixed_seed_config() -> ProptestConfig {
    ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Generates expressions of any type, which need not be valid. In a form, `A` and `B` stand for subexpressions.
fn expression() -> impl Strategy<Value = String> {
    let leaves = "k d s ts l r null true 0 -9223372036854775808 0.5 1e308 0s 365000d \"\" \"day\" \"(\" [] $n";
    let forms = "(A+B) (A*B) (A%B) (A<B) [A,B] {x:A,y:B} A[B] (-A) round(A,B) coalesce(A,B) greatest(A,B) nullif(A,B) \
                 date_bin(A,B) date_trunc(A,B) regexp_like(A,B) substr(A,B) sum(A) max_by(A,B)";
    let leaf = select(leaves.split(' ').collect::<Vec<_>>()).prop_map(str::to_string);
    leaf.prop_recursive(3, 8, 2, move |inner| {
        (select(forms.split(' ').collect::<Vec<_>>()), inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

proptest! {
    #![proptest_config(fixed_seed_config())]

    #[test]
    fn stages_in_any_order(stages in prop::collection::vec(select(STAGES.to_vec()), 1..6)) {
        plan_and_check(&stages.join(" | "));
    }

    #[test]
    fn a_stage_with_a_token_of_another(
        stage in select(STAGES.to_vec()),
        replaced in any::<Index>(),
        replacement in any::<Index>(),
    ) {
        let all: Vec<&str> = STAGES.iter().flat_map(|stage| stage.split(' ')).collect();
        let mut tokens: Vec<&str> = stage.split(' ').collect();
        let at = replaced.index(tokens.len());
        tokens[at] = all[replacement.index(all.len())];
        plan_and_check(&tokens.join(" "));
    }

    #[test]
    fn any_expression(word in select(vec!["derive", "running", "keyBy"]), value in expression()) {
        plan_and_check(&format!("{word} z = {value}"));
    }
}

#[test]
fn each_stage_is_valid_before_it_is_varied() {
    for stage in STAGES {
        assert!(plan_and_check(stage), "{stage}");
    }
}

#[test]
fn the_pane_of_a_time_in_a_repeated_hour_holds_that_time() {
    // This is the second time that clocks in Paris show 02:30 on 25 October 2026.
    let time = 20_751 * DAY + DAY / 16;
    for length in [7, 7_000_000, DAY] {
        let windows = Windows::new(length, length, WindowStepping::Slide, 0, &Zone::named("Europe/Paris").unwrap());
        let pane = windows.pane_at(time);
        assert!((windows.pane_start(pane)..windows.pane_start(pane + 1)).contains(&time), "{length}");
    }
}
