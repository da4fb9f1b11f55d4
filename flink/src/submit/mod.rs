//! Submits a script to a Flink cluster.
//!
//! Flink's own client plans the SQL and sends the job. It runs in a JVM on this machine, and needs only the cluster's
//! REST address. weir writes the job to the client's standard input as one line of JSON, and reads its replies line by
//! line; `Submit.java` is the other end. A bounded flow is waited for until it ends, and any other flow until it has
//! started.

mod cluster;
mod collector;
mod jars;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use serde_json::json;
use url::Url;
use weir_exec::{Connectors, Destination, Error, Host, Opening, Result};
use weir_planner::Emit;
use weir_planner::physical::{Op, Plan};

use crate::Script;
pub use cluster::Cluster;
use cluster::{CHECKPOINT_DIR_KEYS, root_cause};
use collector::ResultCollector;
pub use jars::write_jars;
use jars::{Jars, cannot_start};

/// The client only plans, so its JVM is tuned to start quickly. It needs the `--add-opens` because it copies generated
/// code by reflection.
const JVM_OPTIONS: [&str; 5] = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
];
/// The memory budget in bytes of each sink that weir opens itself.
const SINK_MEMORY: usize = 256 << 20;

/// One flow to run on a cluster, with all that is needed to submit it.
pub struct JobSubmission<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    /// The translation of `plan`.
    pub script: &'a Script,
    /// The job's parallelism. `None` means the cluster's default.
    pub parallelism: Option<u32>,
    /// The savepoint from which the job resumes, if any.
    pub savepoint: Option<&'a str>,
    /// Opens the sinks that weir writes or prepares itself.
    pub connectors: &'a dyn Connectors,
    pub host: Arc<dyn Host>,
    /// Receives progress messages for the user.
    pub tell: &'a dyn Fn(&str),
}

/// A sink that weir has opened on this machine.
struct OpenedSink {
    destination: Destination,
    emit: Emit,
}

