//! The HTTP client in its async form, with which one thread keeps many requests under way.

use url::Url;

use super::client::{HttpClient, HttpEndpoint, Reply, client_builder, compression_error, unbuildable};
use crate::net::Attempt;

pub(crate) type AsyncHttpClient = HttpClient<reqwest::Client>;

impl AsyncHttpClient {
    /// Builds the client, without connecting.
    pub(crate) fn new_async(endpoint: HttpEndpoint) -> Attempt<AsyncHttpClient> {
        let inner = client_builder(&endpoint)?.build().map_err(unbuildable)?;
        HttpClient::around(inner, endpoint)
    }

    /// Makes one `GET`, and returns the reply whatever its status is.
    ///
    /// A body that is over the endpoint's `max_reply_bytes` is cut short just past that limit. The caller must check.
    pub(crate) async fn get(&self, url: Url) -> Attempt<Reply> {
        let request = self.inner.get(url).headers(self.endpoint.headers.clone()).timeout(self.endpoint.timeout);
        let mut response = request.send().await.map_err(|error| self.send_failure(error))?;
        let mut reply = Reply {
            url: response.url().clone(),
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body: Vec::new(),
            compression_error: None,
        };

        let largest = self.endpoint.max_reply_bytes;
        while reply.body.len() <= largest {
            match response.chunk().await {
                Ok(Some(chunk)) => reply.body.extend_from_slice(&chunk),
                Ok(None) => {
                    reply.gunzip(largest as u64 + 1);
                    break;
                }
                Err(error) => {
                    let Some(why) = compression_error(&error) else { return Err(self.send_failure(error)) };
                    reply.compression_error = Some(why);
                    reply.body.clear();
                    break;
                }
            }
        }
        Ok(reply)
    }
}
