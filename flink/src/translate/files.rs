//! Files, which every machine of the cluster must see under the same path.

use std::path::Path;

use weir_connectors::meaning::{self, Compression, input_files, one_file};
use weir_planner::{Options, Source, Value};

use super::formats::{Format, READ_OPTIONS};
use super::query::Query;
use super::tables::Table;
use super::{KEEP_ON_WEIR, Result, Translator};
use crate::sql::MILLISECOND;

const FORMAT: &str = "weir-file";
const WILDCARDS: [char; 3] = ['*', '?', '['];

fn compression(path: &Value) -> Result<Option<Compression>> {
    Ok(Compression::of_path(Path::new(path.text()?)))
}

fn escaped(text: &str) -> String {
    let special = |letter: char| r"\.+*?()[]{}|^$&".contains(letter).then_some('\\');
    text.chars().flat_map(|letter| special(letter).into_iter().chain([letter])).collect()
}

/// A glob as a regular expression.
fn glob_pattern(glob: &str) -> String {
    let Some(at) = glob.find(WILDCARDS) else { return escaped(glob) };
    let (pattern, rest) = match &glob[at..] {
        rest if rest.starts_with("**/") => ("(.*/)?".into(), &rest[3..]),
        rest if rest.starts_with('*') => ("[^/]*".into(), &rest[1..]),
        rest if rest.starts_with('?') => ("[^/]".into(), &rest[1..]),
        rest => {
            let (opening, class) = rest.strip_prefix("[!").map_or(("[", &rest[1..]), |class| ("[^/", class));
            let end =
                class.char_indices().skip(1).find(|(_, letter)| *letter == ']').map_or(class.len(), |(end, _)| end);
            (format!("{opening}{}]", escaped(&class[..end])), class.get(end + 1..).unwrap_or(""))
        }
    };
    format!("{}{pattern}{}", escaped(&glob[..at]), glob_pattern(rest))
}

impl Translator<'_> {
    fn file_format<'o>(&self, options: &'o Options) -> Result<Format<'o>> {
        if let name @ ("avro" | "debezium") = meaning::file_format_name(options)? {
            return self.refuse(&format!("a file has no `format: {name}` there"), KEEP_ON_WEIR);
        }
        let kind = meaning::Format::of_file(options)?;
        if kind == meaning::Format::Parquet {
            return self.refuse("Flink's Parquet reader gives no row order, and needs Hadoop", "use CSV or JSON Lines");
        }
        Ok(Format { options, kind, prefix: FORMAT, has_header: options.read("header", Value::bool)?.unwrap_or(true) })
    }

    fn set_path(&self, path: &Value, start: &Path, table: &mut Table) -> Result<()> {
        table.set("path", self.derived(path.text()?, "URL", format!("file://{}", start.display())));
        table.set("format", FORMAT);
        Ok(())
    }

    /// Gives the columns, and the line number as their order.
    fn file_rows(&self, source: &Source, start: &Path, table: &mut Table) -> Result<Query> {
        let (options, path) = (&source.options, &source.options.positional[0]);
        self.only(options, &[&READ_OPTIONS[..], &["key", "follow"]].concat())?;
        if compression(path)? == Some(Compression::Zstd) {
            return self.refuse("Flink's file source has no Zstandard", "compress with gzip");
        }
        if !source.bounded {
            return self.refuse(
                "Flink sees new files, but never what is added to one",
                "remove `follow`, or send the lines to Kafka",
            );
        }
        self.set_path(path, start, table)?;
        let fields: Vec<_> = source.fields.iter().zip(source.used.iter().copied()).collect();
        let mut columns = self.read(&self.file_format(options)?, path.text()?, &fields, &["arrival"], table)?;
        Ok(Query { order: columns.split_off(fields.len()), columns, ..Query::default() })
    }

    pub(super) fn file_source(&mut self, source: &Source, table: &mut Table) -> Result<Query> {
        let path = &source.options.positional[0];
        let (start, glob) = input_files(path)?;
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '_']));
        if is_hidden(&start) || glob.as_ref().is_some_and(|glob| is_hidden(Path::new(glob))) {
            return self.refuse("Flink passes over a name that starts with `.` or `_`", "rename it");
        }
        if glob.is_none() && start.is_dir() {
            return self.refuse("this path is a folder", "read its files with a glob such as \"folder/*.csv\"");
        }
        table.set("connector", "filesystem");
        let mut query = self.file_rows(source, &start, table)?;
        if let Some(glob) = glob {
            let pattern = format!("{}/{}", escaped(start.to_string_lossy().trim_end_matches('/')), glob_pattern(&glob));
            table.set("source.path.regex-pattern", self.derived(path.text()?, "regular expression", pattern));
            query.order.insert(0, table.column("_file", "STRING METADATA FROM 'file.path' VIRTUAL"));
            query.partition = Some(query.order[0].clone()).filter(|_| !self.streaming);
            self.warn(
                "a glob passes over names that start with `_`, and is no error if it matches nothing",
                "check the names",
            );
        }
        Ok(query)
    }

    /// `refresh` is in milliseconds.
    pub(super) fn lookup_file(&mut self, source: &Source, refresh: Option<i64>) -> Result<Query> {
        let (path, None) = input_files(&source.options.positional[0])? else {
            return self.refuse("a live stream can look up only one file there", "name the file without a glob");
        };
        let mut table = Table::default();
        table.set("connector", "weir-lookup");
        refresh.into_iter().for_each(|refresh| table.set("refresh-ms", refresh));
        let query = self.file_rows(source, &path, &mut table)?;
        Ok(Query { from: self.create(&self.source_name(), table)?, ..query })
    }

    pub(super) fn file_sink(&mut self, options: &Options, table: &mut Table) -> Result<()> {
        self.only(options, &["format", "emit", "key", "expire", "roll_size", "roll_every"])?;
        let path = &options.positional[0];
        if compression(path)?.is_some() {
            return self.refuse("files are not compressed there", KEEP_ON_WEIR);
        }
        table.set("connector", "filesystem");
        self.set_path(path, &one_file(path)?, table)?;
        self.file_format(options)?.write(table);
        if let Some(bytes) = options.read("roll_size", Value::size)? {
            table.set("sink.rolling-policy.file-size", format!("{bytes} b"));
        }
        if let Some(micros) = options.read("roll_every", |every| every.duration(1))? {
            table.set("sink.rolling-policy.rollover-interval", format!("{} ms", (micros / MILLISECOND).max(1)));
        }
        self.warn(
            "this path is a folder of parts, which each run and each checkpoint adds to, with rows in no set order",
            "read all of its files",
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_become_patterns() {
        assert_eq!(glob_pattern("**/a+b-*.c?v"), r"(.*/)?a\+b-[^/]*\.c[^/]v");
        assert_eq!(glob_pattern("[!a-c][]x].json"), r"[^/a-c][\]x]\.json");
    }
}
