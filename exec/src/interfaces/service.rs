//! What a `lookup` stage asks of a connector.

use arrow::array::ArrayRef;
use weir_planner::ColumnResults;

use crate::Result;

/// A server that gives a record for a key. The engine keeps the cache, and sees to it that equal keys share one call.
pub trait Service: Send {
    /// Asks for `rows` keys, with as many calls under way as the stage allows, and waits for all answers.
    ///
    /// `keys` has a column for each of the lookup's `key_columns`. There is at least one key, no two are equal, and
    /// none holds a null. The results are records of the lookup's `fields`, in the order of the keys, and null where
    /// the service has none. A key whose answer does not fit those fields is a failure, and its rows are rejected.
    fn ask(&mut self, keys: &[ArrayRef], rows: usize) -> Result<ColumnResults>;
}
