//! `--listen`: serves a running flow's page, metrics and tables over HTTP. No request can change the run.
//!
//! This file starts the server and routes requests. `access` decides who is answered, and `http` speaks the protocol.

mod access;
mod http;
mod metrics;
mod served_run;
mod status;
mod tables;

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use weir_exec::Phase;

use crate::arguments::ListenArguments;
use crate::failure::{FAILED, Failure, WRONG_USE};
use crate::flow::{INLINE_NAME, PlannedFlow};
use crate::log::log_message;
use crate::monitoring::Sampler;
use access::{AccessPolicy, TOKEN_VARIABLE};
use http::{JSON_CONTENT_TYPE, Request, Response, UNAVAILABLE};
use served_run::{ServedRun, ServedTable};

/// Starts a server on a thread of its own, if the command line asks for one. It serves until the process ends.
pub(crate) fn start(
    arguments: &ListenArguments,
    flow_file: Option<&Path>,
    flow: &PlannedFlow,
    sampler: &Arc<Sampler>,
) -> Result<(), Failure> {
    let Some(address) = &arguments.listen else { return Ok(()) };
    let policy = AccessPolicy::new(address, arguments, std::env::var(TOKEN_VARIABLE).ok())
        .map_err(|message| Failure::new(WRONG_USE, message))?;

    let cannot_listen = |error: std::io::Error| Failure::new(FAILED, format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(policy.address).map_err(cannot_listen)?;
    log_message(&format!("listening on http://{}/", listener.local_addr().map_err(cannot_listen)?));

    let file_name = flow_file.and_then(Path::file_name);
    let run = ServedRun {
        sampler: sampler.clone(),
        secrets: flow.secrets.clone(),
        flow_name: file_name.map_or(INLINE_NAME.into(), |name| name.to_string_lossy().into_owned()),
        tables: ServedTable::all_in(&flow.plan.physical),
    };
    let serve = move || http::serve(&listener, move |request| respond(&policy, &run, request));
    std::thread::Builder::new().name("listener".into()).spawn(serve).map_err(cannot_listen)?;
    Ok(())
}

/// Checks that the request is allowed, and routes it.
fn respond(policy: &AccessPolicy, run: &ServedRun, request: &Request) -> Response {
    if !request.host.is_some_and(|host| policy.knows_host(host)) {
        return Response::text("403 Forbidden", "this `Host` is not known; --listen-host NAME allows one");
    }
    if !matches!(request.method, "GET" | "HEAD") {
        return Response::text("405 Method Not Allowed", "this is read-only").with_header("Allow", "GET, HEAD");
    }
    match request.path {
        // Health probes carry no token, and these two answers reveal nothing of the data.
        "/healthz" => Response::text("200 OK", "ok"),
        "/readyz" => match run.sampler.monitor.read().phase {
            Phase::Running => Response::text("200 OK", "ready"),
            phase => Response::text(UNAVAILABLE, status::phase_name(phase)),
        },
        _ if !policy.is_authorized(request.authorization) => {
            Response::text("401 Unauthorized", "give the token as a bearer token, or as the password")
                .with_header("WWW-Authenticate", "Basic realm=\"weir\"")
        }
        "/" => Response::ok("text/html; charset=utf-8", include_str!("page/index.html")),
        "/page.js" => Response::ok("text/javascript; charset=utf-8", include_str!("page/page.js")),
        "/page.css" => Response::ok("text/css; charset=utf-8", include_str!("page/page.css")),
        "/metrics" => Response::ok("text/plain; version=0.0.4; charset=utf-8", metrics::render(run)),
        "/status.json" => Response::ok(JSON_CONTENT_TYPE, status::render(run).to_string()),
        path => match path.strip_prefix("/tables/") {
            Some(name) => tables::respond(run, name, request.query),
            None => Response::text("404 Not Found", "there is /, /metrics, /status.json and /tables/NAME"),
        },
    }
}
