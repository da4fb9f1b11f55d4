//! Translates file sources and sinks to tables of Flink's `filesystem` connector, with the jar's format `weir-file`.
//!
//! Every machine of the cluster must see a file under the same path.

use std::path::Path;

use weir_connectors::meaning::{self, Compression, input_files, one_file};
use weir_planner::{Options, Source, Value};

use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::formats::{DeclaredField, FormatColumn, JarFormat, READ_OPTIONS};
use super::query::Query;
use super::tables::FlinkTable;
use super::translator::Translator;
use crate::sql::MILLISECOND;

/// The name of the jar's format for files, with which the names of its options also start.
const FORMAT: &str = "weir-file";
const WILDCARDS: [char; 3] = ['*', '?', '['];

fn compression(path: &Value) -> Result<Option<Compression>> {
    Ok(Compression::of_path(Path::new(path.text()?)))
}

/// Reads a path from the flow, and makes it absolute.
pub(super) fn absolute_path(path: &Value) -> Result<String> {
    let path = path.path()?;
    Ok(std::path::absolute(&path).unwrap_or(path).display().to_string())
}

/// Escapes the characters that are special in Java's regular expressions.
fn escape_regex(text: &str) -> String {
    let mut result = String::new();
    for letter in text.chars() {
        if r"\.+*?()[]{}|^$&".contains(letter) {
            result.push('\\');
        }
        result.push(letter);
    }
    result
}

/// Converts a glob to a regular expression that matches the same paths.
fn glob_to_regex(glob: &str) -> String {
    let Some(at) = glob.find(WILDCARDS) else { return escape_regex(glob) };
    let (pattern, rest) = match &glob[at..] {
        rest if rest.starts_with("**/") => ("(.*/)?".into(), &rest[3..]),
        rest if rest.starts_with('*') => ("[^/]*".into(), &rest[1..]),
        rest if rest.starts_with('?') => ("[^/]".into(), &rest[1..]),
        rest => {
            let (opening, class) = rest.strip_prefix("[!").map_or(("[", &rest[1..]), |class| ("[^/", class));
            // A `]` at the start of a class stands for itself.
            let end =
                class.char_indices().skip(1).find(|(_, letter)| *letter == ']').map_or(class.len(), |(end, _)| end);
            (format!("{opening}{}]", escape_regex(&class[..end])), class.get(end + 1..).unwrap_or(""))
        }
    };
    format!("{}{pattern}{}", escape_regex(&glob[..at]), glob_to_regex(rest))
}

impl Translator<'_> {
    fn file_format<'o>(&self, options: &'o Options) -> Result<JarFormat<'o>> {
        if let name @ ("avro" | "debezium" | "lines") = meaning::file_format_name(options)? {
            return self.refuse(&format!("a file has no `format: {name}` there"), KEEP_ON_WEIR);
        }
        let kind = meaning::Format::of_file(options)?;
        if kind == meaning::Format::Parquet {
            return self.refuse("Flink's Parquet reader gives no row order, and needs Hadoop", "use CSV or JSON Lines");
        }
        let has_header = options.read("header", Value::bool)?.unwrap_or(true);
        Ok(JarFormat { options, kind, option_prefix: FORMAT, has_header })
    }

    /// Sets the table's path to `location`, and its format. `path` is the value in the flow that `location` comes from.
    fn set_path(&self, path: &Value, location: &Path, table: &mut FlinkTable) -> Result<()> {
        table.set("path", self.mask_derived(path.text()?, "URL", format!("file://{}", location.display())));
        table.set("format", FORMAT);
        Ok(())
    }

    /// Sets the path, format and columns of a source's `table`. Returns a query of the columns, ordered by line number.
    fn declare_file_columns(&self, source: &Source, location: &Path, table: &mut FlinkTable) -> Result<Query> {
        let options = &source.options;
        let path = &options.positional[0];
        self.refuse_other_options(options, &[&READ_OPTIONS[..], &["key", "follow"]].concat())?;
        if compression(path)? == Some(Compression::Zstd) {
            return self.refuse("Flink's file source has no Zstandard", "compress with gzip");
        }
        if !source.bounded {
            return self.refuse(
                "Flink sees new files, but never what is added to one",
                "remove `follow`, or send the lines to Kafka",
            );
        }
        self.set_path(path, location, table)?;
        let fields: Vec<_> = DeclaredField::all_of(source).collect();
        let format = self.file_format(options)?;
        let mut columns =
            self.declare_format_columns(&format, path.text()?, &fields, &[FormatColumn::Arrival], table)?;
        Ok(Query { order: columns.split_off(fields.len()), columns, ..Query::default() })
    }

    /// Fills in the `table` of a file source, and returns a query of its columns, without a `FROM` yet.
    pub(super) fn file_source(&mut self, source: &Source, table: &mut FlinkTable) -> Result<Query> {
        let path = &source.options.positional[0];
        let (location, glob) = input_files(path)?;
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '_']));
        if is_hidden(&location) || glob.as_ref().is_some_and(|glob| is_hidden(Path::new(glob))) {
            return self.refuse("Flink passes over a name that starts with `.` or `_`", "rename it");
        }
        if glob.is_none() && location.is_dir() {
            return self.refuse("this path is a folder", "read its files with a glob such as \"folder/*.csv\"");
        }
        table.set("connector", "filesystem");
        let mut query = self.declare_file_columns(source, &location, table)?;
        if let Some(glob) = glob {
            let pattern =
                format!("{}/{}", escape_regex(location.to_string_lossy().trim_end_matches('/')), glob_to_regex(&glob));
            table.set("source.path.regex-pattern", self.mask_derived(path.text()?, "regular expression", pattern));
            // Rows are ordered by their file's path first, and each file is a partition.
            query.order.insert(0, table.add_column("_file", "STRING METADATA FROM 'file.path' VIRTUAL"));
            if !self.streaming {
                query.source_partition = Some(query.order[0].clone());
            }
            self.warn(
                "a glob passes over names that start with `_`, and is no error if it matches nothing",
                "check the names",
            );
        }
        Ok(query)
    }

    /// Creates a table of the jar's `weir-lookup` connector, which holds the source's file in memory. Returns a query
    /// of it.
    pub(super) fn lookup_file(&mut self, source: &Source, refresh_ms: Option<i64>) -> Result<Query> {
        let (path, None) = input_files(&source.options.positional[0])? else {
            return self.refuse("a live stream can look up only one file there", "name the file without a glob");
        };
        let mut table = FlinkTable::default();
        table.set("connector", "weir-lookup");
        if let Some(refresh_ms) = refresh_ms {
            table.set("refresh-ms", refresh_ms);
        }
        let query = self.declare_file_columns(source, &path, &mut table)?;
        Ok(Query { from: self.create_table(&self.source_table_name(), table)?, ..query })
    }

    /// Sets the options of a file sink's `table`.
    pub(super) fn file_sink(&mut self, options: &Options, table: &mut FlinkTable) -> Result<()> {
        self.refuse_other_options(options, &["format", "emit", "key", "expire", "roll_size", "roll_every"])?;
        let path = &options.positional[0];
        if compression(path)?.is_some() {
            return self.refuse("files are not compressed there", KEEP_ON_WEIR);
        }
        table.set("connector", "filesystem");
        self.set_path(path, &one_file(path)?, table)?;
        self.file_format(options)?.set_sink_options(table);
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
        assert_eq!(glob_to_regex("**/a+b-*.c?v"), r"(.*/)?a\+b-[^/]*\.c[^/]v");
        assert_eq!(glob_to_regex("[!a-c][]x].json"), r"[^/a-c][\]x]\.json");
    }
}
