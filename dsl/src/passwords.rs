//! Hides the passwords of URLs, in a flow's text and in messages.
//!
//! The URLs are found by a plain search and are not parsed, so that the password of a malformed URL is hidden too.

use std::ops::Range;

/// Replaces each byte of a URL's password by `*`. The length of the text does not change, so spans stay valid.
pub fn hide_passwords(text: &str) -> String {
    let mut hidden = text.to_string();
    for (separator, _) in text.match_indices("://") {
        let start = separator + "://".len();
        let url = text[start..].split(|c: char| c.is_whitespace() || c == '"').next().unwrap_or_default();
        let is_http = text[..separator].ends_with("http") || text[..separator].ends_with("https");
        // A password may contain a `/` that should have been escaped, so the whole URL is searched for the login. HTTP
        // URLs are the exception, because their paths may contain an `@`.
        let login_end = if is_http { url.find(['/', '?']).unwrap_or(url.len()) } else { url.len() };
        for found in [password_in_login(&url[..login_end]), password_in_query(url)].into_iter().flatten() {
            hidden.replace_range(start + found.start..start + found.end, &"*".repeat(found.len()));
        }
    }
    hidden
}

/// Finds the password in `user:password@host`. It runs from the first `:` to the last `@`.
fn password_in_login(url: &str) -> Option<Range<usize>> {
    let end = url.rfind('@')?;
    Some(url[..end].find(':')? + 1..end)
}

/// Finds the value of the query parameter `password`.
fn password_in_query(url: &str) -> Option<Range<usize>> {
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
