//! A client for the parts of a Flink cluster's REST API that weir uses.
//!
//! It reads the cluster's version and settings, watches a job start, fetches the cause of a failure, and stops a job
//! with a savepoint. It does not submit jobs: Flink's own client does that. All calls block, and their errors have a
//! hint for the user.

use std::thread::sleep;
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value as Json, json};
use url::{Host, Url};
use weir_exec::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A job counts as started once its tasks have run this long without failing, or it has completed a checkpoint.
const STABLE_RUNNING_TIME: Duration = Duration::from_secs(30);
/// How long to wait for a job to count as started.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// The keys of the setting for the checkpoint directory. The current key comes first, and then the older ones, which
/// Flink still accepts and reports under the key that was used.
pub(super) const CHECKPOINT_DIR_KEYS: [&str; 3] =
    ["execution.checkpointing.dir", "state.checkpoints.dir", "state.backend.fs.checkpointdir"];
/// The keys of the setting for the savepoint directory, in the same order.
const SAVEPOINT_DIR_KEYS: [&str; 3] =
    ["execution.checkpointing.savepoint-dir", "state.savepoints.dir", "savepoints.state.backend.fs.dir"];

/// A Flink cluster, known by the address of its REST API.
pub struct Cluster {
    url: Url,
    client: Client,
}

/// Returns the message of the innermost exception in a Java stack trace, cut to five lines. For a bad row, the name of
/// the exception's class is left out.
pub(super) fn root_cause(trace: &str) -> String {
    let deepest = trace.rsplit("\nCaused by: ").next().unwrap_or(trace);
    let lines: Vec<&str> = deepest.lines().take_while(|line| !line.starts_with('\t')).take(5).collect();
    let mut message = lines.join("\n");
    // An exception without a message says little, so the frame that threw it is added.
    if let Some(frame) = deepest.lines().nth(1).filter(|_| !message.contains(": ")) {
        message = format!("{message} {}", frame.trim());
    }
    message.rsplit("weir.flink.BadRow: ").next().unwrap_or("").trim_end().to_string()
}

