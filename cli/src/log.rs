//! Logs to standard error through `tracing-subscriber`, as text for people or as lines of JSON.
//!
//! The two event formats are weir's own, since users' tools parse them. Each event is written in one piece, so that
//! the events of different threads do not mix. Nothing is redacted here: that is the duty of whoever logs.

use std::fmt::{self, Debug};

use chrono::{SecondsFormat, Utc};
use clap::ValueEnum;
use serde_json::{Map, Value as Json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::Registry;

use crate::failure::{Failure, WRONG_USE};
use crate::printable::printable;

/// The environment variable that names the format when `--log-format` is not given.
const FORMAT_VARIABLE: &str = "WEIR_LOG_FORMAT";

// The values of `--log-format`. They have no doc comments, since clap would show those in `--help`.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Starts logging for the whole process, in the format of `--log-format` or else of the environment.
///
/// If the environment names no known format, this fails but still starts text logs, so that the failure can be shown.
pub(crate) fn start(flag: Option<LogFormat>) -> Result<(), Failure> {
    let chosen = match (flag, std::env::var(FORMAT_VARIABLE)) {
        (Some(format), _) => Some(format),
        (None, Ok(name)) if !name.is_empty() => LogFormat::from_str(&name, true).ok(),
        (None, _) => Some(LogFormat::Text),
    };
    _ = tracing::subscriber::set_global_default(subscriber(chosen.unwrap_or(LogFormat::Text), std::io::stderr));
    match chosen {
        Some(_) => Ok(()),
        None => Err(Failure::new(WRONG_USE, format!("{FORMAT_VARIABLE} must be text or json"))),
    }
}

/// Logs a message that has been redacted. A leading `error: ` or `warning: ` gives its level, which is otherwise info.
pub(crate) fn log_message(message: &str) {
    if let Some(message) = message.strip_prefix("error: ") {
        tracing::error!("{message}");
    } else if let Some(message) = message.strip_prefix("warning: ") {
        tracing::warn!("{message}");
    } else {
        tracing::info!("{message}");
    }
}

fn subscriber<W>(format: LogFormat, writer: W) -> impl Subscriber + Send + Sync
where
    W: for<'writer> MakeWriter<'writer> + Send + Sync + 'static,
{
    // A failed write would otherwise be reported with `eprintln!`, which panics when standard error is closed.
    let output = tracing_subscriber::fmt::layer().log_internal_errors(false).event_format(format).with_writer(writer);
    // The events of other libraries have not been redacted, so only targets that start with "weir" are logged.
    let only_weir = Targets::new().with_target("weir", Level::INFO);
    Registry::default().with(output).with(only_weir)
}

/// The library's field formatter is not used. It escapes some control characters in its own way, which is not JSON's.
impl FormatEvent<Registry, DefaultFields> for LogFormat {
    fn format_event(
        &self,
        _: &FmtContext<'_, Registry, DefaultFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let line = match self {
            LogFormat::Text => as_text(event),
            LogFormat::Json => as_json(event),
        };
        writeln!(writer, "{}", printable(&line))
    }
}

/// The event's message, after `error: ` or `warning: ` if it is one. Other fields are left out.
fn as_text(event: &Event<'_>) -> String {
    let prefix = match *event.metadata().level() {
        Level::ERROR => "error: ",
        Level::WARN => "warning: ",
        _ => "",
    };
    let mut fields = EventFields::default();
    event.record(&mut fields);
    let message = fields.by_name.get("message").and_then(Json::as_str).unwrap_or("");
    format!("{prefix}{message}")
}

/// One object with the keys `timestamp`, `level` and `message`, and then the event's other fields.
fn as_json(event: &Event<'_>) -> String {
    let mut fields = EventFields::default();
    fields.by_name.insert("timestamp".into(), Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true).into());
    fields.by_name.insert("level".into(), event.metadata().level().as_str().into());
    event.record(&mut fields);
    Json::Object(fields.by_name).to_string()
}

/// The fields of one event, in the order in which they were recorded. Each is a string without trailing white space.
#[derive(Default)]
struct EventFields {
    by_name: Map<String, Json>,
}

impl Visit for EventFields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.by_name.insert(field.name().into(), value.trim_end().into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::sync::{Arc, Mutex};

    use super::*;

    /// A writer that keeps the text of each call of `write` apart.
    #[derive(Clone, Default)]
    struct RecordedWrites(Arc<Mutex<Vec<String>>>);

    impl Write for RecordedWrites {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().push(String::from_utf8(bytes.to_vec()).unwrap());
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// Returns each write that the events of `log` caused.
    fn writes_of(format: LogFormat, log: impl FnOnce()) -> Vec<String> {
        let writes = RecordedWrites::default();
        let writer = writes.clone();
        tracing::subscriber::with_default(subscriber(format, move || writer.clone()), log);
        writes.0.lock().unwrap().clone()
    }

    /// Checks that a line starts with a timestamp in milliseconds, and returns what follows that.
    fn after_timestamp(line: &str) -> &str {
        let (timestamp, rest) = line.strip_prefix("{\"timestamp\":\"").unwrap().split_once("\",").unwrap();
        assert_eq!(timestamp.replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00T00:00:00.000Z");
        rest
    }

    #[test]
    fn text_is_the_trimmed_message_after_its_severity() {
        let writes = writes_of(LogFormat::Text, || {
            log_message("error: it broke\nhint: mend it \n\n");
            tracing::warn!(diagnosis = "slow_sink", "it is slow");
            log_message("  listening");
        });
        assert_eq!(writes, ["error: it broke\nhint: mend it\n", "warning: it is slow\n", "  listening\n"]);
    }

    #[test]
    fn json_has_its_keys_in_a_fixed_order() {
        let writes = writes_of(LogFormat::Json, || {
            log_message("error: it broke\nhint: \"mend\" it\n");
            tracing::warn!(diagnosis = "slow_sink", "it is slow");
            log_message("listening");
        });
        let expected = [
            concat!(r#""level":"ERROR","message":"it broke\nhint: \"mend\" it"}"#, "\n"),
            concat!(r#""level":"WARN","message":"it is slow","diagnosis":"slow_sink"}"#, "\n"),
            concat!(r#""level":"INFO","message":"listening"}"#, "\n"),
        ];
        assert_eq!(writes.iter().map(|line| after_timestamp(line)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn control_characters_are_escaped_once() {
        let log = || log_message("\u{1b}[0m \u{7} \u{7f} \u{9b} \t \r é");
        let escaped = r"\u001b[0m \u0007 \u007f \u009b \t \r é";

        assert_eq!(writes_of(LogFormat::Text, log), [format!("{escaped}\n")]);
        let json = writes_of(LogFormat::Json, log);
        assert_eq!(after_timestamp(&json[0]), format!("\"level\":\"INFO\",\"message\":\"{escaped}\"}}\n"));
    }

    #[test]
    fn only_weirs_events_from_info_up_are_logged() {
        let writes = writes_of(LogFormat::Text, || {
            tracing::error!(target: "hyper::client", "a password");
            tracing::debug!("a detail");
            tracing::info!(target: "weir_exec::state", "kept");
        });
        assert_eq!(writes, ["kept\n"]);
    }
}
