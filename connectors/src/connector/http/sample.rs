//! Infers the columns of an API from its first page that has rows.

use weir_exec::{Error, Opening, Result};
use weir_planner::Options;

use super::HttpSourceOptions;
use super::page_fetcher::PageFetcher;
use crate::descriptor::{Sample, SourceConnector, into_runtime_error};
use crate::format::infer::infer_json_rows;
use crate::format::{Dialect, Format};
use crate::net::http::{HttpClient, HttpEndpoint};

const MAX_ROWS: usize = 1000;
const MAX_EMPTY_PAGES: usize = 10;

pub(super) fn sample(options: &Options, opening: &Opening) -> Result<Sample> {
    let source = HttpSourceOptions::parse(options, Some(Vec::new()), opening.settings).map_err(into_runtime_error)?;
    let retrier = source.endpoint.retrier("http source", opening.host);
    let endpoint = HttpEndpoint { follows_redirects: true, ..source.endpoint };
    let client = HttpClient::new(endpoint).map_err(|why| retrier.error(why))?;
    let mut pages = PageFetcher::new(client, retrier, source.paging);
    let name = format!("the reply of {}", pages.server);

    for _ in 0..MAX_EMPTY_PAGES {
        let page = pages.fetch()?;
        if !page.rows.is_empty() {
            let rows = page.rows.iter().take(MAX_ROWS).map(String::as_bytes);
            let fields = infer_json_rows(rows, &Dialect::plain(Format::Json), &Sample::time_format(opening));
            return fields.map(Sample::of).map_err(|unreadable| {
                let hint = "each row must be an object; `rows:` says where in the reply they are";
                Error::outside(format!("{name} {}", unreadable.problem), hint)
            });
        }
        if page.is_last {
            break;
        }
    }
    let hint = "check the URL, or declare the columns: { name: type, … }";
    Err(Error::outside(format!("{name} has no rows to infer columns from"), hint))
}
