//! The terminal, which all `stdout` sinks share: lines that stay, and below them the tables that still change.
//!
//! The cursor rests on a free line between the two. The progress bar is drawn there, and a warning that is printed
//! there stays when the tables are drawn again.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use console::{Term, truncate_str};
use weir_exec::Result;

use super::unwritable;

const ERASE_DOWN: &str = "\r\x1b[J";

/// The lines of each table that still changes, by the id of its panel.
static PANELS: Mutex<BTreeMap<usize, Vec<String>>> = Mutex::new(BTreeMap::new());

pub(crate) fn height() -> usize {
    let (height, _) = Term::stdout().size();
    height.into()
}

/// Prints lines that stay, above the panels.
pub(crate) fn print(lines: &[String]) -> Result<()> {
    draw(lines, |_| {})
}

pub(crate) fn show_panel(panel: usize, lines: Vec<String>) -> Result<()> {
    draw(&[], |panels| {
        panels.insert(panel, lines);
    })
}

/// Removes a panel, and prints `lines` for good in its place.
pub(crate) fn close_panel(panel: usize, lines: &[String]) -> Result<()> {
    draw(lines, |panels| {
        panels.remove(&panel);
    })
}

/// Applies `change` to the panels, prints the `staying` lines, and draws all panels again below them.
fn draw(staying: &[String], change: impl FnOnce(&mut BTreeMap<usize, Vec<String>>)) -> Result<()> {
    let mut panels = PANELS.lock().unwrap_or_else(PoisonError::into_inner);
    change(&mut panels);
    let mut frame = String::from(ERASE_DOWN);
    frame.extend(staying.iter().flat_map(|line| [line.as_str(), "\n"]));
    // The cursor could not find its way back from lines that wrap or scroll off.
    let (height, width) = Term::stdout().size();
    let room = usize::from(height).saturating_sub(2) / panels.len().max(1);
    let mut drawn = 0;
    for lines in panels.values() {
        for (index, line) in lines.iter().take(room).enumerate() {
            let line = if index + 1 == room && lines.len() > room { "…" } else { line.as_str() };
            frame.push('\n');
            frame.push_str(&truncate_str(line, usize::from(width).saturating_sub(1), "…"));
            drawn += 1;
        }
    }
    if drawn > 0 {
        frame.push_str(&format!("\r\x1b[{drawn}A"));
    }
    let mut out = io::stdout().lock();
    out.write_all(frame.as_bytes()).and_then(|()| out.flush()).map_err(unwritable)
}
