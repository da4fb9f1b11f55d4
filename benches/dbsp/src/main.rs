//! The benchmarks' jobs as dbsp circuits, each of which reads a file of JSON Lines and emits changes as it goes.
//!
//! A run prints how many rows it read and how many changes it emitted. Given a path for the table, it also writes the
//! sum of those changes there, so that the answer can be checked.

mod json;
mod nexmark;
mod row;
mod sales;
mod sink;
mod source;
mod text;

use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::{env, mem, thread};

use anyhow::{Context, Result, bail};
use dbsp::Runtime;
use dbsp::mimalloc::MiMalloc;
use serde_json::json;

use crate::sink::Sink;
use crate::source::{Lines, Source};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

const USAGE: &str = "usage: dbsp-peer count|leaderboard|q3|q4|q9|q20 INPUT ROWS_PER_TRANSACTION [TABLE]";

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (name, input, rows, table) = match arguments.as_slice() {
        [name, input, rows] => (name, input, rows, None),
        [name, input, rows, table] => (name, input, rows, Some(Path::new(table))),
        _ => bail!(USAGE),
    };
    let job: fn(&Lines, &Arc<Sink>) = match name.as_str() {
        "count" => sales::count,
        "leaderboard" => sales::leaderboard,
        "q3" => nexmark::q3,
        "q4" => nexmark::q4,
        "q9" => nexmark::q9,
        "q20" => nexmark::q20,
        _ => bail!(USAGE),
    };
    let rows: NonZeroU64 = rows.parse().context(USAGE)?;
    let source = Arc::new(Source::open(Path::new(input)).with_context(|| format!("cannot open {input}"))?);
    let sink = Arc::new(Sink::new(table.is_some()));
    let workers = thread::available_parallelism()?.get();

    let (mut circuit, ranges) = Runtime::init_circuit(workers, {
        let (source, sink) = (source.clone(), sink.clone());
        move |circuit| {
            let (lines, ranges) = Lines::new(circuit, source);
            job(&lines, &sink);
            Ok(ranges)
        }
    })?;

    let mut shares = source.ranges(rows.get().div_ceil(workers as u64))?.peekable();
    while shares.peek().is_some() {
        for (worker, range) in shares.by_ref().take(workers).enumerate() {
            ranges.set_for_worker(worker, range);
        }
        circuit.transaction()?;
        if let Some(error) = source.error() {
            bail!("{input}: {error:#}");
        }
    }
    if let Some(path) = table {
        sink.write_table(path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    println!("{}", json!({ "rows_in": source.rows(), "changes": sink.changes() }));
    // Freeing the state row by row would add to the time, and the process is about to end.
    mem::forget(circuit);
    Ok(())
}
