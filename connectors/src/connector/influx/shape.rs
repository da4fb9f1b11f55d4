//! Which column is a point's time, which are its tags and which its fields.

use weir_dsl::Span;
use weir_planner::{Column, Options, Type, Value};

use crate::descriptor::{Checked, place_of};

/// InfluxDB refuses or silently drops a tag or a field of these names.
const RESERVED: [&str; 3] = ["time", "_field", "_measurement"];
/// A window's end tells it from the key's others, which its start does not for `cumulate`.
const WINDOW_END: &str = "window_end";
const WINDOW_START: &str = "window_start";

pub struct Shape {
    pub measurement: String,
    pub time: usize,
    /// By name, which spares the server sorting them.
    pub tags: Vec<usize>,
    pub fields: Vec<usize>,
}

/// The line protocol has no way to escape these in a name.
fn is_writable(name: &str) -> bool {
    !name.is_empty() && !name.contains(|letter: char| letter == '\\' || letter.is_control())
}

/// What the options say of a point. The stream's key, which adds tags, is known only once the sink is planned.
pub struct PointOptions {
    measurement: String,
    /// The index of the column that gives the time.
    time: usize,
    /// The indexes of the columns in `tags:`.
    tags: Vec<usize>,
    /// Where the flow has the sink, for errors.
    span: Span,
}

impl PointOptions {
    pub fn parse(options: &Options, columns: &[Column]) -> Checked<PointOptions> {
        let name = options.required("measurement", r#""sales""#)?;
        let measurement = name.text()?.to_string();
        if !is_writable(&measurement) || measurement.starts_with('#') {
            return Err(name.wrong("a name with no backslash or line break, and no `#` at its start,", r#""sales""#));
        }
        let time = time_column(options, columns)?;
        let names = options.get("tags").map(Value::list).unwrap_or_default();
        let tags = names.iter().map(|tag| place_of(tag, columns)).collect::<Checked<_>>()?;
        Ok(PointOptions { measurement, time, tags, span: options.span })
    }

    /// Sorts the columns into tags and fields, for a stream with this `key`.
    pub fn shape(&self, columns: &[Column], key: &[usize]) -> Checked<Shape> {
        let time = self.time;
        let is_window = |place: usize| [WINDOW_START, WINDOW_END].contains(&columns[place].name.as_str());
        let mut tags: Vec<usize> =
            key.iter().copied().filter(|place| !(is_window(*place) && is_window(time))).collect();
        tags.extend(&self.tags);
        tags.retain(|place| *place != time);
        tags.sort_by(|a, b| columns[*a].name.cmp(&columns[*b].name));
        tags.dedup();
        let fields: Vec<usize> = (0..columns.len()).filter(|place| *place != time && !tags.contains(place)).collect();
        if fields.is_empty() {
            let message = "a point needs a field, and every column here is a tag or the time";
            return Err(self.span.error(message, "add one, as with `derive n = 1`"));
        }
        let mut names = tags.iter().chain(&fields).map(|place| columns[*place].name.as_str());
        if let Some(name) = names.find(|name| !is_writable(name) || RESERVED.contains(name)) {
            let message = format!("InfluxDB cannot have a tag or a field called `{}`", name.escape_debug());
            return Err(self.span.error(message, "rename the column with `select`"));
        }
        Ok(Shape { measurement: self.measurement.clone(), time, tags, fields })
    }
}

fn time_column(options: &Options, columns: &[Column]) -> Checked<usize> {
    let times: Vec<usize> = (0..columns.len()).filter(|place| columns[*place].ty == Type::Timestamp).collect();
    if let Some(name) = options.get("time") {
        let place = place_of(name, columns)?;
        return if times.contains(&place) { Ok(place) } else { Err(name.wrong("a timestamp column", "time: ts")) };
    }
    let window_end = times.iter().find(|place| columns[**place].name == WINDOW_END);
    match (window_end, times.as_slice()) {
        (Some(place), _) | (None, [place]) => Ok(*place),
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
