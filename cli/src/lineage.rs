//! A flow in OpenLineage's terms: a job, the datasets that it reads and writes, and where each column comes from.
//!
//! Names are redacted one by one, before they become JSON. Redacting the finished text could break it.

mod columns;
mod datasets;

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Map, Value as Json, json};
use uuid::Uuid;
use weir_exec::Host;
use weir_planner::{Column, Op, Secrets};

use crate::flow::Flow;
use columns::{How, Lineage, Origin, Origins, Output};
use datasets::Dataset;

const SPEC: &str = "https://openlineage.io/spec";
const PRODUCER: &str = concat!("urn:weir:", env!("CARGO_PKG_VERSION"));
const USUAL_PATH: &str = "/api/v1/lineage";

/// A job event, which describes a flow apart from any run of it.
pub fn document(flow: &Flow) -> String {
    format!("{:#}\n", event("JobEvent", Utc::now(), describe(flow)))
}

/// Tells the endpoint in `lineage.url` of one run. The run never fails for it.
pub struct RunEvents {
    url: String,
    token: Option<String>,
    /// What all of the run's events say.
    body: Json,
}

impl RunEvents {
    /// None if no endpoint is set.
    pub fn start(flow: &Flow, host: &dyn Host) -> Option<RunEvents> {
        let settings = &flow.plan.settings;
        let url = settings.lineage_url.clone()?;
        let engine = json!({ "name": "weir", "version": env!("CARGO_PKG_VERSION") });
        let mut body = describe(flow);
        body["run"] = json!({
            "runId": Uuid::new_v4().to_string(),
            "facets": { "processing_engine": facet("1-1-1", "ProcessingEngineRunFacet", engine) },
        });
        let events = RunEvents { url, token: settings.lineage_token.clone(), body };
        events.post("START", host);
        Some(events)
    }

    pub fn end(self, is_ok: bool, host: &dyn Host) {
        self.post(if is_ok { "COMPLETE" } else { "FAIL" }, host);
    }

    fn post(&self, kind: &str, host: &dyn Host) {
        let time = DateTime::from_timestamp_micros(host.now()).unwrap_or_default();
        let mut message = event("RunEvent", time, self.body.clone());
        message["eventType"] = json!(kind);
        let sent = weir_connectors::post_json(&self.url, USUAL_PATH, self.token.as_deref(), message.to_string());
        if let Err(why) = sent {
            host.warn(&format!("cannot post the {kind} event to `lineage.url`: {why}"));
        }
    }
}

fn event(class: &str, time: DateTime<Utc>, mut body: Json) -> Json {
    body["eventTime"] = json!(time.to_rfc3339_opts(SecondsFormat::Micros, true));
    body["producer"] = json!(PRODUCER);
    body["schemaURL"] = json!(format!("{SPEC}/2-0-2/OpenLineage.json#/$defs/{class}"));
    body
}

fn facet(version: &str, class: &str, mut body: Json) -> Json {
    body["_producer"] = json!(PRODUCER);
    body["_schemaURL"] = json!(format!("{SPEC}/facets/{version}/{class}.json#/$defs/{class}"));
    body
}

fn describe(flow: &Flow) -> Json {
    let (plan, secrets) = (&flow.plan, &*flow.secrets);
    let lineage = Lineage::of(plan, secrets);
    let is_endless = plan.nodes.iter().any(|node| matches!(&node.op, Op::Source(source) if !source.bounded));
    let processing = if is_endless { "STREAMING" } else { "BATCH" };
    let job_type = json!({ "processingType": processing, "integration": "WEIR", "jobType": "JOB" });
    let input = |(dataset, columns): (&Dataset, &Vec<Column>)| {
        named(dataset, json!({ "schema": schema(columns.iter(), secrets) }))
    };
    let inputs: Vec<Json> = lineage.inputs.iter().map(input).collect();
    let outputs: Vec<Json> =
        lineage.outputs.iter().map(|(dataset, output)| named(dataset, output_facets(output, secrets))).collect();
    json!({
        "job": {
            "namespace": secrets.redact(plan.settings.lineage_namespace.as_deref().unwrap_or("weir")),
            "name": secrets.redact(plan.settings.lineage_job.as_deref().unwrap_or(&flow.name)),
            "facets": { "jobType": facet("2-0-4", "JobTypeJobFacet", job_type) },
        },
        "inputs": inputs,
        "outputs": outputs,
    })
}

fn named(dataset: &Dataset, facets: Json) -> Json {
    json!({ "namespace": dataset.namespace, "name": dataset.name, "facets": facets })
}

fn schema<'a>(columns: impl Iterator<Item = &'a Column>, secrets: &Secrets) -> Json {
    let field = |column: &Column| json!({ "name": secrets.redact(&column.name), "type": column.ty.to_string() });
    let fields: Vec<Json> = columns.map(field).collect();
    facet("1-2-0", "SchemaDatasetFacet", json!({ "fields": fields }))
}

fn output_facets(output: &Output, secrets: &Secrets) -> Json {
    let mut fields = Map::new();
    for (column, origins) in &output.columns {
        fields.insert(secrets.redact(&column.name), json!({ "inputFields": input_fields(origins, secrets) }));
    }
    let lineage = json!({ "fields": fields, "dataset": input_fields(&output.rows, secrets) });
    json!({
        "schema": schema(output.columns.iter().map(|(column, _)| column), secrets),
        "columnLineage": facet("1-2-0", "ColumnLineageDatasetFacet", lineage),
    })
}

fn input_fields(origins: &Origins, secrets: &Secrets) -> Vec<Json> {
    let mut ways: BTreeMap<&Origin, Vec<Json>> = BTreeMap::new();
    for (origin, how) in origins {
        ways.entry(origin).or_default().push(transformation(*how));
    }
    let field = |(origin, transformations): (&Origin, Vec<Json>)| {
        let (dataset, column) = &**origin;
        json!({
            "namespace": dataset.namespace,
            "name": dataset.name,
            "field": secrets.redact(column),
            "transformations": transformations,
        })
    };
    ways.into_iter().map(field).collect()
}

fn transformation(how: How) -> Json {
    let subtype = match how {
        How::Identity => "IDENTITY",
        How::Transformation => "TRANSFORMATION",
        How::Aggregation => "AGGREGATION",
        How::Conditional => "CONDITIONAL",
        How::Filter => "FILTER",
        How::GroupBy => "GROUP_BY",
        How::Join => "JOIN",
        How::Sort => "SORT",
        How::Window => "WINDOW",
    };
    let kind = if how.is_direct() { "DIRECT" } else { "INDIRECT" };
    json!({ "type": kind, "subtype": subtype })
}
