//! Polls a source until it has given enough rows, has ended, or has gone quiet.

use std::time::{Duration, Instant};

use weir_exec::{Host, Limits, Result, Rows, Source};

const POLL_BYTES: usize = 16 << 20;
const POLL_LATENCY: Duration = Duration::from_millis(100);
/// How long a source that has nothing more for now is given to bring its first row, and each later one.
const FIRST_ROW_TIMEOUT: Duration = Duration::from_secs(3);
const NEXT_ROW_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a source that is still at work, as on a slow query, is given to bring a row.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
/// Reading stops after this many malformed rows, of which only the first few are reported.
const MAX_MALFORMED: usize = 1000;
const REPORTED_MALFORMED: usize = 3;

/// Returns the source's first `limit` rows. Malformed rows among them, and a lack of any row, are warnings.
pub(super) fn read(source: &mut dyn Source, limit: usize, host: &dyn Host) -> Result<Vec<Rows>> {
    let mut taken: Vec<Rows> = Vec::new();
    let mut missing = limit;
    let mut malformed = 0;
    let mut last_row_at = Instant::now();
    while missing > 0 && malformed < MAX_MALFORMED {
        let delivery = source.poll(Limits { rows: missing, bytes: POLL_BYTES, latency: POLL_LATENCY })?;
        for slice in &delivery.slices {
            if missing == 0 {
                break;
            }
            let last_wanted = slice.locators.get(missing - 1).copied().unwrap_or(u32::MAX);
            for (locator, reason) in slice.malformed.iter().filter(|(locator, _)| *locator <= last_wanted) {
                malformed += 1;
                if malformed <= REPORTED_MALFORMED {
                    host.warn(&format!("{} is left out: {reason}", slice.provenance.describe(*locator).0));
                }
            }

            let count = slice.locators.len().min(missing);
            if count > 0 {
                let columns = slice.columns.iter().map(|column| column.slice(0, count)).collect();
                taken.push(Rows { columns, count, upserts: None });
                missing -= count;
                last_row_at = Instant::now();
            }
        }

        let is_quiet = delivery.partitions.iter().all(|partition| partition.caught_up);
        let timeout = match is_quiet {
            false => BUSY_TIMEOUT,
            true if taken.is_empty() => FIRST_ROW_TIMEOUT,
            true => NEXT_ROW_TIMEOUT,
        };
        if delivery.ended || last_row_at.elapsed() >= timeout {
            if taken.is_empty() && malformed == 0 {
                let waited = if delivery.ended { String::new() } else { format!(" in {timeout:?}") };
                host.warn(&format!("the source gave no rows{waited}"));
            }
            break;
        }
    }

    if malformed > REPORTED_MALFORMED {
        host.warn(&format!("{} more malformed rows are left out", malformed - REPORTED_MALFORMED));
    }
    Ok(taken)
}
