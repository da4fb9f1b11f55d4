//! Makes requests to one server over HTTP or HTTPS, with its login and headers, and says which failures to retry.
//!
//! No error text that leaves here holds a secret. Webhooks and APIs keep tokens in the path too, so only the host is
//! shown.

use std::io::{self, Read};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::bufread::MultiGzDecoder;
use reqwest::blocking::RequestBuilder;
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Method, StatusCode};
use url::Url;
use weir_exec::{Error, Host};
use weir_planner::{Constant, OptionSpec, Options, Value};

use super::retry_after::asked_wait;
use crate::descriptor::Checked;
use crate::net::{
    self, Address, Attempt, CONNECT_TIMEOUT, Failure, Retrier, broken_connection, one_line, tls_config, with_causes,
};

pub(super) const MAX_REPLY_BYTES: usize = 256 << 20;
const MAX_REDIRECTS: usize = 10;
const ENCODINGS: &str = "gzip, deflate, br, zstd";
/// A shorter secret is not hidden. Replacing it everywhere would garble messages, and so give it away.
const MIN_SECRET_LENGTH: usize = 4;

/// Where requests go, and what each of them carries.
#[derive(Clone)]
pub(crate) struct HttpEndpoint {
    /// The server's URL. Any user and password in it are sent as basic authentication.
    pub address: Address,
    pub headers: HeaderMap,
    /// A PEM file of the certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// How long one request may take.
    pub timeout: Duration,
    /// The most bytes in a reply's body, once it is decompressed.
    pub max_reply_bytes: usize,
    /// Whether redirects within the same server are followed. Only readers set this, since a redirected POST would lose
    /// its body.
    pub follows_redirects: bool,
}

impl HttpEndpoint {
    pub(crate) const OPTIONS: &[OptionSpec] =
        &[OptionSpec::secret("headers"), OptionSpec::harmless("ca"), OptionSpec::harmless("timeout")];

    /// Reads `url` and [`HttpEndpoint::OPTIONS`]. `example` is a URL for hints, without quotes.
    pub(crate) fn new(url: &Value, options: &Options, example: &str) -> Checked<HttpEndpoint> {
        let address = Address::new(url, &["http", "https"], example)?;
        let ca = net::ca(options, &address, "https")?;
        Ok(HttpEndpoint {
            address,
            headers: options.read("headers", headers)?.unwrap_or_default(),
            ca,
            timeout: net::timeout(options)?,
            max_reply_bytes: MAX_REPLY_BYTES,
            follows_redirects: false,
        })
    }

    /// Makes the [`Retrier`] that retries requests to this endpoint. Its messages start with `subject` and the host.
    pub(crate) fn retrier(&self, subject: &str, host: &Arc<dyn Host>) -> Retrier {
        let mut shown = self.address.clone();
        shown.url.set_path("");
        Retrier::new(subject, &shown, host)
    }
}

/// Reads the record in `headers:`.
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

