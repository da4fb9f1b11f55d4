//! Sends only each member's last change to a sorted set, and the removals before the rest.
//!
//! A checkpoint's output may take several batches, and may be sent twice. In the order of the flow's changes, a member
//! that has left would then come back for a moment, and a top ten would show more than ten. In this order a set never
//! has more members than it had before the output, or will have after it.

use std::collections::HashMap;

use weir_exec::Result;

use super::commands::CommandRecord;
use crate::net::{RecordReader, write_record};

/// The most bytes of changes that are held at once. An output with more distinct members is netted in parts.
const MAX_HELD_BYTES: usize = 16 << 20;

/// Reads `records` until enough are held, and returns the net changes as records. They are empty only at the end.
pub(super) fn next_net_changes(records: &mut RecordReader) -> Result<Vec<u8>> {
    // The last record of each member, with whether it is a removal, in the order in which the members first came.
    let mut changes: Vec<(bool, Vec<u8>)> = Vec::new();
    let mut index_of_member: HashMap<(Vec<u8>, Vec<u8>), usize> = HashMap::new();
    let mut held_bytes = 0;
    while held_bytes < MAX_HELD_BYTES
        && let Some(record) = records.read()?
    {
        let words = CommandRecord::read(record).and_then(|record| record.first_command()).unwrap_or_default();
        let (is_removal, set, member) = match words[..] {
            [b"ZREM", set, member] => (true, set, member),
            [b"ZADD", set, score, member] if score != b"NaN" => (false, set, member),
            // Redis refuses this score. No later change may hide that, or the outcome would depend on the batches.
            _ => {
                changes.push((false, record.to_vec()));
                break;
            }
        };
        let index = *index_of_member.entry((set.to_vec(), member.to_vec())).or_insert(changes.len());
        if let Some(earlier) = changes.get_mut(index) {
            *earlier = (is_removal, record.to_vec());
        } else {
            changes.push((is_removal, record.to_vec()));
            held_bytes += record.len();
        }
    }

    changes.sort_by_key(|(is_removal, _)| !is_removal);
    let mut out = Vec::new();
    for (_, record) in changes {
        write_record(&mut out, |out| out.extend_from_slice(&record));
    }
    Ok(out)
}
