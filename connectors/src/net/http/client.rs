//! Requests to one server over HTTP or HTTPS, with its login and headers, and what its answers mean for a retry.
//!
//! Nothing that leaves here holds a secret. Webhooks and APIs keep tokens in the path too, so only the host is shown.

use std::error::Error as _;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flate2::bufread::MultiGzDecoder;
use reqwest::blocking::RequestBuilder;
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode};
use url::Url;
use weir_exec::{Error, Host};
use weir_planner::{Constant, OptionSpec, Options, Value};

use super::retry_after::asked_wait;
use crate::descriptor::Checked;
use crate::net::{
    self, Address, Attempt, CONNECT_TIMEOUT, Failure, Link, broken_connection, one_line, tls_config, with_causes,
};

pub(super) const LARGEST_REPLY: usize = 256 << 20;
const MOST_REDIRECTS: usize = 10;
const ENCODINGS: &str = "gzip, deflate, br, zstd";
/// Hiding anything shorter would garble messages, and so give it away.
const SHORTEST_SECRET: usize = 4;

/// Where requests go, and what each of them carries.
#[derive(Clone)]
pub struct Endpoint {
    /// Its user and password are sent as basic authentication.
    pub address: Address,
    pub headers: HeaderMap,
    pub ca: Option<PathBuf>,
    pub timeout: Duration,
    /// In bytes, once it is decompressed.
    pub largest_reply: usize,
    /// Only within the server, and only for reading: a redirected POST would lose its body.
    pub follows_redirects: bool,
}

impl Endpoint {
    pub const OPTIONS: &[OptionSpec] =
        &[OptionSpec::secret("headers"), OptionSpec::harmless("ca"), OptionSpec::harmless("timeout")];

    /// Reads [`Endpoint::OPTIONS`]. `example` is a URL, without quotes.
    pub fn new(url: &Value, options: &Options, example: &str) -> Checked<Endpoint> {
        let address = Address::new(url, &["http", "https"], example)?;
        let ca = net::ca(options, &address, "https")?;
        Ok(Endpoint {
            address,
            headers: options.read("headers", headers)?.unwrap_or_default(),
            ca,
            timeout: net::timeout(options)?,
            largest_reply: LARGEST_REPLY,
            follows_redirects: false,
        })
    }

    /// Every message starts with `subject` and the host.
    pub fn link(&self, subject: &str, host: &Arc<dyn Host>) -> Link {
        let mut shown = self.address.clone();
        shown.url.set_path("");
        Link::new(subject, &shown, host)
    }
}

