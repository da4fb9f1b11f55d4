//! Reads the text of a flow's file, or says what the file is instead: data, a folder, or text that is not UTF-8.
//!
//! An error is a message, usually with a hint on its second line.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use weir_connectors::meaning::has_data_extension;

/// The parser refuses a longer flow, so only one byte beyond this is read.
const MAX_BYTES: u64 = weir_dsl::MAX_FLOW_BYTES as u64;

pub(super) fn read(file: &Path) -> Result<String, String> {
    let name = file.display();
    if is_data_file(file) {
        let hint = format!("a flow reads it, as in: weir run -e 'source file({:?})'", name.to_string());
        return Err(format!("{name} is a data file, not a flow\nhint: {hint}"));
    }

    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {}", explain_io_error(file, &error)))?;
    if bytes.len() as u64 > MAX_BYTES {
        // The read may have ended within a character. The parser will refuse the text for its length.
        return Ok(String::from_utf8_lossy(&bytes).into_owned());
    }

    let not_utf8 = |valid_prefix: &[u8]| {
        let line = valid_prefix.split(|byte| *byte == b'\n').count();
        let hint = "save the flow as UTF-8, not as UTF-16 or a code page";
        format!("cannot read {name}: line {line} is not UTF-8 text\nhint: {hint}")
    };
    let text =
        String::from_utf8(bytes).map_err(|error| not_utf8(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?;
    // UTF-16 without a byte order mark passes for UTF-8, but has a NUL among its first two bytes.
    match text.find('\0') {
        Some(offset @ (0 | 1)) => Err(not_utf8(&text.as_bytes()[..offset])),
        _ => Ok(text),
    }
}

/// Whether the file has the extension of a data format or a compression, and does not parse as a flow.
fn is_data_file(file: &Path) -> bool {
    if !has_data_extension(file) {
        return false;
    }
    let parses_as_flow = || fs::read_to_string(file).is_ok_and(|text| weir_dsl::parse_syntax(&text).is_ok());
    file.metadata().is_ok_and(|metadata| metadata.is_file() && (metadata.len() > MAX_BYTES || !parses_as_flow()))
}

fn explain_io_error(file: &Path, error: &io::Error) -> String {
    let with_extension = file.with_extension("flow");
    match error.kind() {
        ErrorKind::IsADirectory => "it is a folder\nhint: name one .flow file".into(),
        ErrorKind::NotFound if with_extension.is_file() => {
            format!("there is no such file\nhint: did you mean {}?", with_extension.display())
        }
        ErrorKind::NotFound => {
            "there is no such file\nhint: give the path of a .flow file, or the flow itself after -e".into()
        }
        _ => error.to_string(),
    }
}
