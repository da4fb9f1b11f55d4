//! Fetches an API's pages, from the first to the last and then from the first again.

use std::sync::Arc;

use reqwest::Method;
use reqwest::header::{ACCEPT, HeaderValue};
use url::Position;
use weir_exec::Result;

use super::page::Page;
use super::paging::{Paging, Walk};
use crate::net::Link;
use crate::net::http::Client;

pub struct Pages {
    client: Client,
    link: Link,
    walk: Walk,
    pub server: Arc<str>,
    has_answered: bool,
    /// Whether a doubtful last page has been reported. Every later poll would most likely end the same way.
    has_warned: bool,
}

impl Pages {
    pub fn new(mut client: Client, link: Link, paging: Paging) -> Pages {
        client.endpoint.headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        let server = Arc::from(&client.endpoint.address.url[Position::BeforeHost..Position::AfterPort]);
        let walk = Walk::new(paging, client.url(&[], &[]));
        Pages { client, link, walk, server, has_answered: false, has_warned: false }
    }

    pub fn fetch(&mut self) -> Result<Page> {
        let url = self.walk.advance();
        let get = || self.client.fetch(self.client.request(Method::GET, url.clone()));
        let reply = if self.has_answered { self.link.persist(get) } else { self.link.connect(get) }?;
        self.has_answered = true;
        let rows = self.walk.read(&url, &reply, |words| self.client.quote(words));
        let rows = rows.map_err(|failure| self.link.error(failure))?;
        if let Some(doubt) = self.walk.take_doubt().filter(|_| !self.has_warned) {
            self.has_warned = true;
            let doubt = self.client.quote(doubt.as_bytes());
            self.link.warn(&format!("page {} is taken for the last, but {doubt}", self.walk.pages()));
        }
        Ok(Page {
            server: Arc::clone(&self.server),
            number: self.walk.pages() as u64,
            rows,
            is_last: self.walk.is_over(),
        })
    }
}
