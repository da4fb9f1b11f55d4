//! A flow can be run from a worker of the very pool that the engine needs.
//!
//! This file must have one test only, since that test builds rayon's global pool.

use std::sync::mpsc::channel;
use std::time::Duration;

#[test]
fn the_only_worker_of_the_pool_can_run_a_flow() {
    rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(64 << 20).build_global().unwrap();
    let text = "source generate(sales, rows: 200000) | keyBy user_id | reduce n = count() | sink discard()";
    let (sender, outcome) = channel();

    rayon::spawn(move || _ = sender.send(weir::Flow::from_text(text).run(|_| {})));

    let summary = outcome.recv_timeout(Duration::from_secs(120)).expect("the run waits for the pool").unwrap();
    assert_eq!(summary.rows_in(), 200_000);
}
