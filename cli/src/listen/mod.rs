//! `--listen`: serves a running flow's page, metrics and tables. Nothing here can change the run.

mod guard;
mod http;
mod metrics;
mod status;
mod tables;

use std::net::TcpListener;
use std::sync::Arc;

use weir_exec::Phase;
use weir_planner::Secrets;

use crate::arguments::RunArguments;
use crate::flow::Flow;
use crate::watch::Watch;
use crate::{FAILED, Failure, WRONG_USE, say};
use guard::{Guard, TOKEN_VARIABLE};
use http::{Request, Response};
use tables::Table;

const JSON: &str = "application/json";
const UNAVAILABLE: &str = "503 Service Unavailable";
/// Of a key or a rejected row.
const MOST_SHOWN_CHARS: usize = 500;

struct Site {
    guard: Guard,
    watch: Arc<Watch>,
    secrets: Arc<Secrets>,
    flow_name: String,
    tables: Vec<Table>,
}

/// Serves until the process ends, if the command line asks for it.
pub fn start(arguments: &RunArguments, flow: &Flow, watch: &Arc<Watch>) -> Result<(), Failure> {
    let Some(address) = &arguments.listen.listen else { return Ok(()) };
    let guard = Guard::new(address, &arguments.listen, std::env::var(TOKEN_VARIABLE).ok())
        .map_err(|message| Failure::new(WRONG_USE, message))?;
    let failed = |error: std::io::Error| Failure::new(FAILED, format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(guard.address).map_err(failed)?;
    say(&format!("listening on http://{}/", listener.local_addr().map_err(failed)?));
    let file = arguments.flow.file.as_ref().and_then(|file| file.file_name());
    let site = Site {
        guard,
        watch: watch.clone(),
        secrets: flow.secrets.clone(),
        flow_name: file.map_or("-e".into(), |name| name.to_string_lossy().into_owned()),
        tables: Table::all(&flow.plan),
    };
    let serve = move || http::serve(&listener, move |request| site.answer(request));
    std::thread::Builder::new().name("listener".into()).spawn(serve).map(drop).map_err(failed)
}

impl Site {
    fn answer(&self, request: &Request) -> Response {
        if !request.host.is_some_and(|host| self.guard.knows_host(host)) {
            return Response::text("403 Forbidden", "this `Host` is not known; --listen-host NAME allows one");
        }
        if !matches!(request.method, "GET" | "HEAD") {
            return Response::text("405 Method Not Allowed", "this is read-only").with("Allow", "GET, HEAD");
        }
        match request.path {
            // Probes carry no token, and learn nothing of the data.
            "/healthz" => Response::text("200 OK", "ok"),
            "/readyz" => match self.watch.monitor.read().phase {
                Phase::Running => Response::text("200 OK", "ready"),
                phase => Response::text(UNAVAILABLE, phase_name(phase)),
            },
            _ if !self.guard.admits(request.authorization) => {
                Response::text("401 Unauthorized", "give the token as a bearer token, or as the password")
                    .with("WWW-Authenticate", "Basic realm=\"weir\"")
            }
            "/" => Response::ok("text/html; charset=utf-8", include_str!("page/index.html")),
            "/page.js" => Response::ok("text/javascript; charset=utf-8", include_str!("page/page.js")),
            "/page.css" => Response::ok("text/css; charset=utf-8", include_str!("page/page.css")),
            "/metrics" => Response::ok("text/plain; version=0.0.4; charset=utf-8", metrics::render(self)),
            "/status.json" => Response::ok(JSON, status::describe(self).to_string()),
            path => match path.strip_prefix("/tables/") {
                Some(name) => tables::answer(self, name, request.query),
                None => Response::text("404 Not Found", "there is /, /metrics, /status.json and /tables/NAME"),
            },
        }
    }

    /// For text that comes from the flow or its data. It is cut only after redaction, so no half of a secret is left.
    fn shown(&self, text: &str) -> String {
        let text = self.secrets.redact(text);
        match text.char_indices().nth(MOST_SHOWN_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }
}

fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Starting => "starting",
        Phase::Running => "running",
        Phase::Ending => "ending",
    }
}
