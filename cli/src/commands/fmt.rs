//! `weir fmt`: rewrites flows in the usual layout. A file is replaced whole, or not at all.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use weir::internal::FlowText;

use crate::failure::{FAILED, Failure};
use crate::flow::read_text;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The flows' files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Change nothing; name the files that would change, and exit with 1 if there are any
    #[arg(long)]
    check: bool,
}

/// Goes through all the files even if some fail, and then reports all failures with the highest of their exit codes.
pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let handle_file = if arguments.check { check_file } else { format_file };
    let failures: Vec<Failure> = arguments.files.iter().filter_map(|file| handle_file(file).err()).collect();

    let Some(code) = failures.iter().map(|failure| failure.code).max() else { return Ok(()) };
    let messages: Vec<&str> = failures.iter().map(|failure| failure.message.trim_end()).collect();
    Err(Failure { code, message: messages.join("\n") })
}

/// Fails with the number of the first line that formatting would change, if there is one.
fn check_file(file: &Path) -> Result<(), Failure> {
    let flow = read_text(file)?;
    let formatted = format_text(&flow)?;
    if formatted == flow.text {
        return Ok(());
    }
    let line_pairs = flow.text.split_inclusive('\n').zip(formatted.split_inclusive('\n'));
    let line = line_pairs.take_while(|(old, new)| old == new).count() + 1;
    Err(Failure::new(FAILED, format!("{}:{line}: not formatted", flow.name)))
}

fn format_file(file: &Path) -> Result<(), Failure> {
    let flow = read_text(file)?;
    let formatted = format_text(&flow)?;
    if formatted == flow.text {
        return Ok(());
    }
    replace_atomically(file, &formatted)
        .map_err(|error| Failure::new(FAILED, format!("cannot write {}: {error}", flow.name)))
}

fn format_text(flow: &FlowText) -> Result<String, Failure> {
    weir_dsl::format(&flow.text).map_err(|mut error| {
        // A diagnostic without a span is rendered without its file, and there may be several files.
        if error.span.is_none() {
            error.message = format!("{}: {}", flow.name, error.message);
        }
        Failure::wrong_flow(error.render("error", &flow.name, &flow.text))
    })
}

/// Writes `text` to a temporary file beside `file`, with the same permissions, and renames that over `file`.
fn replace_atomically(file: &Path, text: &str) -> io::Result<()> {
    // A symbolic link is followed, so that it goes on pointing at the flow.
    let file = file.canonicalize()?;
    let metadata = file.metadata()?;
    // A rename would replace a special or read-only file without complaint, so both are refused here.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }

    let folder = file.parent().unwrap_or(Path::new("."));
    let mut temporary = tempfile::Builder::new().prefix(".weir-").tempfile_in(folder)?;
    temporary.write_all(text.as_bytes())?;
    temporary.as_file().set_permissions(metadata.permissions())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&file)?;
    Ok(())
}
