//! The exports of `weir_planner` in release 0.1.0.
//!
//! Never edit this file to make a change pass: it stands for callers whose code we cannot edit. See `main.rs`.

use std::cell::RefCell;
use std::fmt::{Debug, Display};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion_common::ScalarValue;
use datafusion_common::config::ConfigOptions;
use datafusion_expr::ScalarUDF;
use weir_dsl::ast::Literal;
use weir_dsl::{Diagnostic, Span};
use weir_planner::text::{
    DAY, Misfit, POWERS_OF_TEN, TIME_RANGE, TimeFormat, Zone, duration_text, excerpt, parse_bool, parse_date,
    parse_decimal, parse_float, parse_int, parse_timestamp, write_date, write_decimal, write_timestamp,
};
use weir_planner::{
    Aggregate, AggregateFunction, Arithmetic, Assign, Basis, Catalog, Cell, Column, Comparison, Constant, Demand, Emit,
    Expectation, Expr, ExprKind, Field, FirstSeen, Fold, Function, GivenRow, Group, Identity, Invocation, Join, Keyed,
    Lifetime, Node, Op, Options, Placement, Plan, Planned, Ranking, Running, Secrets, Settings, Sink, SinkInfo, Source,
    SourceInfo, Spans, Stage, Step, Test, Type, UTC, Value, Watermark, Windows, explain, mermaid, plan, plan_tests,
};

use crate::{CloneAndDebug, SendAndSync};

type Checked<T> = Result<T, Diagnostic>;

// Planning.

const _: fn(&Invocation, &dyn Catalog) -> Checked<Planned> = plan;
const _: fn(&Invocation, &dyn Catalog) -> Checked<(Vec<Test>, Vec<Diagnostic>)> = plan_tests;
const _: fn(&Plan) -> String = explain;
const _: fn(&Plan) -> String = mermaid;

all_fields!(Invocation<'a> {
    text: &'a str,
    folder: &'a Path,
    params: &'a [(String, String)],
    settings: &'a [(String, String)],
    environment: &'a dyn Fn(&str) -> Option<String>,
    secrets: &'a RefCell<Secrets>,
});
all_fields!(Planned { plan: Plan, warnings: Vec<Diagnostic> });
all_fields!(SourceInfo { fields: Vec<Field>, bounded: bool, tombstones: bool });
all_fields!(SinkInfo { by_key: bool });

/// A caller's catalog, with only the required methods. It takes any connector, with the columns that the flow declares.
pub(crate) struct OwnCatalog;

impl Catalog for OwnCatalog {
    fn source(&self, _: &Options, declared: Option<Vec<Field>>, _: &Settings) -> Checked<SourceInfo> {
        Ok(SourceInfo { fields: declared.unwrap_or_default(), bounded: true, tombstones: false })
    }

    fn sink(&self, _: &Options, _: &[Column]) -> Checked<SinkInfo> {
        Ok(SinkInfo { by_key: false })
    }
}

const _: fn(&OwnCatalog, &Plan) -> Checked<Vec<Diagnostic>> = <OwnCatalog as Catalog>::review;

const _: fn(&Secrets, &str) -> String = Secrets::redact;
const _: fn(&Secrets, &str) -> String = Secrets::with_placeholders;
const _: fn(&Secrets, fn(&str) -> bool) -> Option<&str> = Secrets::find;

all_fields!(Settings {
    threads: Option<usize>,
    batch_rows: usize,
    batch_latency: i64,
    rejects_limit: f64,
    timezone: Zone,
    memory: Option<usize>,
    state_memory: Option<usize>,
    preagg: bool,
    salting: bool,
    checkpoint_every: Option<i64>,
    checkpoint_to: Option<String>,
    lineage_url: Option<String>,
    lineage_token: Option<String>,
    lineage_namespace: Option<String>,
    lineage_job: Option<String>,
});

// Options.

all_variants!(Constant { Literal(Literal), Word(String), List(Vec<Value>), Record(Vec<(String, Value)>) });

