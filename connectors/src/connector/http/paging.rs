//! Pagination: finds a reply's rows and the URL of the next page.
//!
//! Paging that would never end is an error, and paging that may have ended too soon gives a warning. The next page must
//! be on the same server. No request is made here.

use std::borrow::Cow;
use std::collections::HashSet;

use reqwest::StatusCode;
use serde_json::value::RawValue;
use url::Url;
use weir_planner::{OptionSpec, Options, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::link_header::next_link;
use super::page::{JsonPath, rows_of};
use crate::descriptor::Checked;
use crate::format::quote_non_finite;
use crate::net::http::{Reply, with_parameter};
use crate::net::{Attempt, Failure};

/// The most pages in one poll.
const MAX_PAGES: usize = 1_000_000;
/// The most empty pages in a row. An API that filters each page after cutting it can give many.
const MAX_EMPTY_PAGES: usize = 10_000;

/// How an API says where its next page is.
enum PagingStrategy {
    /// The header `Link` has the URL, if there is a next page.
    Header,
    /// The reply has the URL at this path.
    Url(JsonPath),
    /// The reply has a token at `path`, which goes into the query's `parameter`.
    Cursor { path: JsonPath, parameter: String },
    /// The query parameter of this name counts pages.
    Page(String),
    /// The query parameter of this name counts rows.
    Offset(String),
}

/// A source's options for pagination.
pub(crate) struct PagingOptions {
    /// Where the rows are in a reply. An empty path means the whole reply.
    rows: JsonPath,
    next: PagingStrategy,
}

impl PagingOptions {
    pub(crate) const OPTIONS: &[OptionSpec] = &[
        OptionSpec::target("rows"),
        OptionSpec::target("next"),
        OptionSpec::target("cursor"),
        OptionSpec::target("page"),
        OptionSpec::target("offset"),
    ];

    pub(crate) fn new(options: &Options) -> Checked<PagingOptions> {
        let parameter = |name| {
            options.read(name, |value: &Value| match value.text()? {
                "" => Err(value.wrong("the name of a query parameter", r#""page""#)),
                name => Ok(name.to_string()),
            })
        };
        let path = options.read("next", JsonPath::new)?;
        let next = match (path, parameter("cursor")?, parameter("page")?, parameter("offset")?) {
            (None, None, None, None) => PagingStrategy::Header,
            (Some(path), None, None, None) => PagingStrategy::Url(path),
            (Some(path), Some(name), None, None) => PagingStrategy::Cursor { path, parameter: name },
            (None, None, Some(name), None) => PagingStrategy::Page(name),
            (None, None, None, Some(name)) => PagingStrategy::Offset(name),
            _ => {
                let hint = "give one of `next:`, `next:` with `cursor:`, `page:` and `offset:`";
                return Err(options.span.error("these ways of paging do not go together", hint));
            }
        };
        Ok(PagingOptions { rows: options.read("rows", JsonPath::new)?.unwrap_or_default(), next })
    }
}

/// Steps through an API's pages. The caller alternates between [`Paginator::advance`] and [`Paginator::read`].
pub(crate) struct Paginator {
    paging: PagingOptions,
    /// The source's URL, at which every poll starts.
    start: Url,
    /// The URL of the next page. It is None between polls.
    next_url: Option<Url>,
    /// Hashes of the URLs that this poll has fetched.
    visited: HashSet<u64>,
    /// A hash of the latest page's rows, which shows up a server that ignores the counting parameter.
    latest_rows: Option<u64>,
    /// How many empty pages have come since the last page that had rows.
    empty_pages: usize,
    /// A sign that the page which ended the poll is not the API's last.
    sign_of_more: Option<String>,
}

impl Paginator {
    pub(crate) fn new(paging: PagingOptions, start: Url) -> Paginator {
        Paginator {
            paging,
            start,
            next_url: None,
            visited: HashSet::new(),
            latest_rows: None,
            empty_pages: 0,
            sign_of_more: None,
        }
    }

    /// Returns the URL to fetch now. After a poll's last page, that is the first page's again.
    pub(crate) fn advance(&mut self) -> Url {
        let url = self.next_url.take().unwrap_or_else(|| self.begin());
        self.visited.insert(xxh3_64(url.as_str().as_bytes()));
        url
    }

    /// How many pages this poll has requested.
    pub(crate) fn page_count(&self) -> usize {
        self.visited.len()
    }

    /// Whether the page that was read last ended its poll.
    pub(crate) fn is_poll_complete(&self) -> bool {
        self.next_url.is_none()
    }

    pub(crate) fn take_sign_of_more(&mut self) -> Option<String> {
        self.sign_of_more.take()
    }

    /// Starts a new poll, and returns its first URL. A page number or offset in the source's URL is where counting
    /// starts.
    fn begin(&mut self) -> Url {
        self.visited.clear();
        self.latest_rows = None;
        self.empty_pages = 0;
        let url = self.start.clone();
        match &self.paging.next {
            PagingStrategy::Page(name) => with_parameter(&url, name, &count_in(&url, name).unwrap_or(1).to_string()),
            PagingStrategy::Offset(name) => with_parameter(&url, name, &count_in(&url, name).unwrap_or(0).to_string()),
            _ => url,
        }
    }

    /// Returns the rows of the reply to `url`, and notes where the next page is. `quote` makes the server's text fit to
    /// show in a message.
    pub(crate) fn read(&mut self, url: &Url, reply: &Reply, quote: impl Fn(&[u8]) -> String) -> Attempt<Vec<String>> {
        let parsed = document_of(reply, &quote)?;
        let found = parsed.as_deref();
        // A page without a body has no rows, but its `Link` may still name another.
        let document = found.unwrap_or(RawValue::NULL);
        let rows = found.map_or(Ok(RawValue::NULL), |document| self.paging.rows.find(document));
        let rows =
            rows.map_err(|problem| Failure::permanent(quote(problem.as_bytes()), "check the path in `rows:`"))?;
        let hash = xxh3_64(rows.get().as_bytes());
        let rows = rows_of(rows)?;

        // An API that is paged by counting ends with its first empty page.
        let counted = |name: &str, step: u64| {
            let count = count_in(url, name).unwrap_or(0).saturating_add(step);
            (!rows.is_empty()).then(|| with_parameter(url, name, &count.to_string()))
        };
        let next = match &self.paging.next {
            PagingStrategy::Header => {
                next_link(&reply.headers, &reply.url)?.map(|target| follow(reply, &target)).transpose()?
            }
            PagingStrategy::Url(path) => token(path, document)?.map(|target| follow(reply, &target)).transpose()?,
            PagingStrategy::Cursor { path, parameter } => {
                token(path, document)?.map(|token| with_parameter(url, parameter, &token))
            }
            PagingStrategy::Page(name) => counted(name, 1),
            PagingStrategy::Offset(name) => counted(name, rows.len() as u64),
        };
        if next.is_none() {
            self.sign_of_more = self.find_sign_of_more(reply, found, rows.len());
        }

        let is_visited = next.as_ref().is_some_and(|next| self.visited.contains(&xxh3_64(next.as_str().as_bytes())));
        // Some APIs end with an empty page that points to itself.
        if is_visited && rows.is_empty() {
            return Ok(rows);
        }
        let counts = matches!(self.paging.next, PagingStrategy::Page(_) | PagingStrategy::Offset(_));
        self.empty_pages = if rows.is_empty() { self.empty_pages + 1 } else { 0 };
        if is_visited || (counts && self.latest_rows == Some(hash)) {
            return Err(endless("the API gives the same page again, so paging would never end"));
        }
        if next.is_some() && self.empty_pages >= MAX_EMPTY_PAGES {
            return Err(endless(&format!(
                "the API has given {MAX_EMPTY_PAGES} empty pages in a row, and names another"
            )));
        }
        if next.is_some() && self.page_count() >= MAX_PAGES {
            return Err(endless(&format!("the API has given {MAX_PAGES} pages in one poll, and names another")));
        }

        self.next_url = next;
        self.latest_rows = Some(hash);
        Ok(rows)
    }

    /// Looks for a sign that more rows follow a page which names no next one. `document` is None for an empty body.
    fn find_sign_of_more(&self, reply: &Reply, document: Option<&RawValue>, rows: usize) -> Option<String> {
        if !matches!(next_link(&reply.headers, &reply.url), Ok(None)) {
            return Some("its header `Link` names a next one; without arguments for paging, that is followed".into());
        }
        let is_first = self.page_count() == 1;
        match (&self.paging.next, document) {
            (PagingStrategy::Page(_) | PagingStrategy::Offset(_), _) => None,
            (_, None) if !is_first && reply.status != StatusCode::NO_CONTENT => Some("its body is empty".into()),
            // On a later page the path has proved right, and is left out because nothing follows.
            (PagingStrategy::Url(path) | PagingStrategy::Cursor { path, .. }, Some(document))
                if is_first && rows > 0 =>
            {
                path.find(document).err().map(|problem| format!("`next:` may be wrong: {problem}"))
            }
            (PagingStrategy::Header, _) if reply.status == StatusCode::PARTIAL_CONTENT => {
                Some("the server answered 206 Partial Content; say how to page, as with `offset:`".into())
            }
            _ => None,
        }
    }
}

/// The JSON of a reply, or None if its body is empty. A bare `NaN` or `Infinity` is accepted, by putting it in quotes.
pub(super) fn document_of(reply: &Reply, quote: impl Fn(&[u8]) -> String) -> Attempt<Option<Cow<'_, RawValue>>> {
    const ASK_FOR_PLAIN: &str = r#"ask for a plain reply, with `headers: { "Accept-Encoding": "identity" }`"#;
    if let Some(why) = &reply.compression_error {
        return Err(Failure::permanent(format!("the reply cannot be decompressed: {why}"), ASK_FOR_PLAIN));
    }
    let body = reply.body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&reply.body);
    if body.trim_ascii().is_empty() {
        return Ok(None);
    }
    let parsed = serde_json::from_slice::<&RawValue>(body).map(Cow::Borrowed).or_else(|error| {
        let requoted = quote_non_finite(body).and_then(|json| serde_json::from_slice::<Box<RawValue>>(&json).ok());
        requoted.map(Cow::Owned).ok_or(error)
    });
    parsed.map(Some).map_err(|error| match reply.unknown_encoding() {
        Some(name) => {
            let why = format!("the reply is not JSON, and weir does not read its encoding, `{}`", quote(name));
            Failure::permanent(why, ASK_FOR_PLAIN)
        }
        None => Failure::permanent(format!("the reply is not JSON ({error}): {}", quote(body)), "check the URL"),
    })
}

/// The failure for paging that would never end.
fn endless(why: &str) -> Failure {
    Failure::permanent(why, "check `next:`, `cursor:`, `page:` or `offset:` against the API's documentation")
}

/// The number in the query parameter `name`, if the URL has one.
fn count_in(url: &Url, name: &str) -> Option<u64> {
    url.query_pairs().find(|(known, _)| known == name)?.1.parse().ok()
}

/// The cursor or URL at `path`. It is None on the last page, where APIs leave it out or make it null, false or empty.
fn token(path: &JsonPath, document: &RawValue) -> Attempt<Option<String>> {
    let Ok(value) = path.find(document) else { return Ok(None) };
    match value.get() {
        "null" | "false" | "\"\"" => Ok(None),
        text if text.starts_with(['{', '[', 't']) => {
            Err(Failure::permanent("`next:` leads to neither text nor a number", "check its path"))
        }
        text => Ok(Some(serde_json::from_str(text).unwrap_or_else(|_| text.to_string()))),
    }
}

/// Resolves the URL of the next page, which must stay on the server for which the secrets in the headers are meant.
///
/// A relative `target` starts from the URL that answered, which after a redirect is not the one that was requested (RFC
/// 3986, section 5.1.3).
fn follow(reply: &Reply, target: &str) -> Attempt<Url> {
    reply.url.join(target).ok().filter(|next| next.origin() == reply.url.origin()).ok_or_else(|| {
        let hint = "the scheme, host and port must stay the same; if `next:` leads to a token, add `cursor:`";
        Failure::permanent("the next page is not on this server", hint)
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use reqwest::header::{HeaderMap, HeaderValue, LINK};

    use super::*;
    use crate::fuzz::{damaged, seeded};

    const BODIES: &[&[u8]] = &[
        br#"{"data":[{"items":[{"x":1},{"x":[2.5,"a"]}]}],"next":"?after=a%20b"}"#,
        br#"{"data":[{"items":{"x":1}}],"next":"http://127.0.0.1:1/b"}"#,
        br#"{"data":[{"items":null}],"next":17}"#,
    ];
    const LINKS: &[&[u8]] = &[br#"</a?p=1>; rel="first", <http://127.0.0.1:1/a?p=2>; rel="next""#];

    fn paginator(strategy: usize) -> Paginator {
        let next = match strategy {
            0 => PagingStrategy::Cursor { path: JsonPath::dotted("next"), parameter: "after".into() },
            1 => PagingStrategy::Url(JsonPath::dotted("next")),
            2 => PagingStrategy::Page("p".into()),
            3 => PagingStrategy::Offset("skip".into()),
            _ => PagingStrategy::Header,
        };
        Paginator::new(
            PagingOptions { rows: JsonPath::dotted("data.0.items"), next },
            Url::parse("http://127.0.0.1:1/a").unwrap(),
        )
    }

    fn read_page(paginator: &mut Paginator, body: &[u8], link: &[u8]) -> Result<Vec<String>, String> {
        let mut headers = HeaderMap::new();
        if let Ok(link) = HeaderValue::from_bytes(link) {
            headers.insert(LINK, link);
        }
        let url = paginator.advance();
        let reply =
            Reply { url: url.clone(), status: StatusCode::OK, headers, body: body.to_vec(), compression_error: None };
        assert_eq!(url.origin(), paginator.start.origin());
        paginator.read(&url, &reply, |words| String::from_utf8_lossy(words).into_owned()).map_err(|failure| {
            match failure {
                Failure::Permanent { why, .. } => why,
                _ => panic!("the same page would be fetched again"),
            }
        })
    }

    fn page(items: &str, next: usize) -> Vec<u8> {
        format!(r#"{{"data":[{{"items":{items}}}],"next":{next}}}"#).into_bytes()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_reply_gives_rows_of_json_or_ends_the_run(
            strategy in 0..5_usize,
            replies in vec((damaged(BODIES), damaged(LINKS)), 1..8),
        ) {
            let mut paginator = paginator(strategy);
            for (body, link) in replies {
                for row in read_page(&mut paginator, &body, &link).unwrap_or_default() {
                    prop_assert!(serde_json::from_str::<&RawValue>(&row).is_ok());
                }
            }
        }
    }

    #[test]
    fn empty_pages_cannot_go_on_for_ever() {
        let mut paginator = paginator(0);
        // The page with a row starts the count again.
        let items = |number: usize| if number == 5 { "[1]" } else { "[]" };
        let failed = (1..20_000).find(|number| read_page(&mut paginator, &page(items(*number), *number), b"").is_err());
        assert_eq!(failed, Some(5 + MAX_EMPTY_PAGES));
    }

    #[test]
    fn a_poll_cannot_go_on_for_ever() {
        let mut paginator = paginator(0);
        assert_eq!(read_page(&mut paginator, &page("[1]", 1), b""), Ok(vec!["1".to_string()]));
        paginator.visited.extend(3..MAX_PAGES as u64);
        assert!(read_page(&mut paginator, &page("[2]", 2), b"").is_ok());
        assert!(read_page(&mut paginator, &page("[3]", 3), b"").is_err_and(|why| why.contains("1000000 pages")));
    }

    #[test]
    fn a_page_has_only_so_many_rows() {
        let items = format!("[{}0]", "0,".repeat(10_000_000));
        assert!(read_page(&mut paginator(0), &page(&items, 1), b"").is_err_and(|why| why.contains("10000001 rows")));
    }

    #[test]
    fn a_deep_row_is_left_for_the_decoder_to_refuse() {
        let row = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let rows = read_page(&mut paginator(0), &page(&format!("[{row}]"), 1), b"");
        assert_eq!(rows, Ok(vec![row]));
    }
}
