//! A server's URL, which is printed without its login and its query, since those are where secrets stand.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};
use weir_planner::Value;

use crate::descriptor::Checked;

/// A checked URL, with its user and password taken out and percent-decoded.
#[derive(Clone)]
pub(crate) struct Address {
    /// The URL without the user and the password. Its query may hold a token, so print the `Address` and not this.
    pub url: Url,
    pub user: Option<String>,
    pub password: Option<String>,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Address {
    /// Reads the URL in an option, which must have one of the `schemes`. `example` is a URL for the hint, without
    /// quotes.
    pub(crate) fn new(value: &Value, schemes: &[&str], example: &str) -> Checked<Address> {
        Address::parse(value.text()?, schemes).map_err(|problem| {
            let hint = format!("for example: \"{example}\"; in a password, write @ / ? # % as %40 %2F %3F %23 %25");
            value.span.error(format!("this URL cannot be used: {problem}"), hint)
        })
    }

    /// Parses a URL that has one of the `schemes`. The error never quotes `text`, which may hold a password.
    pub(crate) fn parse(text: &str, schemes: &[&str]) -> Result<Address, String> {
        let mut url = Url::parse(text.trim()).map_err(|error| error.to_string())?;
        if !schemes.contains(&url.scheme()) {
            return Err(format!("it must start with {}://", schemes.join(":// or ")));
        }
        if url.host_str().is_none_or(str::is_empty) {
            return Err("it names no host".into());
        }

        let given = |text: &str| (!text.is_empty()).then(|| decoded(text));
        let user = given(url.username());
        let password = url.password().and_then(given);
        // A bare `/`, `?` or `#` in a password ends the host early, and the rest of it would be shown as a path.
        let is_web = matches!(url.scheme(), "http" | "https");
        if !is_web && password.is_none() && url.port().is_some() && url[Position::BeforePath..].contains('@') {
            return Err("it has an `@` after the host".into());
        }
        url.set_password(None).and_then(|()| url.set_username("")).map_err(|()| "it names no host")?;
        Ok(Address { url, user, password })
    }

    /// The host's name or IP address. An IPv6 address comes without its brackets.
    pub(crate) fn host(&self) -> String {
        match self.url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => self.url.host_str().unwrap_or_default().to_string(),
        }
    }

    /// The path without its outer slashes, such as a database's name.
    pub(crate) fn path(&self) -> String {
        decoded(self.url.path().trim_matches('/'))
    }

    /// Hides the password and the query wherever a client or a server has quoted them.
    pub(crate) fn redact(&self, text: &str) -> String {
        let text = self.url.query().map_or_else(|| text.to_string(), |query| text.replace(&format!("?{query}"), ""));
        let Some(password) = self.password.as_deref() else { return text };
        // The password is hidden only where it is a word of its own. Otherwise a short one would garble the text, and
        // so give itself away.
        let mut out = String::new();
        let mut copied = 0;
        for (start, _) in text.match_indices(password) {
            let end = start + password.len();
            if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric) {
                out.push_str(&text[copied..start]);
                out.push_str("***");
                copied = end;
            }
        }
        out + &text[copied..]
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.url[..Position::AfterPath])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_and_the_query_never_show() {
        let address = Address::parse("mysql://ann:p%40ss@[::1]:3306/my%20shop?token=abc", &["mysql"]).unwrap();
        assert_eq!(address.to_string(), "mysql://[::1]:3306/my%20shop");
        assert_eq!((address.host().as_str(), address.path().as_str()), ("::1", "my shop"));
        assert_eq!(address.redact("'p@ss' is wrong for /x?token=abc"), "'***' is wrong for /x");
    }

    #[test]
    fn a_password_that_is_not_escaped_is_refused_unquoted() {
        for text in ["mysql://ann:se/cret@db/shop", "mysql://ann:12/cret@db/shop", "ann:secret@db"] {
            assert!(Address::parse(text, &["mysql"]).is_err_and(|problem| !problem.contains("cret")));
        }
    }
}
