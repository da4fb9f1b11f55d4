//! OpenLineage's events: one that describes a flow, and those that tell a server of a run's start and end.
//!
//! Names are redacted one by one, before they become JSON. Redacting the finished text could break it.

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Map, Value as Json, json};
use uuid::Uuid;
use weir_connectors::Dataset;
use weir_exec::Host;
use weir_planner::{Column, FlowPlan, Secrets};

use crate::columns::{Dependencies, FlowLineage, Influence, OutputLineage, SourceColumn};

const SPEC_URL: &str = "https://openlineage.io/spec";
const PRODUCER: &str = concat!("urn:weir:", env!("CARGO_PKG_VERSION"));
/// Where events are posted if `lineage.url` has no path.
const DEFAULT_PATH: &str = "/api/v1/lineage";

/// A flow, which OpenLineage calls a job.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The job's name, unless the `lineage.job` setting gives another.
    pub name: &'a str,
    pub plan: &'a FlowPlan,
    pub secrets: &'a Secrets,
}

/// The JSON text of a job event, which describes a flow apart from any run of it.
pub fn job_event(job: Job) -> String {
    format!("{:#}\n", event("JobEvent", Utc::now(), describe(job)))
}

/// Tells the server at `lineage.url` of one run. If that fails there is a warning, and the run goes on.
pub struct RunEvents {
    url: String,
    token: Option<String>,
    /// The part that is the same in all of the run's events.
    body: Json,
}

impl RunEvents {
    /// Posts the START event. None if the flow has no `lineage.url`.
    pub fn start(job: Job, host: &dyn Host) -> Option<RunEvents> {
        let settings = &job.plan.physical.settings;
        let url = settings.lineage_url.clone()?;
        let engine = json!({ "name": "weir", "version": env!("CARGO_PKG_VERSION") });
        let mut body = describe(job);
        body["run"] = json!({
            "runId": Uuid::new_v4().to_string(),
            "facets": { "processing_engine": facet("1-1-1", "ProcessingEngineRunFacet", engine) },
        });
        let events = RunEvents { url, token: settings.lineage_token.clone(), body };
        events.post("START", host);
        Some(events)
    }

    /// Posts the COMPLETE or the FAIL event.
    pub fn end(self, has_succeeded: bool, host: &dyn Host) {
        self.post(if has_succeeded { "COMPLETE" } else { "FAIL" }, host);
    }

    fn post(&self, event_type: &str, host: &dyn Host) {
        let time = DateTime::from_timestamp_micros(host.now()).unwrap_or_default();
        let mut message = event("RunEvent", time, self.body.clone());
        message["eventType"] = json!(event_type);
        let sent = weir_connectors::post_json(&self.url, DEFAULT_PATH, self.token.as_deref(), message.to_string());
        if let Err(why) = sent {
            host.warn(&format!("cannot post the {event_type} event to `lineage.url`: {why}"));
        }
    }
}

/// Adds to `body` the fields that every event has. `class` is its name in OpenLineage's schema.
fn event(class: &str, time: DateTime<Utc>, mut body: Json) -> Json {
    body["eventTime"] = json!(time.to_rfc3339_opts(SecondsFormat::Micros, true));
    body["producer"] = json!(PRODUCER);
    body["schemaURL"] = json!(format!("{SPEC_URL}/2-0-2/OpenLineage.json#/$defs/{class}"));
    body
}

/// Adds to `body` the fields that every facet has. `class` and `version` name the facet's schema.
fn facet(version: &str, class: &str, mut body: Json) -> Json {
    body["_producer"] = json!(PRODUCER);
    body["_schemaURL"] = json!(format!("{SPEC_URL}/facets/{version}/{class}.json#/$defs/{class}"));
    body
}

/// The `job`, `inputs` and `outputs` of an event.
fn describe(Job { name, plan, secrets }: Job) -> Json {
    let settings = &plan.physical.settings;
    let lineage = FlowLineage::of(&plan.logical, secrets);
    let processing_type = if plan.logical.is_bounded() { "BATCH" } else { "STREAMING" };
    let job_type = json!({ "processingType": processing_type, "integration": "WEIR", "jobType": "JOB" });

    let mut inputs = Vec::new();
    for (dataset, columns) in &lineage.inputs {
        inputs.push(with_facets(dataset, json!({ "schema": schema_facet(columns.iter(), secrets) })));
    }
    let mut outputs = Vec::new();
    for (dataset, output) in &lineage.outputs {
        outputs.push(with_facets(dataset, output_facets(output, secrets)));
    }
    json!({
        "job": {
            "namespace": secrets.redact(settings.lineage_namespace.as_deref().unwrap_or("weir")),
            "name": secrets.redact(settings.lineage_job.as_deref().unwrap_or(name)),
            "facets": { "jobType": facet("2-0-4", "JobTypeJobFacet", job_type) },
        },
        "inputs": inputs,
        "outputs": outputs,
    })
}

fn with_facets(dataset: &Dataset, facets: Json) -> Json {
    json!({ "namespace": dataset.namespace, "name": dataset.name, "facets": facets })
}

fn schema_facet<'a>(columns: impl Iterator<Item = &'a Column>, secrets: &Secrets) -> Json {
    let field = |column: &Column| json!({ "name": secrets.redact(&column.name), "type": column.ty.to_string() });
    let fields: Vec<Json> = columns.map(field).collect();
    facet("1-2-0", "SchemaDatasetFacet", json!({ "fields": fields }))
}

fn output_facets(output: &OutputLineage, secrets: &Secrets) -> Json {
    let mut fields = Map::new();
    for output_column in &output.columns {
        let input_fields = input_fields(&output_column.dependencies, secrets);
        fields.insert(secrets.redact(&output_column.column.name), json!({ "inputFields": input_fields }));
    }
    let column_lineage = json!({ "fields": fields, "dataset": input_fields(&output.rows, secrets) });
    json!({
        "schema": schema_facet(output.columns.iter().map(|output_column| &output_column.column), secrets),
        "columnLineage": facet("1-2-0", "ColumnLineageDatasetFacet", column_lineage),
    })
}

/// One entry for each source column, with all the ways in which it bears on the result.
fn input_fields(dependencies: &Dependencies, secrets: &Secrets) -> Vec<Json> {
    let mut by_source: BTreeMap<&SourceColumn, Vec<Json>> = BTreeMap::new();
    for dependency in dependencies {
        by_source.entry(&dependency.source).or_default().push(transformation(dependency.influence));
    }
    let input_field = |(source, transformations): (&SourceColumn, Vec<Json>)| {
        json!({
            "namespace": source.dataset.namespace,
            "name": source.dataset.name,
            "field": secrets.redact(&source.name),
            "transformations": transformations,
        })
    };
    by_source.into_iter().map(input_field).collect()
}

fn transformation(influence: Influence) -> Json {
    let subtype = match influence {
        Influence::Identity => "IDENTITY",
        Influence::Transformation => "TRANSFORMATION",
        Influence::Aggregation => "AGGREGATION",
        Influence::Conditional => "CONDITIONAL",
        Influence::Filter => "FILTER",
        Influence::GroupBy => "GROUP_BY",
        Influence::Join => "JOIN",
        Influence::Sort => "SORT",
        Influence::Window => "WINDOW",
    };
    let kind = if influence.is_direct() { "DIRECT" } else { "INDIRECT" };
    json!({ "type": kind, "subtype": subtype })
}
