//! The exports of `weir_connectors` in release 0.1.0.
//!
//! Never edit this file to make a change pass: it stands for callers whose code we cannot edit. See `main.rs`.

use std::path::{Path, PathBuf};

use url::Url;
use weir_connectors::meaning::{Compression, Database, Format, delimiters, input_files, one_file};
use weir_connectors::{Builtin, SameInput, WithoutSinks, post_json};
use weir_dsl::Diagnostic;
use weir_exec::Connectors;
use weir_planner::{Catalog, Options, Source, Value};

use crate::{CloneAndDebug, SendAndSync};

type Checked<T> = Result<T, Diagnostic>;

const _: Builtin = Builtin;
const _: WithoutSinks = WithoutSinks;
const _: fn(PathBuf) -> SameInput = SameInput::new;
const _: fn(&Source) -> bool = SameInput::ends;
const _: fn(&str, &str, Option<&str>, String) -> Result<(), String> = post_json;

// The module `meaning`.

const _: fn(&Value) -> Checked<PathBuf> = one_file;
const _: fn(&Value) -> Checked<(PathBuf, Option<String>)> = input_files;
const _: fn(&Options, Format, bool) -> Checked<String> = delimiters;

public_fields!(Database { url: Url, user: String, password: String, tls: bool });
const _: fn(&Options) -> Checked<Database> = Database::of;

// Both enums were non-exhaustive, so no caller could match them without a wildcard, and they may gain variants.
const _: [Format; 4] = [Format::Csv, Format::Tsv, Format::Json, Format::Parquet];
const _: [Compression; 2] = [Compression::Gzip, Compression::Zstd];

const _: [(&str, Format); 3] = Format::TEXT;
const _: fn(&Options) -> Checked<Format> = Format::of_file;
const _: fn(&Path) -> Option<Format> = Format::of_path;
const _: fn(Format) -> u8 = Format::delimiter;
const _: fn(&Path) -> Option<Compression> = Compression::of_path;

implemented!(Catalog: Builtin, WithoutSinks);
implemented!(Connectors: Builtin, SameInput);
implemented!(CloneAndDebug: Format);
implemented!(Copy: Format, Compression);
implemented!(PartialEq: Format, Compression);
implemented!(SendAndSync: WithoutSinks, Database);
