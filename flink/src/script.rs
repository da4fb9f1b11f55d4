//! A flow translated to Flink SQL: its settings, tables, views and inserts.
//!
//! The translator fills in a [`Script`]. `weir compile` prints it for Flink's SQL client, and `weir submit` sends its
//! statements to a cluster. A function of weir's jar is declared only if some statement calls it.

use std::collections::BTreeSet;
use std::fmt;

use xxhash_rust::xxh3::Xxh3;

use crate::sql;

/// The functions of weir's jar. Each has its SQL name without the prefix `weir_`, and its class in the Java package
/// `weir.flink`.
const JAR_FUNCTIONS: [(&str, &str); 35] = [
    ("cast", "Generic$Cast"),
    ("clock", "Times$Clock"),
    ("compare", "Generic$Compare"),
    ("date_part", "Times$DatePart"),
    ("date_trunc", "Times$DateTrunc"),
    ("exact", "Generic$Exact"),
    ("fold", "Fold"),
    ("greatest", "Generic$Greatest"),
    ("has_time", "Times$HasTime"),
    ("lag", "Aggregates$Lag"),
    ("last_rows", "Aggregates$LastRows"),
    ("least", "Generic$Least"),
    ("left", "Texts$Left"),
    ("now", "Times$Now"),
    ("ranked", "Generic$Ranked"),
    ("reaching", "Times$Reaching"),
    ("read_key", "Generic$ReadKey"),
    ("recent", "Aggregates$Recent"),
    ("regexp_like", "Texts$RegexpLike"),
    ("regexp_replace", "Texts$RegexpReplace"),
    ("replace", "Texts$Replace"),
    ("right", "Texts$Right"),
    ("sort_key", "Generic$SortKey"),
    ("split_part", "Texts$SplitPart"),
    ("stddev", "Aggregates$Stddev"),
    ("strpos", "Texts$Strpos"),
    ("substr", "Texts$Substr"),
    ("sum_floats", "Aggregates$SumFloats"),
    ("to_char", "Times$ToChar"),
    ("trim", "Texts$Trim"),
    ("try_cast", "Generic$TryCast"),
    ("unnest", "Generic$Unnest"),
    ("unranked", "Generic$Unranked"),
    ("variance", "Aggregates$Variance"),
    ("write_key", "Generic$WriteKey"),
];

/// The comment at the top of a printed script.
const HEADER: &str = "\
-- Made by weir for Apache Flink 2.x. To run it:
--   weir compile FILE --to flink --jars DIR > job.sql
--   sql-client.sh -l file://$PWD/DIR -f job.sql
-- The weir_ functions and weir- formats in DIR keep weir's rules where Flink's differ.
-- Fill in each ${PLACEHOLDER} first. Timestamps are in UTC, and durations in microseconds.
";

/// The table options that hold a password, each as the start of its line in a `CREATE TABLE`.
const PASSWORD_OPTIONS: [&str; 2] = ["'properties.sasl.jaas.config' = ", "'password' = "];

/// A Flink connector whose jars a script needs, in addition to weir's own jar.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ConnectorLibrary {
    Kafka,
    MySql,
    Postgres,
}

/// One SQL statement without its semicolon, and the comment lines that are printed above it.
pub(crate) struct SqlStatement {
    pub comments: Vec<String>,
    pub sql: String,
}

/// A sink that weir writes itself, from rows that the job sends back.
pub(crate) struct CollectedSink {
    /// The index of the sink's node in the physical plan.
    pub node: usize,
    /// The `SELECT` that gives the sink's rows.
    pub query: String,
}

/// A whole Flink job. Its `Display` form is a script for Flink's SQL client.
#[derive(Default)]
pub struct Script {
    /// Whether all input has an end, so that the job runs in Flink's batch mode.
    pub(crate) is_bounded: bool,
    /// Flink's configuration for the job, as keys and values.
    pub(crate) settings: Vec<(&'static str, String)>,
    /// The statements that create tables and views, in the order in which they must run.
    pub(crate) tables: Vec<SqlStatement>,
    /// One `INSERT INTO` for each sink that Flink writes.
    pub(crate) inserts: Vec<String>,
    pub(crate) collected: Vec<CollectedSink>,
    /// The indices in the plan of the database sinks, whose tables must exist before the job starts.
    pub(crate) database_sinks: Vec<usize>,
    pub(crate) libraries: BTreeSet<ConnectorLibrary>,
}

impl Script {
    /// Returns a `CREATE FUNCTION` statement for each function of the jar that the script calls.
    fn function_declarations(&self) -> impl Iterator<Item = String> {
        JAR_FUNCTIONS
            .iter()
            .filter(|(name, _)| self.calls(name))
            .map(|(name, class)| format!("CREATE TEMPORARY SYSTEM FUNCTION weir_{name} AS 'weir.flink.{class}'"))
    }

    /// Whether the text of any statement has a call of the jar's function `name`.
    fn calls(&self, name: &str) -> bool {
        let call = format!("weir_{name}(");
        let tables = self.tables.iter().map(|table| &table.sql);
        let collected = self.collected.iter().map(|sink| &sink.query);
        tables.chain(&self.inserts).chain(collected).any(|sql| sql.contains(&call))
    }

    /// Returns a hash of what the job reads, computes and writes. Its settings, comments and passwords are left out, so
    /// that they can change without making it another job.
    pub(crate) fn fingerprint(&self) -> u64 {
        let has_password = |line: &str| PASSWORD_OPTIONS.iter().any(|option| line.trim_start().starts_with(option));
        let statements = self.tables.iter().map(|table| &table.sql).chain(&self.inserts);
        let mut hash = Xxh3::new();
        for line in statements.flat_map(|sql| sql.split_inclusive('\n')).filter(|line| !has_password(line)) {
            hash.update(line.as_bytes());
        }
        hash.digest()
    }

    /// Returns the statements that must run before the inserts: those that create functions, tables and views.
    pub(crate) fn definitions(&self) -> Vec<String> {
        self.function_declarations().chain(self.tables.iter().map(|table| table.sql.clone())).collect()
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{HEADER}")?;
        for (name, value) in &self.settings {
            writeln!(f, "SET '{name}' = {};", sql::string_literal(value))?;
        }
        let functions: String = self.function_declarations().map(|function| function + ";\n").collect();
        if !functions.is_empty() {
            write!(f, "\n{functions}")?;
        }
        for SqlStatement { comments, sql } in &self.tables {
            writeln!(f)?;
            for comment in comments {
                writeln!(f, "-- {}", comment.replace(char::is_control, " "))?;
            }
            writeln!(f, "{sql};")?;
        }
        writeln!(f, "\nEXECUTE STATEMENT SET BEGIN")?;
        for insert in &self.inserts {
            writeln!(f, "{insert};")?;
        }
        writeln!(f, "END;")
    }
}
