//! `/tables/NAME`: one page of a table's current rows, as a JSON array.
//!
//! The query string gives `limit` and `offset`. Any other parameter is a condition, `COLUMN=VALUE`.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Deserializer, Value as Json};
use url::form_urlencoded;
use weir_exec::TableQuery;
use weir_planner::Secrets;

use super::http::{JSON_CONTENT_TYPE, Response, UNAVAILABLE};
use super::served_run::{ServedRun, ServedTable};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
/// The largest sum of `offset` and `limit`. The engine holds all rows up to the end of a page while it finds that page.
const MAX_PAGE_END: usize = 100_000;
/// How long a request waits for the engine, which answers only between batches.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn respond(run: &ServedRun, encoded_name: &str, query_string: &str) -> Response {
    let name = percent_decode_str(encoded_name).decode_utf8_lossy();
    let Some(table) = run.tables.iter().find(|table| table.name == name) else {
        let names: Vec<&str> = run.tables.iter().map(|table| table.name.as_str()).collect();
        let line =
            format!("no such table; the `let`s that are tables, and that a pipeline reads: [{}]", names.join(", "));
        return Response::text("404 Not Found", &line);
    };
    let query = match parse_query(table, query_string) {
        Ok(query) => query,
        Err(why) => return Response::text("400 Bad Request", &why),
    };

    let limit = query.limit;
    let page_end = query.offset + limit;
    let page = match run.sampler.monitor.table(query, QUERY_TIMEOUT) {
        Ok(page) => page,
        Err(why) => return Response::text(UNAVAILABLE, &run.redact_and_truncate(&why)).with_header("Retry-After", 1),
    };

    let body = redact_rows(&format!("[{}]\n", page.rows.join(",\n")), table.has_maps, &run.secrets);
    let response = Response::ok(JSON_CONTENT_TYPE, body).with_header("X-Total-Count", page.total);
    let has_next_page = limit > 0 && page_end < page.total && page_end + limit <= MAX_PAGE_END;
    if has_next_page { response.with_header("Link", next_page_link(query_string, page_end)) } else { response }
}

/// An error is the text of a 400 response.
fn parse_query(table: &ServedTable, query_string: &str) -> Result<TableQuery, String> {
    let column_index = |name: &str| table.columns.iter().position(|column| column == name);
    let mut query = TableQuery { node: table.node, conditions: Vec::new(), offset: 0, limit: DEFAULT_LIMIT };
    for (name, value) in form_urlencoded::parse(query_string.as_bytes()) {
        let number_up_to = |max: usize| {
            let number = value.parse::<usize>().ok().filter(|number| *number <= max);
            number.ok_or_else(|| format!("`{name}` must be a whole number from 0 to {max}"))
        };
        match &*name {
            "limit" => query.limit = number_up_to(MAX_LIMIT)?,
            "offset" => query.offset = number_up_to(MAX_PAGE_END)?,
            // A leading dot lets a condition name a column that is called `limit` or `offset`.
            name => match column_index(name).or_else(|| column_index(name.strip_prefix('.')?)) {
                Some(column) => query.conditions.push((column, value.to_string())),
                None => return Err(format!("there is no column `{name}`; there are: {}", table.columns.join(", "))),
            },
        }
    }

    if query.offset + query.limit > MAX_PAGE_END {
        return Err(format!("pages reach only the first {MAX_PAGE_END} rows; narrow them with COLUMN=VALUE"));
    }
    Ok(query)
}

/// The value of a `Link` header that repeats the query with another offset.
fn next_page_link(query_string: &str, offset: usize) -> String {
    let other_parameters = form_urlencoded::parse(query_string.as_bytes()).filter(|(name, _)| name != "offset");
    let next = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(other_parameters)
        .append_pair("offset", &offset.to_string())
        .finish();
    format!("<?{next}>; rel=\"next\"")
}

/// Redacts each string value in `json`, and leaves the names of the columns alone. The keys of inner objects are
/// redacted only if the table `has_maps`, whose keys are data.
///
/// It goes string by string. Redacting the whole text would break its quoting, and parsing it would round its decimals.
fn redact_rows(json: &str, has_maps: bool, secrets: &Secrets) -> String {
    let mut out = String::with_capacity(json.len());
    let mut rest = json;
    let mut open_objects = 0;
    while let Some(start) = rest.find('"') {
        let mut strings = Deserializer::from_str(&rest[start..]).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else { break };
        let before = &rest[..start];
        open_objects += before.matches('{').count();
        open_objects -= before.matches('}').count();
        out.push_str(before);
        rest = &rest[start + strings.byte_offset()..];

        let is_name = rest.starts_with(':') && (open_objects == 1 || !has_maps);
        let shown = if is_name { text } else { secrets.redact(&text) };
        out.push_str(&Json::String(shown).to_string());
    }
    out + rest
}
