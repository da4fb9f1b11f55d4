//! Decides which column is a point's time, which columns are its tags, and which are its fields.
//!
//! The columns of the stream's key become tags, unless the time stands for them. So rows with different keys become
//! different points.

use weir_dsl::Span;
use weir_planner::{Column, Options, Type, Value};

use crate::descriptor::{Checked, column_index};

/// InfluxDB refuses or silently drops a tag or a field of these names.
const RESERVED: [&str; 3] = ["time", "_field", "_measurement"];
/// A window's end is the default time, since it tells a key's windows apart. For `cumulate`, the start does not.
const WINDOW_END: &str = "window_end";
const WINDOW_START: &str = "window_start";

/// How a stream's columns make a point. Each column is the time, a tag or a field, and is given by its index.
pub(crate) struct PointSchema {
    pub measurement: String,
    pub time: usize,
    /// The tags are sorted by name, which spares the server sorting them.
    pub tags: Vec<usize>,
    pub fields: Vec<usize>,
}

/// Whether the line protocol can hold the name. It has no way to escape a backslash or a control character there.
fn is_writable(name: &str) -> bool {
    !name.is_empty() && !name.contains(|letter: char| letter == '\\' || letter.is_control())
}

/// What the options say of a point. The stream's key, which adds tags, is known only once the sink is planned.
pub(crate) struct PointOptions {
    measurement: String,
    /// The index of the column that gives the time.
    time: usize,
    /// The indexes of the columns in `tags:`.
    tags: Vec<usize>,
    /// Where the flow has the sink, for errors.
    span: Span,
}

impl PointOptions {
    pub(crate) fn parse(options: &Options, columns: &[Column]) -> Checked<PointOptions> {
        let name = options.required("measurement", r#""sales""#)?;
        let measurement = name.text()?.to_string();
        if !is_writable(&measurement) || measurement.starts_with('#') {
            return Err(name.wrong("a name with no backslash or line break, and no `#` at its start,", r#""sales""#));
        }
        let time = time_column(options, columns)?;
        let names = options.get("tags").map(Value::list).unwrap_or_default();
        let tags = names.iter().map(|tag| column_index(tag, columns)).collect::<Checked<_>>()?;
        Ok(PointOptions { measurement, time, tags, span: options.span })
    }

    /// Sorts the columns into tags and fields, for a stream with this `key`.
    pub(crate) fn schema(&self, columns: &[Column], key: &[usize]) -> Checked<PointSchema> {
        let time = self.time;
        let is_window = |index: usize| [WINDOW_START, WINDOW_END].contains(&columns[index].name.as_str());
        // If the time is one of a window's bounds, it stands for both, and neither becomes a tag.
        let mut tags: Vec<usize> =
            key.iter().copied().filter(|index| !(is_window(*index) && is_window(time))).collect();
        tags.extend(&self.tags);
        tags.retain(|index| *index != time);
        tags.sort_by(|a, b| columns[*a].name.cmp(&columns[*b].name));
        tags.dedup();

        let fields: Vec<usize> = (0..columns.len()).filter(|index| *index != time && !tags.contains(index)).collect();
        if fields.is_empty() {
            let message = "a point needs a field, and every column here is a tag or the time";
            return Err(self.span.error(message, "add one, as with `derive n = 1`"));
        }

        let mut names = tags.iter().chain(&fields).map(|index| columns[*index].name.as_str());
        if let Some(name) = names.find(|name| !is_writable(name) || RESERVED.contains(name)) {
            let message = format!("InfluxDB cannot have a tag or a field called `{}`", name.escape_debug());
            return Err(self.span.error(message, "rename the column with `select`"));
        }
        Ok(PointSchema { measurement: self.measurement.clone(), time, tags, fields })
    }
}

/// Finds the column that gives the time: the one that `time:` names, or else `window_end`, or else the only timestamp.
fn time_column(options: &Options, columns: &[Column]) -> Checked<usize> {
    let times: Vec<usize> = (0..columns.len()).filter(|index| columns[*index].ty == Type::Timestamp).collect();
    if let Some(name) = options.get("time") {
        let index = column_index(name, columns)?;
        return if times.contains(&index) { Ok(index) } else { Err(name.wrong("a timestamp column", "time: ts")) };
    }
    let window_end = times.iter().find(|index| columns[**index].name == WINDOW_END);
    match (window_end, times.as_slice()) {
        (Some(index), _) | (None, [index]) => Ok(*index),
        (None, []) => Err(options.span.error(
            "a point needs a time, and this stream has no timestamp column",
            "keep one, or add one to the `reduce`, such as `ts = max(ts)`",
        )),
        (None, [first, ..]) => Err(options.span.error(
            "several columns could be the point's time",
            format!("choose one, as in `time: {}`", columns[*first].name),
        )),
    }
}
