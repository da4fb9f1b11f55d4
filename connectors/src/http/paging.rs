//! Walks through an API's pages, from the first to the last and then from the first again.

use std::collections::HashSet;
use std::sync::Arc;

use reqwest::Method;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue, LINK};
use serde_json::value::RawValue;
use url::{Position, Url};
use weir_exec::Result;
use weir_planner::{Options, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::client::{Client, Reply, with_parameter};
use super::page::{JsonPath, Page, rows_of};
use crate::Checked;
use crate::net::{Attempt, Failure, Link};

/// Where the next page is.
enum Next {
    /// In the header `Link`, if there is one.
    Header,
    /// At a URL in the reply.
    Url(JsonPath),
    /// At a token in the reply, which goes into this parameter.
    Cursor(JsonPath, String),
    /// This parameter counts pages.
    Page(String),
    /// This parameter counts rows.
    Offset(String),
}

pub struct Paging {
    rows: JsonPath,
    next: Next,
}

impl Paging {
    pub const OPTIONS: &[&str] = &["rows", "next", "cursor", "page", "offset"];

    pub fn new(options: &Options) -> Checked<Paging> {
        let parameter = |name| {
            options.read(name, |value: &Value| match value.text()? {
                "" => Err(value.wrong("the name of a query parameter", r#""page""#)),
                name => Ok(name.to_string()),
            })
        };
        let path = options.read("next", JsonPath::new)?;
        let next = match (path, parameter("cursor")?, parameter("page")?, parameter("offset")?) {
            (None, None, None, None) => Next::Header,
            (Some(path), None, None, None) => Next::Url(path),
            (Some(path), Some(name), None, None) => Next::Cursor(path, name),
            (None, None, Some(name), None) => Next::Page(name),
            (None, None, None, Some(name)) => Next::Offset(name),
            _ => {
                let hint = "give one of `next:`, `next:` with `cursor:`, `page:` and `offset:`";
                return Err(options.span.error("these ways of paging do not go together", hint));
            }
        };
        Ok(Paging { rows: options.read("rows", JsonPath::new)?.unwrap_or_default(), next })
    }
}

pub struct Pages {
    client: Client,
    link: Link,
    paging: Paging,
    pub server: Arc<str>,
    /// None between polls.
    upcoming: Option<Url>,
    /// Hashes of this poll's URLs, and of its latest rows, to notice paging that would never end.
    visited: HashSet<u64>,
    latest_rows: Option<u64>,
    has_answered: bool,
}

impl Pages {
    pub fn new(mut client: Client, link: Link, paging: Paging) -> Pages {
        client.endpoint.headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        let server = Arc::from(&client.endpoint.address.url[Position::BeforeHost..Position::AfterPort]);
        let visited = HashSet::new();
        Pages { client, link, paging, server, upcoming: None, visited, latest_rows: None, has_answered: false }
    }

    pub fn fetch(&mut self) -> Result<Page> {
        let url = self.upcoming.take().unwrap_or_else(|| self.begin());
        self.visited.insert(xxh3_64(url.as_str().as_bytes()));
        let get = || self.client.fetch(self.client.request(Method::GET, url.clone()));
        let reply = if self.has_answered { self.link.persist(get) } else { self.link.connect(get) }?;
        self.has_answered = true;
        let rows = self.read(&url, &reply).map_err(|failure| self.link.error(failure))?;
        let (server, number) = (Arc::clone(&self.server), self.visited.len() as u64);
        Ok(Page { server, number, rows, is_last: self.upcoming.is_none() })
    }

    fn begin(&mut self) -> Url {
        self.visited.clear();
        self.latest_rows = None;
        let url = self.client.url(&[], &[]);
        match &self.paging.next {
            Next::Page(name) => with_parameter(&url, name, &count_in(&url, name).unwrap_or(1).to_string()),
            Next::Offset(name) => with_parameter(&url, name, &count_in(&url, name).unwrap_or(0).to_string()),
            _ => url,
        }
    }

    /// Gives the reply's rows, and notes where the next page is.
    fn read(&mut self, url: &Url, reply: &Reply) -> Attempt<Vec<String>> {
        let body = reply.body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&reply.body);
        if body.trim_ascii().is_empty() {
            return Ok(Vec::new());
        }
        let document: &RawValue = serde_json::from_slice(body).map_err(|error| {
            Failure::lasting(format!("the reply is not JSON ({error}): {}", self.client.quote(body)), "check the URL")
        })?;
        let rows =
            self.paging.rows.find(document).map_err(|problem| {
                Failure::lasting(self.client.quote(problem.as_bytes()), "check the path in `rows:`")
            })?;
        let (hash, rows) = (xxh3_64(rows.get().as_bytes()), rows_of(rows));
        let counted = |name: &str, step: u64| {
            let count = count_in(url, name).unwrap_or(0).saturating_add(step);
            (!rows.is_empty()).then(|| with_parameter(url, name, &count.to_string()))
        };
        let next = match &self.paging.next {
            Next::Header => next_link(&reply.headers).map(|target| follow(url, target)).transpose()?,
            Next::Url(path) => token(path, document)?.map(|target| follow(url, &target)).transpose()?,
            Next::Cursor(path, name) => token(path, document)?.map(|token| with_parameter(url, name, &token)),
            Next::Page(name) => counted(name, 1),
            Next::Offset(name) => counted(name, rows.len() as u64),
        };
        let is_visited = next.as_ref().is_some_and(|next| self.visited.contains(&xxh3_64(next.as_str().as_bytes())));
        // Some APIs end with an empty page that points to itself.
        if is_visited && rows.is_empty() {
            return Ok(rows);
        }
        let counts = matches!(self.paging.next, Next::Page(_) | Next::Offset(_));
        if is_visited || (counts && self.latest_rows == Some(hash)) {
            let hint = "check `next:`, `cursor:`, `page:` or `offset:` against the API's documentation";
            return Err(Failure::lasting("the API gives the same page again, so paging would never end", hint));
        }
        (self.upcoming, self.latest_rows) = (next, Some(hash));
        Ok(rows)
    }
}

fn count_in(url: &Url, name: &str) -> Option<u64> {
    url.query_pairs().find(|(known, _)| known == name)?.1.parse().ok()
}

/// None on the last page, where APIs leave it out, or make it null, false or empty.
fn token(path: &JsonPath, document: &RawValue) -> Attempt<Option<String>> {
    let Ok(value) = path.find(document) else { return Ok(None) };
    match value.get() {
        "null" | "false" | "\"\"" => Ok(None),
        text if text.starts_with(['{', '[', 't']) => {
            Err(Failure::lasting("`next:` leads to neither text nor a number", "check its path"))
        }
        text => Ok(Some(serde_json::from_str(text).unwrap_or_else(|_| text.to_string()))),
    }
}

/// The headers hold secrets that are meant for one server.
fn follow(url: &Url, target: &str) -> Attempt<Url> {
    url.join(target).ok().filter(|next| next.origin() == url.origin()).ok_or_else(|| {
        let hint = "the scheme, host and port must stay the same; if `next:` leads to a token, add `cursor:`";
        Failure::lasting("the next page is not on this server", hint)
    })
}

/// The target of `Link: <…>; rel="next"`.
fn next_link(headers: &HeaderMap) -> Option<&str> {
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, kinds)| {
            name.trim().eq_ignore_ascii_case("rel")
                && kinds.split(['"', ' ']).any(|kind| kind.eq_ignore_ascii_case("next"))
        })
    };
    let links = headers.get_all(LINK).into_iter().filter_map(|value| value.to_str().ok());
    let mut links = links.flat_map(|links| links.split('<')).filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next)).map(|(target, _)| target)
}
