//! Shows a plan to people: in words, or as a chart.

mod joins;
mod keyed_state;
mod mermaid;
mod text;

pub(crate) use mermaid::chart;
pub(crate) use text::describe;

/// One labelled line under a stage's heading.
struct Fact {
    label: &'static str,
    text: String,
}

impl Fact {
    fn new(label: &'static str, text: impl Into<String>) -> Fact {
        Fact { label, text: text.into() }
    }
}

fn comma_separated<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
