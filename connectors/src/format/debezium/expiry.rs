//! Warns of a sink that would send two inserts for one key.
//!
//! A key that outlives its TTL is forgotten. If the sink keeps its row and the key comes back, there is no old row to
//! put in an update, and a reader that adds up the events counts both.

use weir_dsl::Diagnostic;
use weir_planner::physical::{Op, Plan};
use weir_planner::{Emit, Lifetime, Value};

/// Returns one warning for each sink of this `connector` that writes a table with a TTL as Debezium's events. A sink
/// that gives `expire:` gets none, since its author has made the choice.
pub(crate) fn expiry_warnings(plan: &Plan, connector: &str) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for node in &plan.nodes {
        let Op::Sink(sink) = &node.op else { continue };
        let Some(options) = sink.options.as_ref().filter(|options| options.kind == connector) else { continue };
        let is_debezium = matches!(options.get("format").map(Value::word), Some(Ok("debezium")));
        if is_debezium
            && sink.emit == Emit::Changes
            && options.get("expire").is_none()
            && node.inputs.iter().any(|input| loses_expired_rows(plan, *input))
        {
            warnings.push(options.span.error(
                "a key that outlives its `ttl` and comes back is sent as a second insert, which Flink counts twice",
                "add `expire: delete` to send a delete in between, or `expire: keep` to accept this",
            ));
        }
    }
    warnings
}

/// Whether the table at `node` forgets rows when their TTL passes. Only the last aggregation counts: it treats the
/// expired rows of its input as retractions, and passes those on.
fn loses_expired_rows(plan: &Plan, node: usize) -> bool {
    let node = &plan.nodes[node];
    match &node.op {
        _ if !node.is_table => false,
        Op::Group(group) => matches!(group.keyed.lifetime, Lifetime::Ttl { .. }),
        _ => node.inputs.iter().any(|input| loses_expired_rows(plan, *input)),
    }
}
