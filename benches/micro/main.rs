//! Times one part of the engine at a time, on one thread.
//!
//! Each benchmark is a whole flow in which that part does nearly all the work. Its rows are decoded before the timing
//! starts, unless decoding is what is timed.

mod harness;

use divan::Bencher;
use divan::counter::ItemsCount;
use tempfile::tempdir;

use harness::{DecodedRows, ROWS, SCHEMA, plan, run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::Divan::default().sample_count(7).sample_size(1).config_with_args().main();
}

/// The text of a source that generates the same sales each time, spread over `keys` users.
fn sales(keys: usize) -> String {
    format!("source generate(sales, rows: {ROWS}, keys: {keys}, seed: 1)")
}

/// Times the decoding of all five columns, from a file in the page cache.
#[divan::bench(args = ["jsonl", "csv", "parquet"])]
fn decode(bencher: Bencher, extension: &str) {
    let folder = tempdir().unwrap();
    let file = format!("file(\"{}/sales.{extension}\")", folder.path().display());
    run(&plan(&format!("{} | sink {file}", sales(100_000))), &weir_connectors::Builtin, None);
    let reading = plan(&format!("source {file} {SCHEMA} | sink discard()"));
    bencher
        .counter(ItemsCount::new(ROWS))
        .bench(|| assert_eq!(run(&reading, &weir_connectors::Builtin, None).rows_out, ROWS));
}

/// Times `stages` over the sales of `keys` users.
fn time_stages(bencher: Bencher, keys: usize, stages: &str) {
    let plan = plan(&format!("{} | {stages} | sink discard()", sales(keys)));
    let rows = DecodedRows::of(&plan);
    bencher.counter(ItemsCount::new(ROWS)).bench(|| assert_eq!(run(&plan, &rows, None).rows_in, ROWS));
}

/// Times the encoding, hashing and look-up of keys. The rows belong to 100,000 users.
#[divan::bench(args = ["category", "user_id", "ts", "user_id, category, product"])]
fn hash(bencher: Bencher, key: &str) {
    time_stages(bencher, 100_000, &format!("keyBy {key} | dedup first | filter false"));
}

/// Times one accumulator over few keys, so that finding the keys costs little.
#[divan::bench(args = [
    "count()",
    "sum(amount)",
    "max(amount)",
    "stddev(amount)",
    "max_by(product, amount)",
    "last_n(product, 10)",
    "count_distinct(product)",
    "approx_distinct(product)",
    "approx_percentile(amount, 0.5)",
])]
fn accumulate(bencher: Bencher, aggregate: &str) {
    time_stages(bencher, 100_000, &format!("keyBy category | reduce x = {aggregate}"));
}

/// Times a count and a sum for nearly as many keys as rows. The three cases run without a state folder, write one
/// checkpoint, and restore from one.
#[divan::bench(args = ["none", "write", "restore"])]
fn checkpoint(bencher: Bencher, case: &str) {
    let totals = "keyBy user_id | reduce n = count(), total = sum(amount) | filter false | sink discard()";
    let plan = plan(&format!("set checkpoint.every = 1h\n{} | {totals}", sales(1 << 40)));
    let rows = DecodedRows::of(&plan);
    let saved = tempdir().unwrap();
    let keys = run(&plan, &rows, Some(saved.path())).stages[0].keys;
    bencher.counter(ItemsCount::new(keys)).with_inputs(|| tempdir().unwrap()).bench_refs(|fresh| {
        let folder = match case {
            "none" => None,
            "write" => Some(fresh.path()),
            _ => Some(saved.path()),
        };
        assert_eq!(run(&plan, &rows, folder).stages[0].keys, keys);
    });
}
