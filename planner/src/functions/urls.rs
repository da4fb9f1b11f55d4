//! `parse_url`, `url_decode` and `url_encode`.
//!
//! A URL is only cut into its parts, by the generic syntax of RFC 3986, and nothing in it is changed. So a path alone,
//! as an access log has it, is a URL too.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use weir_values::excerpt;

use super::{Outcome, map_texts};
use crate::ColumnFunction;

/// What HTML forms encode, but for the space, which becomes a `+`.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*').remove(b' ');

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum UrlPart {
    Scheme,
    UserInfo,
    Host,
    Port,
    Path,
    Query,
    Fragment,
}

/// Flink and Spark say `protocol` and `ref` for the scheme and the fragment.
pub(crate) const URL_PARTS: [(&str, UrlPart); 7] = [
    ("protocol", UrlPart::Scheme),
    ("userinfo", UrlPart::UserInfo),
    ("host", UrlPart::Host),
    ("port", UrlPart::Port),
    ("path", UrlPart::Path),
    ("query", UrlPart::Query),
    ("ref", UrlPart::Fragment),
];

fn cut_at(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.'))
}

impl UrlPart {
    fn of(self, url: &str) -> Option<&str> {
        let (rest, fragment) = cut_at(url, '#');
        let (rest, query) = cut_at(rest, '?');
        let (scheme, rest) = match rest.split_once(':') {
            Some((scheme, rest)) if is_scheme(scheme) => (Some(scheme), rest),
            _ => (None, rest),
        };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        let (user_info, address) = authority.rsplit_once('@').map_or((None, authority), |(user, at)| (Some(user), at));
        // The colons of an IPv6 address are within brackets.
        let (host, port) = address.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((address, ""));
        match self {
            UrlPart::Scheme => scheme,
            UrlPart::UserInfo => user_info,
            UrlPart::Host => Some(host).filter(|host| !host.is_empty()),
            UrlPart::Port => Some(port).filter(|port| !port.is_empty()),
            UrlPart::Path => Some(path),
            UrlPart::Query => query,
            UrlPart::Fragment => fragment,
        }
    }
}

/// The arguments are the URL, the part's name, and for the query perhaps the name of one parameter.
impl ColumnFunction for UrlPart {
    fn call(&self, args: &[ArrayRef], _rows: usize) -> Outcome {
        let names = args.get(2).map(|names| names.as_string::<i32>());
        Ok(map_texts(&args[0], |row, url| {
            let found = self.of(url).and_then(|part| match names {
                Some(names) if names.is_null(row) => None,
                Some(names) => part.split('&').find_map(|pair| pair.strip_prefix(names.value(row))?.strip_prefix('=')),
                None => Some(part),
            });
            Ok(found.map(Cow::Borrowed))
        }))
    }
}

pub(crate) fn decode(args: &[ArrayRef]) -> Outcome {
    Ok(map_texts(&args[0], |_, text| match percent_decode_str(&text.replace('+', " ")).decode_utf8() {
        Ok(decoded) => Ok(Some(decoded.into_owned().into())),
        Err(_) => Err(format!("{} does not stand for UTF-8 text", excerpt(text))),
    }))
}

pub(crate) fn encode(args: &[ArrayRef]) -> Outcome {
    Ok(map_texts(&args[0], |_, text| Ok(Some(utf8_percent_encode(text, ENCODED).to_string().replace(' ', "+").into()))))
}
