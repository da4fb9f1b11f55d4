//! Makes the errors of clients and servers fit to show in a message.

const SHOWN_CHARACTERS: usize = 400;

/// An error's text, followed by that of each cause which adds to it. Clients tend to keep the useful part in the last.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut next = error.source();
    while let Some(cause) = next {
        let words = cause.to_string();
        if !text.contains(&words) {
            text = format!("{text}: {words}");
        }
        next = cause.source();
    }
    text
}

/// Turns control characters into spaces, and cuts a long text short with an ellipsis.
pub(crate) fn one_line(text: &str) -> String {
    let mut letters = text.trim().chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let mut line: String = letters.by_ref().take(SHOWN_CHARACTERS).collect();
    if letters.next().is_some() {
        line.push('…');
    }
    line
}
