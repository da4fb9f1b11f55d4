//! `/tables/NAME`: a page of a `let`'s present rows.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Deserializer, Value as Json};
use url::form_urlencoded;
use weir_exec::TableQuery;
use weir_planner::{Op, Plan, Secrets};

use super::http::Response;
use super::{JSON, Site, UNAVAILABLE};

const USUAL_LIMIT: usize = 100;
const MOST_LIMIT: usize = 10_000;
/// All rows up to a page's end are held while it is found.
const MOST_REACH: usize = 100_000;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Table {
    pub name: String,
    pub node: usize,
    pub columns: Vec<String>,
    pub key: Vec<String>,
}

impl Table {
    /// A `let` gives what its last node gives.
    pub fn all(plan: &Plan) -> Vec<Table> {
        let mut tables: Vec<Table> = Vec::new();
        for (index, node) in plan.nodes.iter().enumerate().filter(|(_, node)| !matches!(node.op, Op::Sink(_))) {
            let Some(name) = &node.stage.stream else { continue };
            tables.retain(|table| table.name != *name);
            tables.extend(node.is_table.then(|| Table {
                name: name.clone(),
                node: index,
                columns: node.columns.iter().map(|column| column.name.clone()).collect(),
                key: node.stage.key.clone().unwrap_or_default(),
            }));
        }
        tables
    }

    fn query(&self, text: &str) -> Result<TableQuery, String> {
        let mut query = TableQuery { node: self.node, conditions: Vec::new(), offset: 0, limit: USUAL_LIMIT };
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            let number = |most: usize| {
                let number = value.parse::<usize>().ok().filter(|number| *number <= most);
                number.ok_or_else(|| format!("`{name}` must be a whole number from 0 to {most}"))
            };
            let place = |name: &str| self.columns.iter().position(|column| column == name);
            match &*name {
                "limit" => query.limit = number(MOST_LIMIT)?,
                "offset" => query.offset = number(MOST_REACH)?,
                name => match place(name).or_else(|| place(name.strip_prefix('.')?)) {
                    Some(column) => query.conditions.push((column, value.to_string())),
                    None => return Err(format!("there is no column `{name}`; there are: {}", self.columns.join(", "))),
                },
            }
        }
        if query.offset + query.limit > MOST_REACH {
            return Err(format!("pages reach only the first {MOST_REACH} rows; narrow them with COLUMN=VALUE"));
        }
        Ok(query)
    }
}

pub fn answer(site: &Site, name: &str, parameters: &str) -> Response {
    let name = percent_decode_str(name).decode_utf8_lossy();
    let Some(table) = site.tables.iter().find(|table| table.name == name) else {
        let names: Vec<&str> = site.tables.iter().map(|table| table.name.as_str()).collect();
        let line =
            format!("no such table; the `let`s that are tables, and that a pipeline reads: [{}]", names.join(", "));
        return Response::text("404 Not Found", &line);
    };
    let query = match table.query(parameters) {
        Ok(query) => query,
        Err(why) => return Response::text("400 Bad Request", &why),
    };
    let (limit, end) = (query.limit, query.offset + query.limit);
    let page = match site.watch.monitor.table(query, PATIENCE) {
        Ok(page) => page,
        Err(why) => return Response::text(UNAVAILABLE, &site.shown(&why)).with("Retry-After", 1),
    };
    let body = redact_values(&format!("[{}]\n", page.rows.join(",\n")), &site.secrets);
    let response = Response::ok(JSON, body).with("X-Total-Count", page.total);
    if limit == 0 || end >= page.total || end + limit > MOST_REACH {
        return response;
    }
    let kept = form_urlencoded::parse(parameters.as_bytes()).filter(|(name, _)| name != "offset");
    let next = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(kept)
        .append_pair("offset", &end.to_string())
        .finish();
    response.with("Link", format!("<?{next}>; rel=\"next\""))
}

/// String by string: redacting the whole text would break its quoting, and parsing it would round its decimals.
fn redact_values(json: &str, secrets: &Secrets) -> String {
    let (mut out, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(start) = rest.find('"') {
        let mut strings = Deserializer::from_str(&rest[start..]).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else { break };
        out.push_str(&rest[..start]);
        rest = &rest[start + strings.byte_offset()..];
        let is_name = rest.starts_with(':');
        out.push_str(&Json::String(if is_name { text } else { secrets.redact(&text) }).to_string());
    }
    out + rest
}