public_fields!(Value { constant: Constant, span: Span });
const _: fn(&Value, &str, &str) -> Diagnostic = Value::wrong;
const _: fn(&Value) -> Checked<&str> = Value::text;
const _: fn(&Value) -> Checked<&str> = Value::word;
const _: fn(&Value) -> Checked<PathBuf> = Value::path;
const _: fn(&Value) -> &Path = Value::folder;
const _: fn(&Value, &str, &[(&str, u8)]) -> Checked<u8> = Value::one_of::<u8>;
const _: fn(&Value) -> Checked<bool> = Value::bool;
const _: fn(&Value, i64, i64) -> Checked<i64> = Value::int;
const _: fn(&Value) -> Checked<f64> = Value::share;
const _: fn(&Value, i64) -> Checked<i64> = Value::duration;
const _: fn(&Value) -> Checked<usize> = Value::size;
const _: fn(&Value) -> Checked<Zone> = Value::zone;
const _: fn(&Value) -> &[Value] = Value::list;
const _: fn(&Value) -> Checked<String> = Value::spelling;

public_fields!(Options { kind: String, span: Span, positional: Vec<Value> });
const _: for<'a> fn(&'a Options, &str) -> Option<&'a Value> = Options::get;
const _: fn(&Options) -> Vec<&str> = |options| options.names().collect();
const _: for<'a> fn(&'a Options, &str) -> Checked<Option<&'a str>> = |options, name| options.read(name, Value::text);
const _: fn(&Options, &str) -> Checked<bool> = Options::flag;
const _: for<'a> fn(&'a Options, &str, &str) -> Checked<&'a Value> = Options::required;
const _: fn(&Options, usize, &[&str], &str) -> Checked<()> = Options::expect;

// Types.

const _: &str = UTC;

all_variants!(Type {
    Null,
    Bool,
    Int,
    Float,
    Decimal(u8, u8),
    String,
    Date,
    Timestamp,
    Duration,
    Record(Vec<Column>),
    List(Box<Type>),
});
const _: fn(&Type) -> DataType = Type::arrow;
const _: fn(&[Column]) -> Fields = Type::arrow_fields;
const _: fn(&Type) -> FieldRef = Type::arrow_element;
const _: fn(&DataType) -> Option<Type> = Type::from_arrow;
const _: fn(&Type) -> bool = Type::is_number;
const _: fn(&Type) -> bool = Type::is_nested;
const _: fn(&Type, &Type) -> Option<Type> = Type::unify;

