//! Finds out whether a store has conditional puts.
//!
//! Some stores refuse a condition and some ignore it, so the test is whether a false one stops a put. A store that is
//! busy or away has said nothing about conditions, and must not be taken for one that lacks them.

use object_store::Error::{NotImplemented, Precondition};

use super::client::{ObjectClient, PAUSE_WHEN_THROTTLED, asks_to_slow_down, has_status, if_match};
use crate::Result;

const MAX_ATTEMPTS: usize = 5;

/// What a store does with a put whose condition is false.
#[derive(PartialEq)]
enum ProbeAnswer {
    /// It refuses the put because of the condition, as it should.
    ConditionFailed,
    /// It refuses the put because it does not support conditions.
    ConditionUnsupported,
    /// It ignores the condition, and stores the object.
    Stored,
}

/// Probes the store with puts to `name`. No object may have that name, and one that the probe makes is removed again.
pub(crate) fn has_conditional_puts(client: &ObjectClient, name: &str) -> Result<bool> {
    let mut answer = put_on_false_condition(client, name);
    if matches!(answer, Ok(ProbeAnswer::Stored)) {
        // Some stores look at the condition only once the object exists.
        answer = put_on_false_condition(client, name);
        _ = client.remove(name);
    }
    Ok(answer? == ProbeAnswer::ConditionFailed)
}

fn put_on_false_condition(client: &ObjectClient, name: &str) -> Result<ProbeAnswer> {
    let e_tag = format!("\"{}\"", "0".repeat(32));
    let mut attempts = 0;
    loop {
        attempts += 1;
        match client.put(name, b"probe", if_match(Some(e_tag.clone()))) {
            Ok(_) => return Ok(ProbeAnswer::Stored),
            Err(Precondition { .. }) => return Ok(ProbeAnswer::ConditionFailed),
            Err(NotImplemented { .. }) => return Ok(ProbeAnswer::ConditionUnsupported),
            Err(error) if has_status(&error, 400) || has_status(&error, 501) => {
                return Ok(ProbeAnswer::ConditionUnsupported);
            }
            Err(error) if asks_to_slow_down(&error) && attempts < MAX_ATTEMPTS => {
                std::thread::sleep(PAUSE_WHEN_THROTTLED)
            }
            Err(error) => return Err(client.request_error("write", name, error)),
        }
    }
}