impl Cluster {
    /// Makes a client for the cluster at `address`, without connecting to it. The error says what is wrong with the
    /// address.
    pub fn at(address: &str) -> std::result::Result<Cluster, &'static str> {
        let with_scheme = if address.contains("://") { address.to_string() } else { format!("http://{address}") };
        let url = Url::parse(&with_scheme).map_err(|_| "write it as http://HOST:PORT")?;
        if url.scheme() != "http" || !url.username().is_empty() {
            return Err("only plain http without a login is built; reach a guarded cluster through a tunnel");
        }
        // No proxy is used, because Flink's own client, which sends the job, does not use one either.
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(30)).tls_certs_only([]).build();
        Ok(Cluster { url, client: client.map_err(|_| "no HTTP client can be made")? })
    }

    fn url_of(&self, path: &str) -> String {
        format!("{}/{path}", self.url.as_str().trim_end_matches('/'))
    }

    /// Sends a request, and returns the JSON of a successful response.
    fn request_json(&self, request: RequestBuilder) -> Result<Json> {
        let hint = "check that this is the cluster's REST address, which also serves its web page";
        let unreachable = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            Error::outside(format!("cannot reach Flink at {}: {}", self.url, cause.unwrap_or(&error)), hint)
        };
        let response = request.send().map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().map_err(unreachable)?);
        match serde_json::from_slice::<Json>(&body) {
            Ok(answer) if status.is_success() => Ok(answer),
            Ok(answer) if answer["errors"].is_array() => {
                let trace = answer["errors"].as_array().and_then(|errors| errors.last()?.as_str()).unwrap_or("");
                Err(Error::outside(format!("Flink refuses: {}", root_cause(trace)), format!("see {}", self.url)))
            }
            _ => Err(Error::outside(format!("{} does not answer as Flink does ({status})", self.url), hint)),
        }
    }

    fn get(&self, path: &str) -> Result<Json> {
        self.request_json(self.client.get(self.url_of(path)))
    }

    pub(super) fn version(&self) -> Result<String> {
        Ok(self.get("config")?["flink-version"].as_str().unwrap_or("unknown").to_string())
    }

    /// Returns the number of Flink's task slots that no job uses.
    pub(super) fn free_slots(&self) -> Result<u64> {
        Ok(self.get("overview")?["slots-available"].as_u64().unwrap_or(0))
    }

    /// Returns the value of the first of `keys` that the cluster's configuration has.
    pub(super) fn setting(&self, keys: &[&str]) -> Result<Option<String>> {
        let settings = self.get("jobmanager/config")?;
        let found = keys.iter().find_map(|key| settings.as_array()?.iter().find(|setting| setting["key"] == *key));
        Ok(found.and_then(|setting| setting["value"].as_str()).map(str::to_string))
    }

    /// Returns the settings that tell Flink's own client where the cluster is.
    pub(super) fn client_settings(&self) -> [(&'static str, String); 4] {
        let host = match self.url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            host => host.map_or(String::new(), |host| host.to_string()),
        };
        [
            ("execution.target", "remote".into()),
            ("rest.address", host),
            ("rest.port", self.url.port_or_known_default().unwrap_or(80).to_string()),
            ("rest.path", self.url.path().trim_matches('/').into()),
        ]
    }

    /// Returns the URL of the job's page in Flink's web interface.
    pub fn page_of(&self, job: &str) -> String {
        self.url_of(&format!("#/job/running/{job}/overview"))
    }

    /// Returns the cause of the job's first failure, if it has failed.
    pub(super) fn first_failure(&self, job: &str) -> Result<Option<Error>> {
        let history = self.get(&format!("jobs/{job}/exceptions"))?;
        // Flink lists the most recent failure first.
        let first = history["exceptionHistory"]["entries"]
            .as_array()
            .and_then(|entries| entries.last()?["stacktrace"].as_str());
        let hint = format!("the whole trace is at {}", self.url_of(&format!("#/job/completed/{job}/exceptions")));
        Ok(first.map(|trace| Error::outside(format!("the job failed: {}", root_cause(trace)), hint)))
    }

    /// Waits for the job to start, and returns whether it did so within `START_TIMEOUT`. If the job fails in that time,
    /// it is cancelled and its failure is returned.
    pub(super) fn wait_until_running(&self, job: &str) -> Result<bool> {
        let waiting_since = Instant::now();
        let mut running_since = None;
        while waiting_since.elapsed() < START_TIMEOUT {
            if let Some(failure) = self.first_failure(job)? {
                // An error here is ignored, because the job may already have ended by itself.
                let _ = self.request_json(self.client.patch(self.url_of(&format!("jobs/{job}?mode=cancel"))));
                return Err(failure);
            }

            let state = self.get(&format!("jobs/{job}"))?;
            let has_started = |task: &Json| task["status"] == "RUNNING" || task["status"] == "FINISHED";
            if state["vertices"].as_array().is_some_and(|tasks| !tasks.is_empty() && tasks.iter().all(has_started)) {
                let has_checkpoint =
                    self.get(&format!("jobs/{job}/checkpoints"))?["counts"]["completed"].as_u64() > Some(0);
                if has_checkpoint || running_since.get_or_insert_with(Instant::now).elapsed() > STABLE_RUNNING_TIME {
                    return Ok(true);
                }
            }
            sleep(POLL_INTERVAL);
        }
        Ok(false)
    }

    /// Stops a job with a savepoint, and returns the savepoint's location. It is written under `folder`, or else under
    /// the cluster's own savepoint directory. The job is not drained, so its windows stay open.
    pub fn stop(&self, job: &str, folder: Option<&str>) -> Result<String> {
        if folder.is_none() && self.setting(&SAVEPOINT_DIR_KEYS)?.is_none() {
            return Err(Error::outside("the cluster has no folder for savepoints", "name one with --to URL"));
        }

        let body = json!({ "targetDirectory": folder, "drain": false }).to_string();
        let accepted = self.request_json(self.client.post(self.url_of(&format!("jobs/{job}/stop"))).body(body))?;
        let request_id = accepted["request-id"].as_str().unwrap_or("");
        loop {
            let progress = self.get(&format!("jobs/{job}/savepoints/{request_id}"))?;
            if let Some(location) = progress["operation"]["location"].as_str() {
                return Ok(location.to_string());
            }
            if let Some(trace) = progress["operation"]["failure-cause"]["stack-trace"].as_str() {
                let hint = format!("see {}", self.page_of(job));
                return Err(Error::outside(format!("no savepoint was taken: {}", root_cause(trace)), hint));
            }
            sleep(POLL_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_is_cut_to_its_root_cause() {
        let trace =
            "a.Outer: x\n\tat a\nCaused by: b.Middle\n\tat b\nCaused by: weir.flink.BadRow: f.csv:3: bad\n\tat c\n";
        assert_eq!(root_cause(trace), "f.csv:3: bad");
        assert_eq!(root_cause("java.io.IOException: one\ntwo\n\tat a"), "java.io.IOException: one\ntwo");
        assert_eq!(root_cause("java.lang.Error\n\tat a\n\tat b"), "java.lang.Error at a");
    }
}