/// Makes a header's value of `text`, and marks it as a secret. An error points at `value`, from which `text` was made.
pub(crate) fn header_value(text: &str, value: &Value) -> Checked<HeaderValue> {
    let mut header = HeaderValue::from_str(text.trim())
        .map_err(|_| value.span.error("a header cannot hold this value", "remove its line breaks"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// A server's response, with its whole body.
pub(crate) struct Reply {
    /// The URL that answered, after any redirects. It may hold secrets.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Why the body could not be decompressed, in which case it is empty. This matters only to a caller that reads the
    /// body: a sink's rows were written all the same.
    pub compression_error: Option<String>,
}

impl Reply {
    /// How long the server asks the client to wait before a retry, if it does.
    pub(crate) fn asked_wait(&self) -> Option<Duration> {
        asked_wait(&self.headers)
    }

    /// The name of an encoding that the body is still in. The client removes the header `Content-Encoding` when it
    /// decompresses, so any that is left names an encoding that it does not know.
    pub(crate) fn unknown_encoding(&self) -> Option<&[u8]> {
        self.headers.get(CONTENT_ENCODING).map(HeaderValue::as_bytes).filter(|name| *name != b"identity")
    }

    /// Decompresses up to `limit` bytes of a body in gzip. This is not left to reqwest, which would stop after the
    /// first of several members, and knows only one spelling of the name (see RFC 9110, section 8.4.1).
    pub(super) fn gunzip(&mut self, limit: u64) {
        let is_gzip = |name: &[u8]| name.eq_ignore_ascii_case(b"gzip") || name.eq_ignore_ascii_case(b"x-gzip");
        if self.body.is_empty() || !self.unknown_encoding().is_some_and(is_gzip) {
            return;
        }
        self.headers.remove(CONTENT_ENCODING);
        let packed = std::mem::take(&mut self.body);
        if let Err(error) = MultiGzDecoder::new(packed.as_slice()).take(limit).read_to_end(&mut self.body) {
            self.compression_error = Some(error.to_string());
            self.body.clear();
        }
    }
}

/// A client for one endpoint, by default a blocking one. Each call makes one attempt, and [`Retrier`] does the retries.
pub(crate) struct HttpClient<Inner = reqwest::blocking::Client> {
    pub(super) inner: Inner,
    pub endpoint: HttpEndpoint,
    /// The texts to hide in messages. The longest come first, since one secret may contain another.
    secrets: Vec<String>,
}

/// Sets up TLS, redirects, compression and proxies for `endpoint`.
pub(super) fn client_builder(endpoint: &HttpEndpoint) -> Attempt<ClientBuilder> {
    let origin = endpoint.address.url.origin();
    let follows = endpoint.follows_redirects;
    let redirects = Policy::custom(move |hop| {
        let goes_on = follows && hop.url().origin() == origin && hop.previous().len() <= MAX_REDIRECTS;
        if goes_on { hop.follow() } else { hop.stop() }
    });

    let builder = ClientBuilder::new()
        .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(tls_config(endpoint.ca.as_deref())?)
        .connect_timeout(CONNECT_TIMEOUT)
        .no_gzip()
        .default_headers(HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static(ENCODINGS))]))
        .redirect(redirects)
        .referer(false);
    let host = endpoint.address.host();
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    Ok(if is_loopback { builder.no_proxy() } else { builder })
}

pub(super) fn unbuildable(error: reqwest::Error) -> Error {
    Error::Internal(format!("HTTP client: {}", error.without_url()))
}

impl HttpClient {
    /// Builds the client, without connecting.
    pub(crate) fn new(endpoint: HttpEndpoint) -> Attempt<HttpClient> {
        let inner = reqwest::blocking::ClientBuilder::from(client_builder(&endpoint)?).build().map_err(unbuildable)?;
        HttpClient::around(inner, endpoint)
    }