all_fields!(Column { name: String, ty: Type });
const _: fn(String, Type) -> Column = Column::new;
const _: fn(&'static str, Type) -> Column = Column::new;

all_fields!(Field { name: String, ty: Type, not_null: bool, time: TimeFormat, children: Vec<Field> });
const _: fn(String, Type, &TimeFormat) -> Field = Field::plain;
const _: fn(&'static str, Type, &TimeFormat) -> Field = Field::plain;
const _: fn(&Field) -> Column = Field::column;

// Expressions.

const _: fn(Arithmetic) -> weir_dsl::ast::Arithmetic = |same| same;
const _: fn(Comparison) -> weir_dsl::ast::Comparison = |same| same;

all_fields!(Expr { kind: ExprKind, args: Vec<Expr>, ty: Type });
const _: fn(usize, &Type) -> Expr = Expr::column;
const _: fn(Expr, Expr, Expr) -> Expr = Expr::choose;
const _: fn(&Expr) -> Option<usize> = Expr::as_column;
const _: fn(&Expr) -> Vec<usize> = Expr::columns;

all_variants!(ExprKind {
    Column(usize),
    Literal(ScalarValue),
    Not,
    And,
    Or,
    IsNull,
    Compare(Comparison),
    In,
    Arithmetic(Arithmetic),
    If,
    Coalesce,
    Cast { or_null: bool },
    Field(usize),
    Index,
    List,
    Record,
    Now,
    Call(Arc<Function>),
});
all_fields!(Function { udf: Arc<ScalarUDF>, parameters: Vec<FieldRef>, result: FieldRef, config: Arc<ConfigOptions> });

// The plan.

all_fields!(Plan { nodes: Vec<Node>, settings: Settings });
const _: for<'a> fn(&'a Plan, &Node) -> &'a [Column] = Plan::input_of;
const _: fn(&Plan, &Node) -> bool = Plan::reads_table;

all_fields!(Node {
    op: Op,
    inputs: Vec<usize>,
    columns: Vec<Column>,
    is_table: bool,
    stage: Stage,
    demand: Demand,
    identity: Identity,
});
const _: fn(&Node) -> Demand = Node::wants;
const _: fn(&Node) -> String = Node::name;

all_fields!(Stage {
    text: String,
    line: usize,
    offset: usize,
    stream: Option<String>,
    key: Option<Vec<String>>,
    note: Option<String>,
});
all_fields!(Demand { live: bool, snapshot: bool });
all_fields!(Identity { computes: u64, exact: u64, derivation: u64 });

all_variants!(Op {
    Source(Source),
    Rejects,
    Filter(Expr),
    Project(Vec<(Expr, String)>),
    Unnest(usize),
    Join(Join),
    Union,
    Watermark(Watermark),
    Assign(Assign),
    FirstSeen(FirstSeen),
    Group(Group),
    Spans(Spans),
    Running(Running),
    Fold(Fold),
    Reorder,
    Gate { early: Option<i64> },
    Sink(Sink),
});
const _: fn(&Op) -> bool = Op::is_keyed;
const _: fn(&Op) -> &[usize] = Op::keys;

all_fields!(Source {
    options: Options,
    fields: Vec<Field>,
    used: Vec<bool>,
    inferred: bool,
    bounded: bool,
    tombstones: bool,
});
all_fields!(Sink {
    options: Option<Options>,
    emit: Emit,
    key: Option<Vec<usize>>,
    by_key: bool,
    rekeyed: bool,
    keeps_expired: bool,
});
all_fields!(Join { lookup: Box<Plan>, on: Vec<(usize, usize)>, added: Vec<usize>, left: bool, refresh: Option<i64> });
all_fields!(Watermark { column: usize, delay: i64, idle: Option<i64>, advance: bool, max_ahead: Option<i64> });
all_fields!(Assign { column: Option<usize>, basis: Basis, placement: Placement, lateness: i64 });
all_fields!(Keyed { keys: Vec<usize>, lifetime: Lifetime });
all_fields!(FirstSeen { keyed: Keyed, value: Option<usize> });
all_fields!(Group { keyed: Keyed, aggregates: Vec<Aggregate> });
all_fields!(Spans { keys: Vec<usize>, placement: Placement, aggregates: Vec<Aggregate>, reports_start: bool });
all_fields!(Running { keyed: Keyed, aggregates: Vec<Aggregate>, over: Option<i64> });
all_fields!(Fold { keyed: Keyed, start: Vec<Expr>, starts_from_row: bool, step: Vec<(Expr, String)> });
all_fields!(Ranking { terms: Vec<(usize, bool)>, prefers_later: bool, payload: Vec<usize> });

all_variants!(Emit { Log, Changes, Final { ranked: bool } });
all_variants!(Basis { Watermark, End, Arrival, WindowStart, WindowEnd(i64) });
all_variants!(Placement { Windows(Windows), Panes(Windows), Session { gap: i64 }, InTime { flushes: bool } });
all_variants!(Lifetime { Forever, Ttl { ttl: i64, by_event_time: bool }, Window { lateness: i64 } });

all_fields!(Aggregate { function: AggregateFunction, input: Option<usize> });
const _: fn(&Aggregate, &[Column]) -> Vec<Type> = Aggregate::output;
const _: fn(&Aggregate) -> Option<&Ranking> = Aggregate::ranking;
const _: fn(&Aggregate) -> bool = Aggregate::orders_rows;
const _: fn(&Aggregate) -> bool = Aggregate::is_large;
const _: fn(&Aggregate) -> Vec<usize> = Aggregate::reads;

all_variants!(AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Stddev,
    CountDistinct,
    ApproxDistinct,
    Percentile(f64),
    LastN(usize),
    Lag,
    Best(Ranking),
    Top { ranking: Ranking, n: usize, with_ties: bool },
});

