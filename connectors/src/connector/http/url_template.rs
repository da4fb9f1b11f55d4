//! The URL of a `lookup`: fixed text, with gaps for a row's values.
//!
//! A value stays data. The gaps all lie in the path or the query, so no value reaches the scheme, the login, the host
//! or the port. Values are percent-encoded, so none can end its segment or its parameter. That leaves the segments that
//! are special even when they are encoded: the empty one, `.` and `..`. A URL with one of those is not made.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{Position, Url};
use xxhash_rust::xxh3::xxh3_128;

use crate::net::Address;

/// All but the unreserved characters of RFC 3986.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct UrlTemplate {
    /// The text before, between and after the gaps. It is normalised, and has no login and no fragment.
    pieces: Vec<String>,
}

/// What is wrong with a URL's fixed text. It quotes none of it, since that may hold a secret.
#[derive(Debug)]
pub(super) struct TemplateError {
    pub message: &'static str,
    pub hint: &'static str,
}

const NOT_A_URL: TemplateError = TemplateError {
    message: "this URL cannot be used: it must start with http:// or https:// and a host",
    hint: r#"for example: concat("https://api.example.com/geo/", ip)"#,
};
const UNSETTLED_SERVER: TemplateError = TemplateError {
    message: "the fixed start of this URL does not settle its server, so a row's value could choose the host",
    hint: r#"start with fixed text that runs to the `/` after the host, as in concat("https://api.example.com/", id)"#,
};
const UNSENT_VALUE: TemplateError = TemplateError {
    message: "a row's value in this URL would not be sent",
    hint: "remove the `#` before it, or the `/..` after it",
};
const OPEN_ESCAPE: TemplateError = TemplateError {
    message: "a row's value in this URL would complete a `%` escape",
    hint: "write the `%` before it as %25",
};

impl UrlTemplate {
    /// `pieces` are the fixed text before, between and after the values, so there is at least one.
    pub(super) fn new(pieces: &[String]) -> Result<UrlTemplate, TemplateError> {
        let unusable = || if pieces.len() > 1 { UNSETTLED_SERVER } else { NOT_A_URL };
        // The URL is parsed with a word in each gap, and then cut at that word. A text cannot hold its own hash.
        let gap = format!("x{:032x}x", xxh3_128(pieces.concat().as_bytes()));
        let parse = |text: &str| Url::parse(text.trim()).map_err(|_| unusable());
        let (start, whole) = (parse(&pieces[0])?, parse(&pieces.join(&gap))?);
        if start[..Position::BeforePath] != whole[..Position::BeforePath] {
            return Err(UNSETTLED_SERVER);
        }

        let address = Address::parse(whole.as_str(), &["http", "https"]).map_err(|_| NOT_A_URL)?;
        let normalised: Vec<String> = address.url[..Position::AfterQuery].split(&gap).map(str::to_string).collect();
        if normalised.len() != pieces.len() {
            return Err(UNSENT_VALUE);
        }
        if normalised[..pieces.len() - 1].iter().any(|piece| ends_in_open_escape(piece)) {
            return Err(OPEN_ESCAPE);
        }
        Ok(UrlTemplate { pieces: normalised })
    }

    /// Fills the gaps. Returns `None` if a value leaves its segment of the path empty, `.` or `..`.
    pub(super) fn fill<'a>(&self, values: impl Iterator<Item = &'a str>) -> Option<String> {
        let mut url = self.pieces[0].clone();
        let mut value_starts = Vec::new();
        for (value, piece) in values.zip(&self.pieces[1..]) {
            value_starts.push(url.len());
            url.extend(utf8_percent_encode(value, ENCODED));
            url.push_str(piece);
        }

        let path = url.split('?').next().unwrap_or_default();
        for start in value_starts.into_iter().filter(|start| *start <= path.len()) {
            let segment_start = path[..start].rfind('/').map_or(0, |slash| slash + 1);
            if is_special_segment(path[segment_start..].split('/').next().unwrap_or_default()) {
                return None;
            }
        }
        Some(url)
    }

    /// The parts of the fixed text that may be secrets, should a server quote them.
    pub(super) fn secrets(&self) -> Vec<String> {
        let first = &self.pieces[0];
        let path_start = first.match_indices('/').nth(2).map_or(first.len(), |(slash, _)| slash);
        let pieces = std::iter::once(&first[path_start..]).chain(self.pieces[1..].iter().map(String::as_str));

        let mut secrets = Vec::new();
        for part in pieces.flat_map(|piece| piece.split('?')) {
            secrets.push(part.to_string());
            secrets.extend(url::form_urlencoded::parse(part.as_bytes()).map(|(_, value)| value.into_owned()));
        }
        secrets
    }
}

fn ends_in_open_escape(piece: &str) -> bool {
    match piece.as_bytes() {
        [.., b'%'] => true,
        [.., b'%', digit] => digit.is_ascii_hexdigit(),
        _ => false,
    }
}

/// Whether a client or a server would take this segment for a step in the path, or drop it.
fn is_special_segment(segment: &str) -> bool {
    // Servlet containers cut a segment's parameters off first.
    let name = segment.split(';').next().unwrap_or_default();
    name.len() <= "%2e%2e".len() && matches!(name.to_ascii_lowercase().replace("%2e", ".").as_str(), "" | "." | "..")
}