    /// The endpoint's URL with more segments on its path, and more pairs in its query.
    pub(crate) fn url(&self, segments: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.endpoint.address.url.clone();
        if !segments.is_empty()
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop_if_empty().extend(segments);
        }
        query.iter().fold(url, |url, (name, value)| with_parameter(&url, name, value))
    }

    /// Starts a request that has the endpoint's headers and timeout.
    pub(crate) fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.inner.request(method, url).headers(self.endpoint.headers.clone()).timeout(self.endpoint.timeout)
    }

    /// Sends the request, and returns the reply whatever its status is.
    pub(crate) fn send(&self, request: RequestBuilder) -> Attempt<Reply> {
        let response = request.send().map_err(|error| self.send_failure(error))?;
        let mut reply = Reply {
            url: response.url().clone(),
            status: response.status(),
            headers: response.headers().clone(),
            body: Vec::new(),
            compression_error: None,
        };

        let largest = self.endpoint.max_reply_bytes;
        let too_large = || {
            let hint = "check the URL, or ask the server for smaller pages";
            Failure::permanent(format!("the reply is larger than {}MiB", largest >> 20), hint)
        };
        if response.content_length().is_some_and(|length| length > largest as u64) {
            return Err(too_large());
        }
        if let Err(error) = response.take(largest as u64 + 1).read_to_end(&mut reply.body) {
            let Some(why) = compression_error(&error) else { return Err(self.connection_failure(&error)) };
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

    /// Sends the request, and returns the reply only if its status is a success.
    pub(crate) fn fetch(&self, request: RequestBuilder) -> Attempt<Reply> {
        let reply = self.send(request)?;
        if reply.status.is_success() { Ok(reply) } else { Err(self.failure(&reply)) }
    }
}

impl<Inner> HttpClient<Inner> {
    /// Turns the URL's login into a header, and collects the endpoint's secrets.
    pub(super) fn around(inner: Inner, mut endpoint: HttpEndpoint) -> Attempt<Self> {
        let Address { user, password, .. } = &endpoint.address;
        if (user.is_some() || password.is_some()) && !endpoint.headers.contains_key(AUTHORIZATION) {
            let login = format!("{}:{}", user.as_deref().unwrap_or_default(), password.as_deref().unwrap_or_default());
            let mut header = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(login)))
                .map_err(|error| Error::Internal(format!("HTTP client: {error}")))?;
            header.set_sensitive(true);
            endpoint.headers.insert(AUTHORIZATION, header);
        }
        let secrets = secrets(&endpoint);
        let mut client = HttpClient { inner, endpoint, secrets: Vec::new() };
        client.hide(secrets);
        Ok(client)
    }

    /// Adds texts to those that are hidden in messages.
    pub(crate) fn hide(&mut self, secrets: Vec<String>) {
        self.secrets.extend(secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_LENGTH));
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// Classifies a reply that is not a success by its status, for a server that has no rules of its own.
    pub(crate) fn failure(&self, reply: &Reply) -> Failure {
        let why = self.describe(reply);
        let wait = reply.asked_wait();
        match reply.status.as_u16() {
            300..=399 => Failure::permanent(why, "give the URL that it redirects to"),
            // These are permanent, unless the server says when to come back. APIs answer 403 to a client that is too
            // fast.
            403 | 409 | 413 | 420 | 423 if wait.is_some() => Failure::Transient { why, wait },
            429 | 503 if wait.is_none() => Failure::busy(why),
            401 | 403 | 407 => Failure::permanent(why, "check the login or the token, and its rights"),
            408 | 425 | 429 | 500 | 502..=504 | 506.. => Failure::Transient { why, wait },
            _ => Failure::permanent(why, "check the URL"),
        }
    }

    /// The reply's status and the start of its body, for a message.
    pub(crate) fn describe(&self, reply: &Reply) -> String {
        match self.quote(&reply.body).as_str() {
            "" => format!("the server answered {}", reply.status),
            words => format!("the server answered {}: {words}", reply.status),
        }
    }

    /// Puts the server's text on one short line. Secrets are hidden, since the server may have echoed the request.
    pub(crate) fn quote(&self, words: &[u8]) -> String {
        one_line(&self.without_secrets(&String::from_utf8_lossy(words)))
    }

    pub(crate) fn without_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_string(), |text, secret| text.replace(secret.as_str(), "***"))
    }

    /// Classifies an error that came before any response.
    pub(super) fn send_failure(&self, error: reqwest::Error) -> Failure {
        if error.is_builder() {
            let why = self.quote(with_causes(&error.without_url()).as_bytes());
            let hint = "check the URL, and `next:` if it is given; a URL must be shorter than 64KiB";
            return Failure::permanent(format!("the request cannot be made: {why}"), hint);
        }
        self.connection_failure(&error.without_url())
    }

    /// Classifies a connection that could not be made, or broke.
    fn connection_failure(&self, error: &dyn std::error::Error) -> Failure {
        broken_connection(self.quote(with_causes(error).as_bytes()))
    }
}

/// Tells damaged compressed data, which a retry would only fetch again, from a connection that broke in the body.
pub(super) fn compression_error(error: &dyn std::error::Error) -> Option<String> {
    // reqwest wraps both alike. Right below its errors is the decoder's own, or else that of the connection.
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = causes.find(|cause| !cause.is::<reqwest::Error>())?;
    let why = cause.to_string();
    (cause.is::<io::Error>() || why.contains("after body has been decompressed")).then_some(why)
}

/// Returns `url` with the query parameter `name` set to `value`. Any earlier value is dropped, and the other parameters
/// keep their exact spelling.
pub(crate) fn with_parameter(url: &Url, name: &str, value: &str) -> Url {
    let is_other = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(known, _)| known != name);
    let others: Vec<&str> = url.query().unwrap_or_default().split('&').filter(is_other).collect();
    let mut changed = url.clone();
    changed.set_query(Some(&others.join("&")));
    changed.query_pairs_mut().append_pair(name, value);
    changed
}

/// Collects all that may be a secret: the password, the sensitive headers, the path, the query, and the query's values
/// other than names of databases, buckets and organisations.
fn secrets(endpoint: &HttpEndpoint) -> Vec<String> {
    let url = &endpoint.address.url;
    let mut secrets: Vec<String> = endpoint.address.password.iter().cloned().collect();
    for value in endpoint.headers.values().filter(|value| value.is_sensitive()) {
        let value = String::from_utf8_lossy(value.as_bytes());
        // A token may be quoted without its scheme.
        if let Some((_, token)) = value.split_once(' ') {
            secrets.push(token.to_string());
        }
        secrets.push(value.into_owned());
    }
    secrets.extend([url.path(), url.query().unwrap_or_default()].map(str::to_string));
    let values = url.query_pairs().filter(|(name, _)| !["db", "database", "bucket", "org"].contains(&name.as_ref()));
    secrets.extend(values.map(|(_, value)| value.into_owned()));
    secrets
}
