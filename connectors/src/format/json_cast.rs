//! Reads JSON in a string, for a cast to a record, a list or a map.

use std::sync::Arc;

use arrow::array::ArrayRef;
use weir_planner::{ColumnFunction, ColumnResults, Field, FunctionFault};

#[derive(Debug)]
struct JsonReader;

pub(crate) fn reader(_field: &Field, _or_null: bool) -> Arc<dyn ColumnFunction> {
    Arc::new(JsonReader)
}

impl ColumnFunction for JsonReader {
    fn call(&self, _args: &[ArrayRef], _rows: usize) -> Result<ColumnResults, FunctionFault> {
        Err(FunctionFault {
            message: "a cast of JSON is not built yet".into(),
            hint: "declare it in the source".into(),
        })
    }
}
