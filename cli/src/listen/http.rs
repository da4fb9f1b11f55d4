//! One request on each connection, each on a thread of its own, and each with a deadline.
//!
//! So a client that is slow or stuck costs one thread for a few seconds, and holds nothing that the flow needs.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

const MOST_CONNECTIONS: usize = 256;
const MOST_HEAD_BYTES: usize = 32 << 10;
const READ_TIME: Duration = Duration::from_secs(5);
const WRITE_TIME: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(1);
/// After a failure to accept, such as for want of file descriptors.
const PAUSE: Duration = Duration::from_millis(100);

const ALWAYS: &str = "Connection: close\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\
    Referrer-Policy: no-referrer\r\nCross-Origin-Resource-Policy: same-origin\r\n\
    Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n";

pub struct Request<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub host: Option<&'a str>,
    pub authorization: Option<&'a str>,
}

pub struct Response {
    status: &'static str,
    headers: Vec<(&'static str, String)>,
    body: String,
}

impl Response {
    pub fn ok(content_type: &str, body: impl Into<String>) -> Response {
        Response { status: "200 OK", headers: vec![("Content-Type", content_type.into())], body: body.into() }
    }

    pub fn text(status: &'static str, line: &str) -> Response {
        Response { status, ..Response::ok("text/plain; charset=utf-8", format!("{line}\n")) }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Response {
        self.headers.push((name, value.to_string()));
        self
    }

    fn into_text(self, has_body: bool) -> String {
        let mut text = format!("HTTP/1.1 {}\r\nContent-Length: {}\r\n{ALWAYS}", self.status, self.body.len());
        text.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        text + "\r\n" + if has_body { self.body.as_str() } else { "" }
    }
}

/// Answers until the process ends.
pub fn serve(listener: &TcpListener, answer: impl Fn(&Request) -> Response + Send + Sync + 'static) {
    let answer = Arc::new(answer);
    for stream in listener.incoming() {
        match stream {
            Ok(mut stream) if Arc::strong_count(&answer) <= MOST_CONNECTIONS => {
                let answer = Arc::clone(&answer);
                let work = move || _ = converse(&mut stream, &*answer);
                // Without a thread, the connection is closed.
                _ = std::thread::Builder::new().name("client".into()).spawn(work);
            }
            Ok(_) => {}
            Err(_) => std::thread::sleep(PAUSE),
        }
    }
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
}

fn read_some(stream: &mut TcpStream, buffer: &mut [u8], deadline: Instant) -> io::Result<usize> {
    stream.set_read_timeout(time_left(deadline)?)?;
    match stream.read(buffer)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    }
}

/// The whole reply, or None if the request's head has yet to end.
fn reply(head: &[u8], answer: &impl Fn(&Request) -> Response) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut parsed = httparse::Request::new(&mut headers);
    let refusal = match parsed.parse(head) {
        Ok(httparse::Status::Complete(_)) => None,
        Ok(httparse::Status::Partial) if head.len() < MOST_HEAD_BYTES => return None,
        Ok(httparse::Status::Partial) => Some(("431 Request Header Fields Too Large", "the request is too long")),
        Err(_) => Some(("400 Bad Request", "this is not an HTTP/1 request")),
    };
    if let Some((status, why)) = refusal {
        return Some(Response::text(status, why).into_text(true));
    }
    let headers: &[httparse::Header] = parsed.headers;
    let header = |name: &str| {
        let found = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        std::str::from_utf8(found.value).ok()
    };
    let (method, target) = (parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let request = Request { method, path, query, host: header("host"), authorization: header("authorization") };
    Some(answer(&request).into_text(method != "HEAD"))
}

fn converse(stream: &mut TcpStream, answer: &impl Fn(&Request) -> Response) -> io::Result<()> {
    let (mut buffer, mut filled, deadline) = (vec![0u8; MOST_HEAD_BYTES], 0usize, Instant::now() + READ_TIME);
    let text = loop {
        filled += read_some(stream, &mut buffer[filled..], deadline)?;
        if let Some(text) = reply(&buffer[..filled], answer) {
            break text;
        }
    };
    let (mut left, deadline) = (text.as_bytes(), Instant::now() + WRITE_TIME);
    while !left.is_empty() {
        stream.set_write_timeout(time_left(deadline)?)?;
        left = &left[stream.write(left)?..];
    }
    // Closing with bytes unread would reset the connection, and the reply could be lost.
    stream.shutdown(Shutdown::Write)?;
    let deadline = Instant::now() + LINGER;
    while read_some(stream, &mut buffer, deadline).is_ok() {}
    Ok(())
}
