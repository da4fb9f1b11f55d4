//! The state id: the number under which a node's state is stored.
//!
//! Each id owns a fixed range of the store's table ids, so the owner of a state table can be told from its id alone.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How many state tables one node may have. This is part of the stored format.
const TABLES_PER_NODE: u32 = 4;

/// Names a node's state tables, outboxes and connectors. With checkpoints it stays the same from run to run, even when
/// an edit moves the node within the plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct StateId(u32);

impl StateId {
    /// The id of the node that owns the state table `table_id`.
    pub(crate) fn of_table(table_id: u32) -> StateId {
        StateId(table_id / TABLES_PER_NODE)
    }

    /// The store's id for the node's state table `number`, counted from 0.
    pub(crate) fn table_id(self, number: u32) -> u32 {
        self.0 * TABLES_PER_NODE + number
    }

    /// The store's ids for all the state tables that the node may have.
    pub(crate) fn table_ids(self) -> Range<u32> {
        self.table_id(0)..self.table_id(TABLES_PER_NODE)
    }

    /// Uses `self` as a counter of unused ids: returns its value, and moves it on to the next.
    pub(crate) fn allocate(&mut self) -> StateId {
        std::mem::replace(self, StateId(self.0 + 1))
    }
}

impl fmt::Display for StateId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
