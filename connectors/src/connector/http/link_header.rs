//! Finds the next page in the header `Link` (RFC 8288).
//!
//! The header is read as bytes, since servers put UTF-8 and Latin-1 into it. Missing separators are forgiven, but a
//! `rel="next"` whose target cannot be made out is an error: taking it for the last page would lose rows.

use percent_encoding::{CONTROLS, percent_encode};
use reqwest::header::{HeaderMap, LINK};
use url::Url;

use crate::net::{Attempt, Failure};

/// One link in the header.
struct WebLink<'a> {
    /// The text between `<` and `>`. It is None if there is no such text before the parameters.
    target: Option<&'a [u8]>,
    /// The name and the unquoted value of each parameter.
    parameters: Vec<(&'a [u8], Vec<u8>)>,
}

/// Returns the target of `<…>; rel="next"`, which may be relative. `page` is the URL that gave the reply.
pub(crate) fn next_link(headers: &HeaderMap, page: &Url) -> Attempt<Option<String>> {
    let mut is_unreadable = false;
    for value in headers.get_all(LINK) {
        let (links, unread) = parse(value.as_bytes());
        is_unreadable |= unread.windows(4).any(|word| word.eq_ignore_ascii_case(b"next"));
        for link in links.iter().filter(|link| link.is_next() && link.is_about(page)) {
            match link.target {
                Some(target) => return Ok(Some(url_of(target.trim_ascii()))),
                None => is_unreadable = true,
            }
        }
    }
    if is_unreadable {
        let hint = r#"it must read <URL>; rel="next"; or page with `next:`, `page:` or `offset:`"#;
        return Err(Failure::permanent("the header `Link` names a next page, but its URL cannot be made out", hint));
    }
    Ok(None)
}

impl WebLink<'_> {
    /// The value of the parameter that is called `wanted`. If there are several, only the first counts.
    fn parameter(&self, wanted: &str) -> Option<&[u8]> {
        let (_, value) = self.parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))?;
        Some(value.as_slice())
    }

    fn is_next(&self) -> bool {
        let relations = self.parameter("rel").unwrap_or_default();
        let mut relations = relations.split(|byte| byte.is_ascii_whitespace() || b"',".contains(byte));
        relations.any(|relation| relation.eq_ignore_ascii_case(b"next"))
    }

    /// Whether the link starts from `page`. One with an `anchor` may say what follows another resource.
    fn is_about(&self, page: &Url) -> bool {
        self.parameter("anchor").is_none_or(|anchor| page.join(&url_of(anchor)).is_ok_and(|anchor| anchor == *page))
    }
}

/// Escapes what is not ASCII, so that the server gets back the bytes that it sent, in whichever charset they are.
fn url_of(bytes: &[u8]) -> String {
    percent_encode(bytes, CONTROLS).to_string()
}

/// Returns the links in one value of the header, and the text that is left after a `<` or a quote that is never closed.
fn parse(mut rest: &[u8]) -> (Vec<WebLink<'_>>, &[u8]) {
    let mut links = Vec::new();
    let mut link = WebLink { target: None, parameters: Vec::new() };
    loop {
        rest = rest.trim_ascii_start();
        let (target, after) = match rest {
            [] => break,
            [b';', after @ ..] => {
                rest = after;
                continue;
            }
            [b',', after @ ..] => (None, after),
            [b'<', after @ ..] => match split_before(after, b"<>") {
                (target, [b'>', after @ ..]) => (Some(target), after),
                _ => break,
            },
            _ => {
                let (name, after) = split_before(rest, b"=;,<");
                let Some((value, after)) = parameter_value(after) else { break };
                link.parameters.push((name.trim_ascii(), value));
                rest = after;
                continue;
            }
        };
        links.push(std::mem::replace(&mut link, WebLink { target, parameters: Vec::new() }));
        rest = after;
    }
    links.push(link);
    (links, rest)
}

/// Reads what follows a parameter's name, and returns the value and the rest of the text. It gives None if a quote is
/// never closed.
fn parameter_value(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let Some(text) = text.strip_prefix(b"=") else { return Some((Vec::new(), text)) };
    let Some(quoted) = text.trim_ascii_start().strip_prefix(b"\"") else {
        let (value, rest) = split_before(text, b";,<");
        return Some((value.trim_ascii().to_vec(), rest));
    };
    let mut value = Vec::new();
    let mut bytes = quoted.iter();
    loop {
        match *bytes.next()? {
            b'"' => break,
            b'\\' => value.push(*bytes.next()?),
            byte => value.push(byte),
        }
    }
    // Text right after the closing quote shows that this quote really opens a later value, such as that of `rel`.
    let rest = bytes.as_slice();
    (!rest.first().is_some_and(u8::is_ascii_alphanumeric)).then_some((value, rest))
}

/// Splits `text` before its first byte that is in `ends`, or else at its end.
fn split_before<'a>(text: &'a [u8], ends: &[u8]) -> (&'a [u8], &'a [u8]) {
    text.split_at(text.iter().position(|byte| ends.contains(byte)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use reqwest::header::HeaderValue;

    use super::*;

    /// Gives "unreadable" for an error, and "last" where there is no next page.
    fn next(values: &[&[u8]]) -> String {
        let mut headers = HeaderMap::new();
        for value in values {
            headers.append(LINK, HeaderValue::from_bytes(value).unwrap());
        }
        match next_link(&headers, &Url::parse("http://127.0.0.1:1/a").unwrap()) {
            Ok(target) => target.unwrap_or_else(|| "last".to_string()),
            Err(_) => "unreadable".to_string(),
        }
    }

    #[test]
    fn the_next_link_is_found_however_it_is_spelled() {
        for value in [
            r#"</b>; rel="next""#,
            "</b>;REL = Next",
            "</b>; rel='next'",
            "</b>; rel=\"last\tnext\"",
            "</a>; rel=prev </b> rel=next",
            r#"</b>; title="<2>, \"Zürich\"; rel=prev"; crossorigin; rel=next"#,
            r#"</a>; title="x; rel=next, y",, </b>; rel=next"#,
            r#"</c>; rel=next; anchor="/other", </b>; rel=next; anchor="/a""#,
        ] {
            assert_eq!(next(&[value.as_bytes()]), "/b", "{value}");
        }
        assert_eq!(next(&[b"</a>; rel=prev", b"</b?x=1,2;3>; rel=next"]), "/b?x=1,2;3");
        assert_eq!(next(&["</é>; rel=next".as_bytes()]), "/%C3%A9");
        assert_eq!(next(&[b"</\xE9>; rel=next"]), "/%E9");
    }

    #[test]
    fn other_links_mean_the_last_page() {
        for value in ["", "</next>; rel=prev; rel=next", r#"</a>; title="next"; rel="next-archive""#] {
            assert_eq!(next(&[value.as_bytes()]), "last", "{value}");
        }
    }

    #[test]
    fn a_next_link_that_is_broken_is_not_the_last_page() {
        for value in [
            "/b?page=2; rel=next",
            "</a>; rel=prev, /b; rel=next",
            "</b; rel=next",
            "</b; rel=next, </z>; rel=last",
            r#"</b>; rel="next"#,
            r#"</b>; title="x; rel="next""#,
        ] {
            assert_eq!(next(&[value.as_bytes()]), "unreadable", "{value}");
        }
    }
}
