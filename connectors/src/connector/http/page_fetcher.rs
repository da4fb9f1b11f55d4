//! Fetches an API's pages, from the first to the last and then from the first again.

use std::sync::Arc;

use reqwest::Method;
use reqwest::header::{ACCEPT, HeaderValue};
use url::Position;
use weir_exec::Result;

use super::page::Page;
use super::paging::{Paginator, PagingOptions};
use crate::net::Retrier;
use crate::net::http::HttpClient;

/// Makes the requests of an `http` source, with retries.
pub(crate) struct PageFetcher {
    client: HttpClient,
    retrier: Retrier,
    paginator: Paginator,
    /// The server's host and port, which name the source's one partition.
    pub server: Arc<str>,
    /// Whether any request has succeeded. Until one has, an unreachable server is given up on after a few seconds.
    has_answered: bool,
    /// Whether the user has been warned that paging may have ended too soon. One warning is enough, since every later
    /// poll would most likely end in the same way.
    has_warned: bool,
}

impl PageFetcher {
    pub(crate) fn new(mut client: HttpClient, retrier: Retrier, paging: PagingOptions) -> PageFetcher {
        client.endpoint.headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        let server = Arc::from(&client.endpoint.address.url[Position::BeforeHost..Position::AfterPort]);
        let paginator = Paginator::new(paging, client.url(&[], &[]));
        PageFetcher { client, retrier, paginator, server, has_answered: false, has_warned: false }
    }

    /// Fetches the next page. After the last page of a poll, that is the first again.
    pub(crate) fn fetch(&mut self) -> Result<Page> {
        let url = self.paginator.advance();
        let get = || self.client.fetch(self.client.request(Method::GET, url.clone()));
        let reply = if self.has_answered { self.retrier.retry(get) } else { self.retrier.connect(get) }?;
        self.has_answered = true;

        let rows = self.paginator.read(&url, &reply, |words| self.client.quote(words));
        let rows = rows.map_err(|failure| self.retrier.error(failure))?;
        if let Some(sign) = self.paginator.take_sign_of_more()
            && !self.has_warned
        {
            self.has_warned = true;
            let sign = self.client.quote(sign.as_bytes());
            self.retrier.warn(&format!("page {} is taken for the last, but {sign}", self.paginator.page_count()));
        }

        Ok(Page {
            server: Arc::clone(&self.server),
            number: self.paginator.page_count() as u64,
            rows,
            is_last: self.paginator.is_poll_complete(),
        })
    }
}
