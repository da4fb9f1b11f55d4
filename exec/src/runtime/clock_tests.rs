//! Tests the behaviour that depends on the wall clock, under a clock that only the test moves. All times are in
//! seconds.

use crate::parallel::lock;
use crate::testing::{TestEngine, slice};

const NO_ROWS: [&str; 0] = [];

/// Stages that count the rows of each window of 10 seconds, under a watermark with the given options.
fn window_counts(options: &str) -> String {
    format!("watermark ts - 0s with ({options}) | window tumble(ts, 10s) | reduce n = count() | select n")
}

#[test]
fn an_idle_partition_stops_holding_windows_open_and_its_old_rows_are_late() {
    TestEngine::with_flow("", &window_counts("idle: 1m"), |test| {
        assert_eq!(test.deliver_after(0, vec![slice(0, &[("a", 1)]), slice(1, &[("a", 2)])], &[true, true]), NO_ROWS);
        assert_eq!(test.deliver_after(59, vec![slice(0, &[("a", 11)])], &[true, true]), NO_ROWS);
        assert_eq!(test.deliver_after(1, vec![slice(0, &[("a", 12)])], &[true, true]), ["2"]);
        test.deliver_after(0, vec![slice(1, &[("a", 3)])], &[true, true]);
        assert_eq!(test.engine.stats().late_rows, 1);
    });
}

#[test]
fn a_partition_that_is_held_up_by_a_slow_sink_or_is_behind_is_not_idle() {
    TestEngine::with_flow("", &window_counts("idle: 1m"), |test| {
        test.deliver_after(0, vec![slice(0, &[("a", 1), ("a", 11)]), slice(1, &[("a", 2)])], &[true, true]);
        assert_eq!(test.tick_after(600), NO_ROWS);
        assert_eq!(test.deliver_after(1, vec![slice(0, &[("a", 12)])], &[true, true]), NO_ROWS);
        assert_eq!(test.deliver_after(600, vec![slice(0, &[("a", 13)])], &[true, false]), NO_ROWS);
        assert_eq!(test.deliver_after(1, vec![slice(1, &[("a", 3), ("a", 10)])], &[true, true]), ["3"]);
        assert_eq!(test.engine.stats().late_rows, 0);
    });
}

#[test]
fn a_partition_that_never_had_a_row_is_named_once() {
    TestEngine::with_flow("", &window_counts("max_ahead: 1h"), |test| {
        for _ in 0..5 {
            assert_eq!(test.deliver_after(5, vec![slice(0, &[("a", 1), ("a", 11)])], &[true, true]), NO_ROWS);
        }
        let warnings = lock(&test.host.warnings);
        let named: Vec<_> = warnings.iter().filter(|warning| warning.contains("partition 1")).collect();
        assert!(matches!(named[..], [warning] if warning.contains("idle")), "{warnings:?}");
    });
}

#[test]
fn advance_closes_the_last_window_when_all_are_idle() {
    for (options, closed) in [("idle: 2s, advance: true", vec!["1"]), ("idle: 2s", vec![])] {
        TestEngine::with_flow("", &window_counts(options), |test| {
            test.deliver_after(0, vec![slice(0, &[("a", 4)])], &[true]);
            assert_eq!(test.deliver_after(5, vec![], &[true]), NO_ROWS);
            assert_eq!(test.deliver_after(1, vec![], &[true]), closed);
        });
    }
}

#[test]
fn a_row_too_far_ahead_of_the_clock_does_not_move_the_watermark() {
    TestEngine::with_flow("", &window_counts("max_ahead: 1m"), |test| {
        assert_eq!(test.deliver_after(0, vec![slice(0, &[("a", 1), ("a", 61), ("a", 2)])], &[true]), NO_ROWS);
        assert_eq!(test.deliver_after(1, vec![slice(0, &[("a", 61)])], &[true]), ["2"]);
        let stats = test.engine.stats();
        assert_eq!((stats.ahead_rows, stats.late_rows), (1, 0));
    });
}

#[test]
fn windows_of_arrival_time_close_without_a_row() {
    TestEngine::with_flow("", "window tumble(arrival_time(), 10s) | reduce n = count() | select n", |test| {
        test.deliver_after(1, vec![slice(0, &[("a", 500)])], &[true]);
        assert_eq!(test.deliver_after(8, vec![slice(0, &[("a", 0)])], &[true]), NO_ROWS);
        assert_eq!(test.tick_after(1), ["2"]);
    });
}

#[test]
fn early_shows_an_open_window_at_its_pace() {
    let stages = "watermark ts - 0s | window tumble(ts, 1h) with (early: 5s) \
                  | reduce n = count() | select n, window_start, window_end";
    let counts = |rows: Vec<String>| rows.iter().map(|row| row[..2].to_string()).collect::<Vec<_>>();
    TestEngine::with_flow("", stages, |test| {
        assert_eq!(test.deliver_after(4, vec![slice(0, &[("a", 1), ("a", 2)])], &[true]), NO_ROWS);
        assert_eq!(counts(test.tick_after(1)), ["+2"]);
        assert_eq!(test.deliver_after(4, vec![slice(0, &[("a", 3)])], &[true]), NO_ROWS);
        assert_eq!(counts(test.tick_after(1)), ["+3"]);
        assert_eq!(test.tick_after(5), NO_ROWS);
    });
}

#[test]
fn without_a_watermark_the_clock_expires_keys() {
    TestEngine::with_flow("", "keyBy k | reduce n = count() with (ttl: 1m)", |test| {
        test.deliver_after(0, vec![slice(0, &[("a", 0), ("b", 0)])], &[true]);
        assert_eq!(test.deliver_after(60, vec![slice(0, &[("a", 0)])], &[true]), ["+a 2"]);
        assert_eq!(test.tick_after(1), ["-b 1"]);
        assert_eq!(test.tick_after(60), ["-a 2"]);
        assert_eq!(test.engine.full_stats().stages[0].keys, 0);
    });
}

#[test]
fn a_lookup_is_read_again_when_its_refresh_is_due() {
    let lookup = "let known = source clock() { k: string, loaded: timestamp }";
    TestEngine::with_flow(lookup, "join known on k == known.k with (refresh: 1m) | select loaded", |test| {
        assert_eq!(test.deliver_after(59, vec![slice(0, &[("a", 0)])], &[true]), ["1970-01-01T00:00:00Z"]);
        assert_eq!(test.deliver_after(1, vec![slice(0, &[("a", 0)])], &[true]), ["1970-01-01T00:01:00Z"]);
    });
}
