//! What the server knows of the run that it shows. All of its endpoints read from here.

use std::sync::Arc;

use weir_planner::Secrets;
use weir_planner::physical::{Op, Plan};

use crate::monitoring::Sampler;

/// A longer key, rejected row or message is truncated.
const MAX_SHOWN_CHARS: usize = 500;

/// One run, as the threads that answer requests share it.
pub(super) struct ServedRun {
    pub sampler: Arc<Sampler>,
    pub secrets: Arc<Secrets>,
    /// The name of the flow's file, without its folder.
    pub flow_name: String,
    pub tables: Vec<ServedTable>,
}

impl ServedRun {
    /// Prepares text that comes from the flow or its data for a response.
    ///
    /// Redaction comes first, since truncating could leave half of a secret, which would not be recognised.
    pub(super) fn redact_and_truncate(&self, text: &str) -> String {
        let text = self.secrets.redact(text);
        match text.char_indices().nth(MAX_SHOWN_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }
}

/// A `let` that is a table, so that its current rows can be read at `/tables/NAME`.
pub(super) struct ServedTable {
    pub name: String,
    /// The index in the plan of the node whose output is the table.
    pub node: usize,
    pub columns: Vec<String>,
    /// The names of the key's columns.
    pub key: Vec<String>,
    /// Whether any column is or holds a map.
    pub has_maps: bool,
}

impl ServedTable {
    pub(super) fn all_in(plan: &Plan) -> Vec<ServedTable> {
        let mut tables: Vec<ServedTable> = Vec::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            if matches!(node.op, Op::Sink(_)) {
                continue;
            }
            let Some(name) = &node.stage.stream else { continue };

            // The output of a `let` is that of its last node, so each node replaces the earlier ones of its name.
            tables.retain(|table| table.name != *name);
            if node.is_table {
                tables.push(ServedTable {
                    name: name.clone(),
                    node: index,
                    columns: node.columns.iter().map(|column| column.name.clone()).collect(),
                    key: node.stage.key.clone().unwrap_or_default(),
                    has_maps: node.columns.iter().any(|column| column.ty.contains(&|ty| ty.as_map().is_some())),
                });
            }
        }
        tables
    }
}