const _: fn(&Windows) -> bool = Windows::overlap;
const _: fn(&Windows) -> bool = Windows::is_cumulative;
const _: fn(&Windows) -> (i64, i64, i64) = Windows::measures;
const _: fn(&Windows) -> Option<&Zone> = Windows::wall_clock;
const _: fn(&Windows, i64) -> i64 = Windows::pane_start;
const _: fn(&Windows, i64) -> i64 = Windows::pane_at;
const _: fn(&Windows, i64) -> RangeInclusive<i64> = Windows::covering;
const _: fn(&Windows, i64) -> i64 = Windows::end_pane;
const _: fn(&Windows, i64) -> i64 = Windows::start;
const _: fn(&Windows, i64) -> i64 = Windows::end;
const _: fn(&Windows, i64) -> bool = Windows::is_repeat;
const _: fn(&Windows, i64) -> i64 = Windows::first_ending_after;

// The plans of `test` blocks.

all_fields!(Test { name: String, plan: Plan, steps: Vec<Step> });
all_fields!(GivenRow { line: usize, raw: String, cells: Result<Vec<Cell>, String> });
all_fields!(Expectation { stream: String, line: usize, sink: usize, rows: Vec<Vec<Option<Cell>>> });
all_variants!(Step { Given { source: usize, rows: Vec<GivenRow> }, Expect(Expectation), Watermark(i64), Restart });
all_variants!(Cell { Null, Int(i64), Float(f64), Decimal(i128), Text(String), List(Vec<Cell>), Record(Vec<Cell>) });

// The module `text`.

const _: i64 = DAY;
const _: RangeInclusive<i64> = TIME_RANGE;
const _: [i128; 39] = POWERS_OF_TEN;
const _: fn(&[u8]) -> Result<bool, Misfit> = parse_bool;
const _: fn(&[u8]) -> Result<f64, Misfit> = parse_float;
const _: fn(&[u8]) -> Result<i64, Misfit> = parse_int;
const _: fn(&[u8], u8, u8) -> Result<i128, Misfit> = parse_decimal;
const _: fn(&[u8], &TimeFormat) -> Result<i64, Misfit> = parse_timestamp;
const _: fn(&[u8], &TimeFormat) -> Result<i32, Misfit> = parse_date;
const _: fn(i128, u8, &mut Vec<u8>) = write_decimal;
const _: fn(i32, &mut Vec<u8>) = write_date;
const _: fn(i64, &mut Vec<u8>) = write_timestamp;
const _: fn(i64) -> String = duration_text;
const _: fn(&str) -> String = excerpt;

all_variants!(Misfit { Syntax, Fraction, OutOfRange, Comma, NoUnit, DayOrMonth, Format, ShortYear, NoSuchLocalTime });
const _: fn(Misfit, &str, &Type) -> String = Misfit::describe;

all_fields!(TimeFormat { zone: Zone, unit_places: Option<u8>, pattern: Option<String> });
const _: fn(&str) -> Option<Zone> = Zone::named;
const _: fn(&Zone) -> &str = Zone::name;
const _: fn(&Zone) -> bool = Zone::is_utc;
const _: fn(&Zone, i64) -> i64 = Zone::local;
const _: fn(&Zone, i64) -> Option<i64> = Zone::instant;
const _: fn(&Zone, i64) -> i64 = Zone::reaching;

implemented!(CloneAndDebug: Secrets, Settings, Constant, Value, Options, Type, Column, Field, Expr, ExprKind, Windows);
implemented!(CloneAndDebug: Plan, Node, Stage, Demand, Identity, Op, Source, Sink, Emit, Join, Watermark, Assign);
implemented!(CloneAndDebug: Basis, Placement, Keyed, Lifetime, FirstSeen, Group, Spans, Running, Fold, Aggregate);
implemented!(CloneAndDebug: AggregateFunction, Ranking, Misfit, Zone, TimeFormat);
implemented!(Clone: Cell);
implemented!(Debug: Function);
implemented!(Copy: Demand, Identity, Emit, Basis, Lifetime, Misfit);
implemented!(PartialEq: Demand, Emit, Basis, Lifetime, Type, Column);
implemented!(Eq: Misfit);
implemented!(Default: Secrets, Settings, Stage, Demand, Identity, Zone, TimeFormat);
implemented!(Display: Type, Column, Windows);
implemented!(SendAndSync: Planned, Test, Secrets, SourceInfo, SinkInfo);