fn headers(record: &Value) -> Checked<HeaderMap> {
    let Constant::Record(entries) = &record.constant else {
        return Err(record.wrong("headers", r#"{ "Authorization": concat("Bearer ", env("TOKEN")) }"#));
    };
    let mut headers = HeaderMap::new();
    for (name, value) in entries {
        let name = HeaderName::from_bytes(name.as_bytes())
            .map_err(|_| value.span.error("this header's name is not valid", "use letters, digits and dashes"))?;
        headers.append(name, header_value(&value.spelling()?, value)?);
    }
    Ok(headers)
}

/// `text` is made from `value`.
pub fn header_value(text: &str, value: &Value) -> Checked<HeaderValue> {
    let mut header = HeaderValue::from_str(text.trim())
        .map_err(|_| value.span.error("a header cannot hold this value", "remove its line breaks"))?;
    header.set_sensitive(true);
    Ok(header)
}

pub struct Reply {
    /// The URL that answered, after any redirects. It may hold secrets.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Why the body could not be decompressed, in which case it is empty. Only its reader has to care: a sink's rows
    /// were taken all the same.
    pub compression_error: Option<String>,
}

impl Reply {
    pub fn asked_wait(&self) -> Option<Duration> {
        asked_wait(&self.headers)
    }

    /// The client removes the header `Content-Encoding` when it decompresses, so this is one that it does not know.
    pub fn unknown_encoding(&self) -> Option<&[u8]> {
        self.headers.get(CONTENT_ENCODING).map(HeaderValue::as_bytes).filter(|name| *name != b"identity")
    }

    /// Decompresses up to `most` bytes of a body in gzip. reqwest would stop after the first of several members, and
    /// knows only one spelling of the name (see RFC 9110, section 8.4.1).
    fn gunzip(&mut self, most: u64) {
        let is_gzip = |name: &[u8]| name.eq_ignore_ascii_case(b"gzip") || name.eq_ignore_ascii_case(b"x-gzip");
        if self.body.is_empty() || !self.unknown_encoding().is_some_and(is_gzip) {
            return;
        }
        self.headers.remove(CONTENT_ENCODING);
        let packed = std::mem::take(&mut self.body);
        if let Err(error) = MultiGzDecoder::new(packed.as_slice()).take(most).read_to_end(&mut self.body) {
            self.compression_error = Some(error.to_string());
            self.body.clear();
        }
    }
}

pub struct Client {
    inner: reqwest::blocking::Client,
    pub endpoint: Endpoint,
    /// Longest first.
    secrets: Vec<String>,
}

impl Client {
    /// Does not connect yet.
    pub fn new(mut endpoint: Endpoint) -> Attempt<Client> {
        let faulty = |error: reqwest::Error| Error::Internal(format!("HTTP client: {}", error.without_url()));
        let (origin, follows) = (endpoint.address.url.origin(), endpoint.follows_redirects);
        let redirects = Policy::custom(move |hop| {
            let goes_on = follows && hop.url().origin() == origin && hop.previous().len() <= MOST_REDIRECTS;
            if goes_on { hop.follow() } else { hop.stop() }
        });
        let mut builder = reqwest::blocking::Client::builder()
            .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls_config(endpoint.ca.as_deref())?)
            .connect_timeout(CONNECT_TIMEOUT)
            .no_gzip()
            .default_headers(HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static(ENCODINGS))]))
            .redirect(redirects)
            .referer(false);
        let (address, host) = (&endpoint.address, endpoint.address.host());
        if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()) {
            builder = builder.no_proxy();
        }
        let inner = builder.build().map_err(faulty)?;
        if (address.user.is_some() || address.password.is_some()) && !endpoint.headers.contains_key(AUTHORIZATION) {
            let user = address.user.as_deref().unwrap_or_default();
            let login = inner.get(address.url.clone()).basic_auth(user, address.password.as_deref());
            endpoint.headers.extend(login.build().map_err(faulty)?.headers().clone());
        }
        Ok(Client { inner, secrets: secrets(&endpoint), endpoint })
    }

    /// The endpoint's URL with more segments on its path, and more pairs in its query.
    pub fn url(&self, segments: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.endpoint.address.url.clone();
        if !segments.is_empty()
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop_if_empty().extend(segments);
        }
        query.iter().fold(url, |url, (name, value)| with_parameter(&url, name, value))
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.inner.request(method, url).headers(self.endpoint.headers.clone()).timeout(self.endpoint.timeout)
    }

    /// Gives the reply whatever its status is.
    pub fn send(&self, request: RequestBuilder) -> Attempt<Reply> {
        let response = request.send().map_err(|error| self.unsent(error))?;
        let mut reply = Reply {
            url: response.url().clone(),
            status: response.status(),
            headers: response.headers().clone(),
            body: Vec::new(),
            compression_error: None,
        };
        let largest = self.endpoint.largest_reply;
        let too_large = || {
            let hint = "check the URL, or ask the server for smaller pages";
            Failure::lasting(format!("the reply is larger than {}MiB", largest >> 20), hint)
        };
        if response.content_length().is_some_and(|length| length > largest as u64) {
            return Err(too_large());
        }
        if let Err(error) = response.take(largest as u64 + 1).read_to_end(&mut reply.body) {
            let Some(why) = compression_error(&error) else { return Err(self.unanswered(&error)) };
            reply.compression_error = Some(why);
            reply.body.clear();
        }
        if reply.body.len() <= largest {
            reply.gunzip(largest as u64 + 1);
        }
        if reply.body.len() > largest {
            return Err(too_large());
        }
        Ok(reply)
    }

    /// Gives the reply only if it is a success.
    pub fn fetch(&self, request: RequestBuilder) -> Attempt<Reply> {
        let reply = self.send(request)?;
        if reply.status.is_success() { Ok(reply) } else { Err(self.failure(&reply)) }
    }

    /// What a reply that is not a success means, where the server has no rules of its own.
    pub fn failure(&self, reply: &Reply) -> Failure {
        let (why, wait) = (self.describe(reply), reply.asked_wait());
        match reply.status.as_u16() {
            300..=399 => Failure::lasting(why, "give the URL that it redirects to"),
            // These last, unless the server says when to come back. APIs answer 403 to a client that is too fast.
            403 | 409 | 413 | 420 | 423 if wait.is_some() => Failure::Passing { why, wait },
            429 | 503 if wait.is_none() => Failure::busy(why),
            401 | 403 | 407 => Failure::lasting(why, "check the login or the token, and its rights"),
            408 | 425 | 429 | 500 | 502..=504 | 506.. => Failure::Passing { why, wait },
            _ => Failure::lasting(why, "check the URL"),
        }
    }

    pub fn describe(&self, reply: &Reply) -> String {
        match self.quote(&reply.body).as_str() {
            "" => format!("the server answered {}", reply.status),
            words => format!("the server answered {}: {words}", reply.status),
        }
    }

    /// The server's words on one short line. It may have echoed the request.
    pub fn quote(&self, words: &[u8]) -> String {
        let text = String::from_utf8_lossy(words).into_owned();
        one_line(&self.secrets.iter().fold(text, |text, secret| text.replace(secret.as_str(), "***")))
    }

    fn unsent(&self, error: reqwest::Error) -> Failure {
        if error.is_builder() {
            let why = self.quote(with_causes(&error.without_url()).as_bytes());
            let hint = "check the URL, and `next:` if it is given; a URL must be shorter than 64KiB";
            return Failure::lasting(format!("the request cannot be made: {why}"), hint);
        }
        self.unanswered(&error.without_url())
    }

    fn unanswered(&self, error: &dyn std::error::Error) -> Failure {
        broken_connection(self.quote(with_causes(error).as_bytes()))
    }
}

