//! Files as a source: read once in name order, or followed as they grow. Each file is a partition.

mod bounded;
mod columns;
mod follow;
mod infer;
mod ledger;
mod parquet_file;
mod pattern;
mod shared_file;
mod tail;
mod text_file;

use std::path::Path;

use weir_exec::{Opening, Result, Source};
use weir_planner::{Field, Options, Settings, SourceInfo};

use crate::descriptor::{Checked, unchecked};
use crate::format::{Compression, Dialect, Format};
use crate::input::reading::Reading;
use bounded::Bounded;
use follow::Follow;
pub use infer::doubtful_columns;
pub use pattern::{Found, Pattern};

pub fn check(options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<SourceInfo> {
    options.expect(1, &[Dialect::OPTIONS.as_slice(), &["follow", "key"]].concat(), r#"file("sales-*.csv")"#)?;
    let path = &options.positional[0];
    let (pattern, format, follows) = (Pattern::new(path)?, Format::of_file(options)?, options.flag("follow")?);
    let dialect = Dialect::read(options, format)?;
    if follows && (format == Format::Parquet || Compression::of_path(Path::new(path.text()?)).is_some()) {
        return Err(path.span.error("only plain text can be followed", "remove `follow`, or follow a text file"));
    }
    if follows
        && dialect.encoding.is_some()
        && let Some(encoding) = options.get("encoding")
    {
        let hint = "pipe it from `tail -F` into `source stdin(encoding: …)`, or remove `follow`";
        return Err(encoding.span.error("a followed file must be UTF-8, so it takes no other `encoding:`", hint));
    }
    let fields = match declared {
        Some(fields) => fields,
        None => infer::fields(&pattern, &dialect, settings, path.span)?,
    };
    Ok(SourceInfo { fields, bounded: !follows, tombstones: false })
}

pub fn open(source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
    let pattern = Pattern::new(&source.options.positional[0]).map_err(unchecked)?;
    let mut reading = Reading::new(source, Format::of_file(&source.options).map_err(unchecked)?, &opening)?;
    if pattern.is_glob() {
        reading.column_search = Some(columns::column_search(pattern.clone(), reading.format.clone()));
    }
    match source.bounded {
        true => Ok(Box::new(Bounded::open(&pattern, reading, &opening)?)),
        false => Ok(Box::new(Follow::open(pattern, reading, &opening)?)),
    }
}
