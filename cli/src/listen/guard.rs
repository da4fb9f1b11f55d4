//! Where to listen, and who is answered.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use crate::arguments::ListenArguments;

pub const TOKEN_VARIABLE: &str = "WEIR_LISTEN_TOKEN";

pub struct Guard {
    pub address: SocketAddr,
    token: Option<String>,
    names: Vec<String>,
}

/// `host:port` or `[address]:port`, of which the port may be missing.
fn split_port(text: &str) -> (&str, Option<&str>) {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    (host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host), port)
}

impl Guard {
    /// An error is a message and a hint.
    pub fn new(text: &str, arguments: &ListenArguments, token: Option<String>) -> Result<Guard, String> {
        let wrong = |why: &str| format!("--listen {text}: {why}\nhint: write a port, as in 9464, or 127.0.0.1:9464");
        let (host, port) = match split_port(text) {
            (host, Some(port)) => (host, port),
            (port, None) => ("", port),
        };
        let port: u16 = port.parse().map_err(|_| wrong("it needs a port from 0 to 65535"))?;
        let address = if host.is_empty() || host.eq_ignore_ascii_case("localhost") {
            SocketAddr::from((Ipv4Addr::LOCALHOST, port))
        } else {
            let found = (host, port).to_socket_addrs().ok().and_then(|mut all| all.next());
            found.ok_or_else(|| wrong("there is no such address"))?
        };
        let token = token.map(|token| token.trim().to_string()).filter(|token| !token.is_empty());
        if !address.ip().to_canonical().is_loopback() && token.is_none() && !arguments.listen_without_token {
            return Err(format!(
                "--listen {text} is not a loopback address, and would show the flow's data to others without a token\n\
                 hint: set {TOKEN_VARIABLE}, or add --listen-without-token"
            ));
        }
        let names = arguments.listen_host.iter().map(|name| split_port(name).0).chain(["localhost", host]);
        Ok(Guard { address, token, names: names.filter(|name| !name.is_empty()).map(String::from).collect() })
    }

    /// A web site can point a name of its own at this port, but cannot make an address or one of our names its own.
    pub fn knows_host(&self, header: &str) -> bool {
        let host = split_port(header).0;
        host.parse::<IpAddr>().is_ok() || self.names.iter().any(|name| name.eq_ignore_ascii_case(host))
    }

    /// `authorization` is the header of that name.
    pub fn admits(&self, authorization: Option<&str>) -> bool {
        let Some(token) = &self.token else { return true };
        let given = authorization.and_then(|header| header.split_once(' ')).and_then(|(scheme, value)| {
            if scheme.eq_ignore_ascii_case("basic") {
                let pair = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
                pair.split_once(':').map(|(_, password)| password.to_string())
            } else {
                scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().to_string())
            }
        });
        given.is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str, token: Option<&str>, listen_without_token: bool) -> Option<String> {
        let arguments = ListenArguments { listen: None, listen_without_token, listen_host: Vec::new() };
        Guard::new(text, &arguments, token.map(String::from)).ok().map(|guard| guard.address.to_string())
    }

    #[test]
    fn a_bare_port_is_on_loopback() {
        for text in ["80", ":80", "localhost:80", "127.0.0.1:80"] {
            assert_eq!(address(text, None, false).as_deref(), Some("127.0.0.1:80"));
        }
        assert_eq!(address("[::1]:80", None, false).as_deref(), Some("[::1]:80"));
    }

    #[test]
    fn any_other_address_needs_a_token_or_the_waiver() {
        for text in ["0.0.0.0:80", "[::]:80"] {
            assert_eq!(address(text, None, false), None);
            assert_eq!(address(text, Some(" "), false), None);
            assert_eq!(address(text, Some("token"), false).as_deref(), Some(text));
            assert_eq!(address(text, None, true).as_deref(), Some(text));
        }
    }
}