/// Tells damaged compressed data, which a retry would only fetch again, from a connection that broke in the body.
fn compression_error(error: &io::Error) -> Option<String> {
    // reqwest wraps both alike. Right below its errors is the decoder's own, or else that of the connection.
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = causes.find(|cause| !cause.is::<reqwest::Error>())?;
    let why = cause.to_string();
    (cause.is::<io::Error>() || why.contains("after body has been decompressed")).then_some(why)
}

/// Replaces any pair of that name, and leaves the spelling of the others alone.
pub fn with_parameter(url: &Url, name: &str, value: &str) -> Url {
    let is_other = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(known, _)| known != name);
    let others: Vec<&str> = url.query().unwrap_or_default().split('&').filter(is_other).collect();
    let mut changed = url.clone();
    changed.set_query(Some(&others.join("&")));
    changed.query_pairs_mut().append_pair(name, value);
    changed
}

fn secrets(endpoint: &Endpoint) -> Vec<String> {
    let url = &endpoint.address.url;
    let mut secrets: Vec<String> = endpoint.address.password.iter().cloned().collect();
    for value in endpoint.headers.values().filter(|value| value.is_sensitive()) {
        let value = String::from_utf8_lossy(value.as_bytes());
        // A token may be quoted without its scheme.
        secrets.extend(value.split_once(' ').map(|(_, token)| token.to_string()));
        secrets.push(value.into_owned());
    }
    secrets.extend([url.path(), url.query().unwrap_or_default()].map(str::to_string));
    let values = url.query_pairs().filter(|(name, _)| !["db", "database", "bucket", "org"].contains(&name.as_ref()));
    secrets.extend(values.map(|(_, value)| value.into_owned()));
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}
