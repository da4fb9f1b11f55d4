//! Hides the passwords of URLs, in a flow's text and in messages.

use std::ops::Range;

/// Each byte of a password becomes `*`, so that spans stay true.
pub fn hide_passwords(text: &str) -> String {
    let mut hidden = text.to_string();
    for (mark, _) in text.match_indices("://") {
        let start = mark + "://".len();
        let url = text[start..].split(|c: char| c.is_whitespace() || c == '"').next().unwrap_or_default();
        let is_web = text[..mark].ends_with("http") || text[..mark].ends_with("https");
        for found in [in_login(url, is_web), in_query(url)].into_iter().flatten() {
            hidden.replace_range(start + found.start..start + found.end, &"*".repeat(found.len()));
        }
    }
    hidden
}

/// A password that wrongly holds a bare `/` is found too, but for the web, whose paths may hold an `@`.
fn in_login(url: &str, is_web: bool) -> Option<Range<usize>> {
    let searched = if is_web { url.split(['/', '?']).next()? } else { url };
    let end = searched.rfind('@')?;
    Some(url[..end].find(':')? + 1..end)
}

fn in_query(url: &str) -> Option<Range<usize>> {
    let start = url.find("password=")? + "password=".len();
    Some(start..url[start..].find('&').map_or(url.len(), |length| start + length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passwords_are_hidden() {
        let text = r#"f("mysql://u:é/@x@h:1/d?password=ab&c", "https://h:1/@me") a@b"#;
        assert_eq!(hide_passwords(text), r#"f("mysql://u:*****@h:1/d?password=**&c", "https://h:1/@me") a@b"#);
    }
}
