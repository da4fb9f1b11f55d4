//! Posts one JSON document to a server, for reports that a run can do without. There is one attempt, and a short wait.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};

use super::client::{HttpClient, HttpEndpoint, MAX_REPLY_BYTES};
use crate::net::{Address, Failure};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Posts `body` to `url`, with `token` as a bearer token if there is one.
///
/// A `url` without a path gets `usual_path`. The error holds neither the URL nor the token.
pub fn post_json(url: &str, usual_path: &str, token: Option<&str>, body: String) -> Result<(), String> {
    let mut address =
        Address::parse(url, &["http", "https"]).map_err(|problem| format!("the URL cannot be used: {problem}"))?;
    if address.url.path() == "/" {
        address.url.set_path(usual_path);
    }
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Some(token) = token {
        let mut bearer = HeaderValue::from_str(&format!("Bearer {}", token.trim()))
            .map_err(|_| "a header cannot hold the token".to_string())?;
        bearer.set_sensitive(true);
        headers.insert(AUTHORIZATION, bearer);
    }
    let target = address.url.clone();
    let endpoint = HttpEndpoint {
        address,
        headers,
        ca: None,
        timeout: TIMEOUT,
        max_reply_bytes: MAX_REPLY_BYTES,
        follows_redirects: false,
    };
    let sent = HttpClient::new(endpoint).and_then(|client| {
        let request = client.request(Method::POST, target).body(body);
        client.fetch(request)
    });
    match sent {
        Ok(_) => Ok(()),
        Err(Failure::Transient { why, .. } | Failure::Permanent { why, .. }) => Err(why),
        Err(Failure::Other(error)) => Err(error.to_string()),
    }
}
