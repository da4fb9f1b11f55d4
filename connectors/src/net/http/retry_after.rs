//! Finds how long a server asks its client to wait, by `Retry-After` (RFC 9110, section 10.2.3) or by the headers of a
//! rate limit that is used up.

use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, Utc};
use reqwest::header::HeaderMap;

/// Some servers give a time in seconds since 1970 in place of a wait. A number from this one on is taken for such a
/// time, since no server means a wait of over 31 years.
const FIRST_UNIX_TIME: f64 = 1e9;
/// Other servers give that time in milliseconds. As seconds, this number would be over 30,000 years away.
const FIRST_UNIX_MILLIS: f64 = 1e12;
/// No standard says what `X-RateLimit-Reset` counts, so a longer wait may be a misreading. Asking too early costs only
/// one request.
const MAX_RESET_WAIT: Duration = Duration::from_secs(3600);
/// The obsolete forms of a date that a client must still read: those of RFC 850 and of C's `asctime`.
const OLD_DATES: [&str; 2] = ["%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"];

/// The wait that a reply's headers ask for. A time that has passed gives a wait of zero, which still shows that the
/// server expects a retry.
pub(crate) fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    // The server's own clock is the one that its dates go by.
    let now = header("date").and_then(date).unwrap_or_else(Utc::now);
    let wait = |name: &str| wait_for(header(name)?, now);
    let is_spent = header("x-ratelimit-remaining") == Some("0");
    let reset = || wait("x-ratelimit-reset").filter(|_| is_spent).map(|wait| wait.min(MAX_RESET_WAIT));
    wait("retry-after").or_else(reset)
}

/// Reads a header's value, which may be a number of seconds, a Unix time or a date.
fn wait_for(text: &str, now: DateTime<Utc>) -> Option<Duration> {
    // The value is a list if a proxy has added its own.
    let until = match text.split(',').next()?.trim().parse::<f64>() {
        Ok(millis) if millis >= FIRST_UNIX_MILLIS => DateTime::from_timestamp_millis(millis.ceil() as i64)?,
        Ok(seconds) if seconds >= FIRST_UNIX_TIME => DateTime::from_timestamp(seconds.ceil() as i64, 0)?,
        Ok(seconds) => return Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => date(text)?,
    };
    Some((until - now).to_std().unwrap_or_default())
}

fn date(text: &str) -> Option<DateTime<Utc>> {
    match DateTime::parse_from_rfc2822(text).or_else(|_| DateTime::parse_from_rfc3339(text)) {
        Ok(date) => Some(date.to_utc()),
        Err(_) => OLD_DATES.iter().find_map(|form| Some(NaiveDateTime::parse_from_str(text, form).ok()?.and_utc())),
    }
}

#[cfg(test)]
mod tests {
    use reqwest::header::HeaderValue;

    use super::*;

    fn seconds(pairs: &[(&'static str, &'static str)]) -> Option<f64> {
        let mut headers = HeaderMap::new();
        headers.insert("date", HeaderValue::from_static("Wed, 01 May 2024 08:00:00 GMT"));
        for (name, value) in pairs {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        asked_wait(&headers).map(|wait| wait.as_secs_f64())
    }

    #[test]
    fn every_spelling_of_a_wait_is_read() {
        for text in [
            "6",
            "6.0",
            "6, 6",
            "1714550406",
            "Wed, 01 May 2024 08:00:06 GMT",
            "Wednesday, 01-May-24 08:00:06 GMT",
            "Wed May  1 08:00:06 2024",
            "2024-05-01T08:00:06Z",
        ] {
            assert_eq!(seconds(&[("retry-after", text)]), Some(6.0), "{text}");
        }
        assert_eq!(seconds(&[("retry-after", "0.25")]), Some(0.25));
        assert_eq!(seconds(&[("retry-after", "Wed, 01 May 2024 07:00:00 GMT")]), Some(0.0));
    }

    #[test]
    fn nonsense_is_no_wait() {
        for text in ["", "soon", "-1", "NaN", "inf", "1e300", "99999999999999999999999"] {
            assert_eq!(seconds(&[("retry-after", text)]), None, "{text}");
        }
    }

    #[test]
    fn a_rate_limit_counts_once_it_is_spent() {
        let reset = ("x-ratelimit-reset", "1714550430");
        assert_eq!(seconds(&[("x-ratelimit-remaining", "0"), reset]), Some(30.0));
        assert_eq!(seconds(&[("x-ratelimit-remaining", "7"), reset]), None);
    }

    #[test]
    fn a_reset_may_be_in_milliseconds_and_is_at_most_an_hour_away() {
        let until = |reset| seconds(&[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", reset)]);
        assert_eq!(until("1714550430500"), Some(30.5));
        assert_eq!(until("1562287945706"), Some(0.0));
        for distant in ["86400", "1814550430", "1714550430500000"] {
            assert_eq!(until(distant), Some(3600.0), "{distant}");
        }
        assert_eq!(seconds(&[("retry-after", "86400")]), Some(86400.0));
    }
}
