//! Decides where the server listens, and which requests it answers.
//!
//! The flow's data is never offered beyond loopback without a token, unless the user has asked for exactly that.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use crate::arguments::ListenArguments;

/// The environment variable that holds the token which clients must give.
pub(super) const TOKEN_VARIABLE: &str = "WEIR_LISTEN_TOKEN";

/// The address to listen on, and the conditions that a request must meet.
pub(super) struct AccessPolicy {
    pub address: SocketAddr,
    /// Without a token, every client is authorized.
    token: Option<String>,
    /// The names that a request's `Host` header may have. An IP address is always allowed there.
    host_names: Vec<String>,
}

impl AccessPolicy {
    /// `text` is the value of `--listen`. An error is a message with a hint on its second line.
    pub(super) fn new(text: &str, arguments: &ListenArguments, token: Option<String>) -> Result<AccessPolicy, String> {
        let wrong = |why: &str| format!("--listen {text}: {why}\nhint: write a port, as in 9464, or 127.0.0.1:9464");
        let (host, port) = match HostAndPort::split(text) {
            HostAndPort { host, port: Some(port) } => (host, port),
            // A value without a colon is a port.
            HostAndPort { host: port, port: None } => ("", port),
        };
        let port: u16 = port.parse().map_err(|_| wrong("it needs a port from 0 to 65535"))?;
        let address = if host.is_empty() || host.eq_ignore_ascii_case("localhost") {
            SocketAddr::from((Ipv4Addr::LOCALHOST, port))
        } else {
            let resolved = (host, port).to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
            resolved.ok_or_else(|| wrong("there is no such address"))?
        };

        let token = token.map(|token| token.trim().to_string()).filter(|token| !token.is_empty());
        if !address.ip().to_canonical().is_loopback() && token.is_none() && !arguments.listen_without_token {
            return Err(format!(
                "--listen {text} is not a loopback address, and would show the flow's data to others without a token\n\
                 hint: set {TOKEN_VARIABLE}, or add --listen-without-token"
            ));
        }

        let extra_names = arguments.listen_host.iter().map(|name| HostAndPort::split(name).host);
        let host_names =
            extra_names.chain(["localhost", host]).filter(|name| !name.is_empty()).map(String::from).collect();
        Ok(AccessPolicy { address, token, host_names })
    }

    /// Whether a `Host` header names this server, which guards against DNS rebinding.
    ///
    /// A web site can point a name of its own at this port, but it cannot own an IP address or one of our names.
    pub(super) fn knows_host(&self, header: &str) -> bool {
        let host = HostAndPort::split(header).host;
        host.parse::<IpAddr>().is_ok() || self.host_names.iter().any(|name| name.eq_ignore_ascii_case(host))
    }

    /// Whether an `Authorization` header has the token, if one is needed. The comparison takes constant time.
    pub(super) fn is_authorized(&self, header: Option<&str>) -> bool {
        let Some(token) = &self.token else { return true };
        header.and_then(token_in).is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into())
    }
}

/// The token in an `Authorization` header: a bearer token, or the password of basic authentication with any user.
fn token_in(header: &str) -> Option<String> {
    let (scheme, value) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let credentials = String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?;
        let (_user, password) = credentials.split_once(':')?;
        Some(password.to_string())
    } else if scheme.eq_ignore_ascii_case("bearer") {
        Some(value.trim().to_string())
    } else {
        None
    }
}

/// The parts of `host:port` or `[address]:port`, in which the port may be missing.
struct HostAndPort<'a> {
    /// An IPv6 address is given without its brackets.
    host: &'a str,
    port: Option<&'a str>,
}

impl HostAndPort<'_> {
    fn split(text: &str) -> HostAndPort<'_> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
            _ => (text, None),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        HostAndPort { host, port }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str, token: Option<&str>, listen_without_token: bool) -> Option<String> {
        let arguments = ListenArguments { listen: None, listen_without_token, listen_host: Vec::new() };
        AccessPolicy::new(text, &arguments, token.map(String::from)).ok().map(|policy| policy.address.to_string())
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
