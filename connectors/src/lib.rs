//! The sources, sinks and formats that weir comes with, behind the planner's and the engine's traits.

mod connector;
mod descriptor;
mod format;
#[cfg(test)]
mod fuzz;
mod input;
pub mod meaning;
mod net;
mod output;
mod same_input;

use weir_dsl::Diagnostic;
use weir_exec::{Connectors, Destination, Opening, Result, Source};
use weir_planner::{Catalog, Column, Field, Options, Plan, Settings, SinkInfo, SourceInfo};

use connector::file::overlap;
use connector::{clickhouse, discard, file, generate, http, influx, kafka, nexmark, redis, sql, stdin, stdout};
use descriptor::{Checked, unchecked};
pub use net::http::post_json;
pub use same_input::SameInput;

const SOURCES: [&str; 8] = ["file", "stdin", "kafka", "mysql", "postgres", "http", "generate", "nexmark"];
const SINKS: [&str; 10] =
    ["file", "stdout", "kafka", "mysql", "postgres", "redis", "clickhouse", "influx", "http", "discard"];

pub struct Builtin;

impl Catalog for Builtin {
    fn source(&self, options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<SourceInfo> {
        match options.kind.as_str() {
            "file" => file::source::check(options, declared, settings),
            "stdin" => stdin::check(options, declared),
            "generate" => input::synthetic::check::<generate::Sales>(options, declared.is_some()),
            "nexmark" => input::synthetic::check::<nexmark::Bids>(options, declared.is_some()),
            "kafka" => kafka::check_source(options, declared, settings),
            "mysql" | "postgres" => sql::check_source(options, declared, settings),
            "http" => http::check_source(options, declared, settings),
            _ => Err(refusal(options, "source", &SOURCES)),
        }
    }

    fn sink(&self, options: &Options, columns: &[Column]) -> Checked<SinkInfo> {
        match options.kind.as_str() {
            "file" => file::sink::check(options),
            "stdout" => stdout::check(options),
            "discard" => discard::check_discard(options),
            "kafka" => kafka::check_sink(options, columns),
            "mysql" | "postgres" => sql::check_sink(options, columns),
            "redis" => redis::check_sink(options, columns),
            "clickhouse" => clickhouse::check_sink(options, columns),
            "influx" => influx::check_sink(options, columns),
            "http" => http::check_sink(options, columns),
            _ => Err(refusal(options, "sink", &SINKS)),
        }
    }

    fn review(&self, plan: &Plan) -> Checked<Vec<Diagnostic>> {
        Ok([overlap::check(plan)?, kafka::unsent_expiries(plan), WithoutSinks.review(plan)?].concat())
    }
}

/// For a plan whose sinks will not be opened, so that it does not matter where they would write.
pub struct WithoutSinks;

impl Catalog for WithoutSinks {
    fn source(&self, options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<SourceInfo> {
        Catalog::source(&Builtin, options, declared, settings)
    }

    fn sink(&self, options: &Options, columns: &[Column]) -> Checked<SinkInfo> {
        Catalog::sink(&Builtin, options, columns)
    }

    fn review(&self, plan: &Plan) -> Checked<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for (file, _) in overlap::file_sources(plan) {
            for warning in file::source::doubtful_columns(file)? {
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        Ok(warnings)
    }
}

impl Connectors for Builtin {
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        match source.options.kind.as_str() {
            "file" => file::source::open(source, opening),
            "stdin" => stdin::open(source, opening),
            "generate" => input::synthetic::open::<generate::Sales>(source, opening),
            "nexmark" => input::synthetic::open::<nexmark::Bids>(source, opening),
            "kafka" => kafka::source(source, opening, None),
            "mysql" | "postgres" => sql::source(source, opening),
            "http" => http::source(source, opening),
            _ => Err(unchecked(refusal(&source.options, "source", &SOURCES))),
        }
    }

    fn sink(&self, sink: &weir_planner::Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let options = descriptor::options_of(sink)?;
        match options.kind.as_str() {
            "file" => file::sink::open(options, sink.emit, columns, opening),
            "stdout" => stdout::open(options, sink, columns, opening),
            "discard" => Ok(Destination::Direct(Box::new(discard::Discard))),
            "kafka" => kafka::sink(sink, columns, opening),
            "mysql" | "postgres" => sql::sink(sink, columns, opening),
            "redis" => redis::sink(sink, columns, opening),
            "clickhouse" => clickhouse::sink(sink, columns, opening),
            "influx" => influx::sink(sink, columns, opening),
            "http" => http::sink(sink, columns, opening),
            _ => Err(unchecked(refusal(options, "sink", &SINKS))),
        }
    }
}

fn refusal(options: &Options, role: &str, built: &[&str]) -> Diagnostic {
    Diagnostic::unknown(options.span, role, &options.kind, built.iter().copied())
}
