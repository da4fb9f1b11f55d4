//! Sorts ClickHouse's exceptions into those to retry, those that a row caused, and fatal ones.
//!
//! The HTTP status says little, so exceptions are told apart by their codes, and a few by their text as well.

use crate::net::batches::BatchOutcome;
use crate::net::http::{HttpClient, Reply};
use crate::net::{Failure, one_line};

const INCORRECT_DATA: u32 = 117;
/// This code stands both for a table whose merges lag, and for an insert that spans too many partitions.
const TOO_MANY_PARTS: u32 = 252;

/// The codes of troubles that pass by themselves, so that the statement is retried without limit.
const TRANSIENT_CODES: [&[u32]; 5] = [
    // A time-out, a broken connection, or a query that was cancelled.
    &[95, 96, 159, 198, 209, 210, 236, 394, 473, 735],
    // Too many queries, connections or parts, a spent quota, a full disk, or an overloaded server.
    &[201, 202, 203, 216, 243, TOO_MANY_PARTS, 364, 373, 439, 574, 700, 745, 749, 762],
    // A replica, a shard or the keeper is away.
    &[225, 242, 244, 254, 265, 279, 285, 286, 289, 297, 319, 369, 416, 519, 904, 999],
    // The table is being loaded, restarted or replaced.
    &[218, 667, 696, 733],
    // The object store or the cache under the table fails.
    &[499, 500, 693, 707, 737, 900, 903, 905],
];
/// The codes for which either the batch or the server may be at fault: a lack of memory, a body that was cut off, and
/// errors without a kind.
const AMBIGUOUS_CODES: &[u32] = &[173, 241, 271, 354, 777, 778, 1000, 1001, 1002];
/// The codes for a value that makes a constraint fail, or a default's or a view's expression.
const BAD_VALUE_CODES: &[u32] = &[
    6, 25, 26, 27, 38, 41, 69, 70, 72, 117, 128, 130, 131, 153, 190, 321, 349, 376, 395, 407, 441, 467, 469, 563, 632,
    675, 676, 691,
];
/// The codes for a failed login or a missing privilege.
const ACCESS_DENIED_CODES: &[u32] = &[164, 192, 193, 194, 195, 291, 497, 516, 720];

/// An error that ClickHouse reported in the body of a reply.
pub(crate) struct ServerException {
    code: u32,
    /// The whole reply, which may hold secrets.
    text: String,
    /// The start of the reply, which is safe to show in a message.
    pub why: String,
}

impl ServerException {
    /// Finds the exception in a body that starts like `Code: 60`, or that holds such a text in a JSON result.
    pub(crate) fn of(reply: &Reply, client: &HttpClient) -> Option<ServerException> {
        let text = String::from_utf8_lossy(&reply.body).into_owned();
        let (_, after_label) = text.split_once("Code: ")?;
        let digits = after_label.split(|letter: char| !letter.is_ascii_digit()).next()?;
        let code = digits.parse().ok()?;
        Some(ServerException { code, text, why: client.describe(reply) })
    }

    /// The name of the materialized view that failed, if one did.
    pub(crate) fn view(&self) -> Option<String> {
        let (_, rest) = self.text.rsplit_once("while pushing to view ")?;
        let end = [", e.what()", " (", "\n"].iter().filter_map(|ending| rest.find(ending)).min();
        Some(one_line(rest[..end.unwrap_or(rest.len())].trim_end_matches('.')))
    }

    /// Says whether the statement that ended with this exception is worth a retry.
    pub(crate) fn failure(&self) -> Failure {
        if TRANSIENT_CODES.iter().any(|group| group.contains(&self.code)) {
            Failure::busy(&self.why)
        } else if AMBIGUOUS_CODES.contains(&self.code) {
            Failure::transient(&self.why)
        } else if ACCESS_DENIED_CODES.contains(&self.code) {
            Failure::permanent(&self.why, "check the URL's user and password, and that user's rights")
        } else {
            Failure::permanent(&self.why, "check the database and the table")
        }
    }

    /// Says what the exception means for the batch of an insert. It is an error if no row can be to blame.
    pub(crate) fn verdict(&self) -> Result<BatchOutcome, Failure> {
        match self.code {
            // Waiting would not help, but half of the batch spans fewer partitions.
            TOO_MANY_PARTS if self.text.contains("Too many partitions") => Ok(BatchOutcome::Refused(self.why.clone())),
            // No row is to blame, so `refused: skip` must not drop them all.
            INCORRECT_DATA if self.text.contains("Exception: Type of '") => {
                Err(Failure::permanent(&self.why, "the table was altered: run again, and weir reads its new types"))
            }
            code if BAD_VALUE_CODES.contains(&code) => Ok(BatchOutcome::Refused(self.why.clone())),
            code if AMBIGUOUS_CODES.contains(&code) => Ok(BatchOutcome::Faulted(self.why.clone())),
            _ => match self.failure() {
                // Functions fail for a value with more codes than can be listed.
                Failure::Permanent { why, .. }
                    if self.text.contains("while executing 'FUNCTION") && !ACCESS_DENIED_CODES.contains(&self.code) =>
                {
                    Ok(BatchOutcome::Refused(why))
                }
                failure => Err(failure),
            },
        }
    }
}
