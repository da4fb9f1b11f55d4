//! A minimal HTTP/1 server. Each connection carries one request, and has a thread of its own and a deadline.
//!
//! A client that is slow or stuck therefore costs one thread for a few seconds, and holds nothing that the flow needs.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) const JSON_CONTENT_TYPE: &str = "application/json";
pub(super) const UNAVAILABLE: &str = "503 Service Unavailable";

/// A connection beyond this many is closed without a response.
const MAX_CONNECTIONS: usize = 256;
/// The limit on the head of a request, which is its first line and its headers.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// The time in which the whole head must arrive.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// The time in which the client must take the whole response.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the rest of a request is read and discarded after the response.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after a failure to accept a connection, such as when no file descriptor is free.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The headers of every response. They forbid caching, framing, and any content from another origin.
const COMMON_HEADERS: &str = "Connection: close\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\
    Referrer-Policy: no-referrer\r\nCross-Origin-Resource-Policy: same-origin\r\n\
    Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n";

/// The parts of a request that the server looks at. The path and the query are still percent-encoded.
pub(super) struct Request<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub host: Option<&'a str>,
    pub authorization: Option<&'a str>,
}

/// A response that is built whole in memory before any of it is sent.
pub(super) struct Response {
    /// The code and its reason, as in "200 OK".
    status: &'static str,
    /// The lines of this response's own headers, each with its line ending.
    headers: String,
    body: String,
}

impl Response {
    pub(super) fn ok(content_type: &str, body: impl Into<String>) -> Response {
        Response { status: "200 OK", headers: String::new(), body: body.into() }
            .with_header("Content-Type", content_type)
    }

    /// A response whose body is one line of plain text.
    pub(super) fn text(status: &'static str, line: &str) -> Response {
        Response { status, ..Response::ok("text/plain; charset=utf-8", format!("{line}\n")) }
    }

    pub(super) fn with_header(mut self, name: &str, value: impl Display) -> Response {
        self.headers.push_str(&format!("{name}: {value}\r\n"));
        self
    }

    /// The status line and the headers, up to and including the blank line. This is all that `HEAD` is sent.
    fn head(&self) -> String {
        let Response { status, headers, body } = self;
        format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n{COMMON_HEADERS}{headers}\r\n", body.len())
    }

    fn head_and_body(&self) -> String {
        self.head() + &self.body
    }
}

/// Accepts connections until the process ends, and calls `respond` for each request.
pub(super) fn serve(listener: &TcpListener, respond: impl Fn(&Request) -> Response + Send + Sync + 'static) {
    let respond = Arc::new(respond);
    for stream in listener.incoming() {
        match stream {
            // Each connection's thread holds one clone of `respond`, so the clones count the connections.
            Ok(mut stream) if Arc::strong_count(&respond) <= MAX_CONNECTIONS => {
                let respond = Arc::clone(&respond);
                let work = move || _ = handle_connection(&mut stream, &*respond);
                // If no thread can be started, the stream is dropped, which closes the connection.
                _ = std::thread::Builder::new().name("client".into()).spawn(work);
            }
            Ok(_) => {}
            Err(_) => std::thread::sleep(ACCEPT_RETRY_DELAY),
        }
    }
}

/// The timeout to set on a socket, or an error once the deadline has passed.
fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
}

/// Reads at least one byte. The end of the stream is an error.
fn read_some(stream: &mut TcpStream, buffer: &mut [u8], deadline: Instant) -> io::Result<usize> {
    stream.set_read_timeout(time_left(deadline)?)?;
    match stream.read(buffer)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    }
}

/// Returns the whole text to send back, or `None` if the head of the request has not all arrived yet.
fn reply_to(received: &[u8], respond: &impl Fn(&Request) -> Response) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut parsed = httparse::Request::new(&mut headers);
    match parsed.parse(received) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) if received.len() < MAX_HEAD_BYTES => return None,
        Ok(httparse::Status::Partial) => {
            let refusal = Response::text("431 Request Header Fields Too Large", "the request is too long");
            return Some(refusal.head_and_body());
        }
        Err(_) => return Some(Response::text("400 Bad Request", "this is not an HTTP/1 request").head_and_body()),
    }

    let headers: &[httparse::Header] = parsed.headers;
    let header = |name: &str| {
        let found = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        std::str::from_utf8(found.value).ok()
    };
    let method = parsed.method.unwrap_or_default();
    let target = parsed.path.unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let request = Request { method, path, query, host: header("host"), authorization: header("authorization") };

    let response = respond(&request);
    Some(if method == "HEAD" { response.head() } else { response.head_and_body() })
}

/// Reads one request, sends its response, and closes the connection.
fn handle_connection(stream: &mut TcpStream, respond: &impl Fn(&Request) -> Response) -> io::Result<()> {
    let mut buffer = vec![0u8; MAX_HEAD_BYTES];
    let mut filled = 0;
    let deadline = Instant::now() + READ_TIMEOUT;
    let reply = loop {
        filled += read_some(stream, &mut buffer[filled..], deadline)?;
        if let Some(reply) = reply_to(&buffer[..filled], respond) {
            break reply;
        }
    };

    let mut unsent = reply.as_bytes();
    let deadline = Instant::now() + WRITE_TIMEOUT;
    while !unsent.is_empty() {
        stream.set_write_timeout(time_left(deadline)?)?;
        let written = stream.write(unsent)?;
        unsent = &unsent[written..];
    }

    // Closing with bytes unread would reset the connection, and the reply could be lost.
    stream.shutdown(Shutdown::Write)?;
    let deadline = Instant::now() + LINGER_TIMEOUT;
    while read_some(stream, &mut buffer, deadline).is_ok() {}
    Ok(())
}