impl JobSubmission<'_> {
    /// Submits the job. For a bounded flow, waits for it to end and returns `None`. For any other, waits for it to
    /// start and returns the job's id.
    pub fn run(&self) -> Result<Option<String>> {
        if self.script.is_bounded && self.savepoint.is_some() {
            return Err(Error::outside("a bounded flow runs as a batch, which has no savepoints", "leave out --from"));
        }
        let jars = Jars::prepare(self.script, &self.cluster.version()?, self.tell)?;
        let job = self.job_json(&jars)?;

        // Opening a database sink creates its table, or checks the one that is there.
        for node in &self.script.database_sinks {
            self.open_sink(*node)?;
        }
        let mut collectors = Vec::new();
        for sink in &self.script.collected {
            let OpenedSink { destination, emit } = self.open_sink(sink.node)?;
            let columns = self.plan.input_of(&self.plan.nodes[sink.node]);
            collectors.push(ResultCollector::new(destination.immediate()?, columns, emit));
        }

        let mut client = start_client(&jars)?;
        let outcome = self.run_job(&mut client, &job, &mut collectors);
        // Waiting closes the client's standard input. That makes it cancel a bounded job whose rows weir has stopped
        // reading.
        let _ = client.wait();
        let id = outcome?;

        if self.script.is_bounded {
            for collector in collectors {
                collector.finish()?;
            }
            return Ok(None);
        }
        if !self.cluster.wait_until_running(&id)? {
            self.host.warn("the job is accepted, but not all of its tasks run yet");
        }
        Ok(Some(id))
    }

    /// Opens the sink at the plan's node with this index, as a run without stored state would.
    fn open_sink(&self, node: usize) -> Result<OpenedSink> {
        let node = &self.plan.nodes[node];
        let Op::Sink(sink) = &node.op else { return Err(Error::Internal("a script names a stage as its sink".into())) };
        let opening = Opening {
            settings: &self.plan.settings,
            host: &self.host,
            memory: SINK_MEMORY,
            identity: None,
            position: None,
            has_missed_rows: false,
        };
        let destination = self.connectors.sink(sink, self.plan.input_of(node), opening)?;
        Ok(OpenedSink { destination, emit: sink.emit })
    }

    /// Returns the job in the form that `Submit.java` reads. Also warns if the cluster seems unable to run it.
    fn job_json(&self, jars: &Jars) -> Result<String> {
        let JobSubmission { cluster, script, .. } = self;
        let parallelism = match self.parallelism {
            Some(given) => given,
            None => cluster.setting(&["parallelism.default"])?.and_then(|text| text.parse().ok()).unwrap_or(1),
        };

        let needed = if script.is_bounded { 1 } else { parallelism };
        let free = cluster.free_slots()?;
        if free < needed.into() {
            self.host
                .warn(&format!("the job needs {needed} slot(s) and {free} are free; unless more come, it will fail"));
        }
        if !script.is_bounded && cluster.setting(&CHECKPOINT_DIR_KEYS)?.is_none() {
            self.host.warn(
                "the cluster has no `execution.checkpointing.dir`, so only a few MB of state can be checkpointed",
            );
        }

        let shipped: Vec<String> =
            jars.shipped.iter().filter_map(|jar| Url::from_file_path(jar).ok()).map(String::from).collect();
        let mut settings = [script.settings.clone(), cluster.client_settings().to_vec()].concat();
        settings.extend([
            ("pipeline.jars", shipped.join(";")),
            ("parallelism.default", parallelism.to_string()),
            ("execution.batch.adaptive.auto-parallelism.enabled", self.parallelism.is_none().to_string()),
        ]);
        if let Some(path) = self.savepoint {
            settings.push(("execution.state-recovery.path", path.to_string()));
        }

        let job = json!({
            "settings": settings,
            "definitions": script.definitions(),
            "inserts": script.inserts,
            "collected": script.collected.iter().map(|sink| &sink.query).collect::<Vec<_>>(),
            "waits": script.is_bounded,
        });
        Ok(job.to_string())
    }

    /// Gives the job to Flink's client, handles its replies until the last one, and returns the job's id. The job is
    /// passed on standard input and not as an argument, because it may contain secrets.
    fn run_job(&self, client: &mut Child, job: &str, collectors: &mut [ResultCollector]) -> Result<String> {
        let io_error = |source| Error::Io { action: "talk to Flink's client".into(), source };
        let input = client.stdin.as_mut().expect("the client's input is piped");
        writeln!(input, "{job}").map_err(io_error)?;

        let output = client.stdout.take().expect("the client's output is piped");
        let mut id = None;
        for line in BufReader::new(output).lines() {
            let line = line.map_err(io_error)?;
            match line.split_once(' ').unwrap_or((&line, "")) {
                ("job", given) => {
                    if self.script.is_bounded {
                        (self.tell)(&format!("waiting for {}", self.cluster.page_of(given)));
                    }
                    id = Some(given.to_string());
                }
                ("row", row) => {
                    let (sink, cells) = row.split_once(' ').unwrap_or_default();
                    if let Ok(index) = sink.parse::<usize>()
                        && let Some(collector) = collectors.get_mut(index)
                    {
                        collector.push(cells)?;
                    }
                }
                ("done", _) => return Ok(id.unwrap_or_default()),
                ("error", message) => return Err(self.explain_failure(id.as_deref(), message)),
                _ => {}
            }
        }
        Err(Error::outside("Flink's client ended without an answer", "check that `java` is of version 17 or newer"))
    }

    /// Makes the error for the client's `message`, which is a stack trace as a JSON string. If the job was accepted,
    /// the cluster is asked first, since it knows the cause better than the client that waited.
    fn explain_failure(&self, job: Option<&str>, message: &str) -> Error {
        let cause = root_cause(&serde_json::from_str::<String>(message).unwrap_or_default());
        match job {
            Some(job) => self.cluster.first_failure(job).ok().flatten().unwrap_or_else(|| {
                Error::outside(format!("the job did not finish: {cause}"), format!("see {}", self.cluster.page_of(job)))
            }),
            None => Error::outside(format!("Flink did not take the job: {cause}"), "`weir compile` shows its SQL"),
        }
    }
}

/// Starts the JVM that runs `Submit.java`, with pipes to its standard input and output.
fn start_client(jars: &Jars) -> Result<Child> {
    let class_path = std::env::join_paths(jars.shipped.iter().cloned().chain([jars.client_folder.join("*")]));
    let class_path = class_path.map_err(|error| Error::outside(error, "set XDG_CACHE_HOME to another folder"))?;
    let mut java = Command::new("java");
    java.args(JVM_OPTIONS).arg("-cp").arg(class_path).arg("weir.flink.Submit");
    java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map_err(cannot_start("java"))
}
