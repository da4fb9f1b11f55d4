//! The examples that end each `--help`. No line is longer than `WIDTH`, since a wrapped one could not be pasted.

/// The column at which clap wraps the help.
pub(crate) const WIDTH: usize = 80;

/// The end of `weir --help`. Each constant after this one ends the help of the subcommand of its name.
pub(crate) const FIRST_STEPS: &str = "\
Paste this to find the three best customers in a million made-up sales:
  weir run -e 'source generate(sales, rows: 1000000)
    | keyBy user_id
    | reduce total = sum(amount)
    | topN 3 by total'

Then try a file of your own:
  weir schema sales.csv
  weir run -e 'source file(\"sales.csv\") | reduce rows = count()'

Keep a longer flow in a file, and give its name to `weir run`. Each command's
--help has examples. Go on with docs/tutorial.md, and with the flows in
examples/; both are in weir's archive and in its repository.";

pub(crate) const RUN: &str = "\
Examples:
  weir run sales.flow
  weir run sales.flow --state state --listen 9464
  weir run -e 'source generate(sales, rows: 5)'";

pub(crate) const CHECK: &str = "\
Examples:
  weir check sales.flow
  weir check sales.flow --state state";

pub(crate) const EXPLAIN: &str = "\
Examples:
  weir explain sales.flow
  weir explain sales.flow --analyze
  weir explain sales.flow --format mermaid";

pub(crate) const FMT: &str = "\
Examples:
  weir fmt sales.flow
  weir fmt --check *.flow";

pub(crate) const TEST: &str = "\
Examples:
  weir test sales.flow";

pub(crate) const STATE: &str = "\
Examples:
  weir state state
  weir state state --stage totals --flow sales.flow";

pub(crate) const DIFF: &str = "\
Examples:
  weir diff old.flow sales.flow";

pub(crate) const PEEK: &str = "\
Examples:
  weir peek sales.csv
  weir peek 'generate(sales, rows: 100)' -n 10

Any source will do, such as 'kafka(\"sales\", brokers: \"localhost:9092\")'.";

pub(crate) const SCHEMA: &str = "\
Examples:
  weir schema sales.csv
  weir schema export.txt --format csv --decimal ,";

pub(crate) const COMPILE: &str = "\
Examples:
  weir compile sales.flow --to flink
  weir compile sales.flow --to flink --jars lib > sales.sql";

pub(crate) const SUBMIT: &str = "\
Examples:
  weir submit sales.flow --flink http://localhost:8081 --parallelism 4
  weir submit sales.flow --flink http://localhost:8081 --from SAVEPOINT";

pub(crate) const STOP: &str = "\
Examples:
  weir stop JOB --flink http://localhost:8081";

pub(crate) const COMPLETIONS: &str = "\
Examples:
  source <(weir completions bash)
  weir completions fish > ~/.config/fish/completions/weir.fish";

pub(crate) const MAN: &str = "\
Examples:
  weir man > weir.1
  weir man ~/.local/share/man/man1";
