//! The messages between weir and a worker. `worker.py` has the other side.
//!
//! A message is the lengths of its header and its body, as 64 little-endian bits each, then the header as JSON, and
//! then the body. Columns travel in a body, as an Arrow IPC stream of one batch.

use std::io::{self, ErrorKind, Read, Write};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use weir_planner::Type;
use weir_values::to_standard_arrow;

use super::declaration::Definition;

/// The first bytes that a worker writes. Whatever an interpreter's start-up has printed comes before them.
const GREETING: &[u8] = b"\0weir worker\0";
const MAX_BYTES_BEFORE_GREETING: usize = 64 << 10;
/// The most bytes in one reply.
const MAX_REPLY_BYTES: u64 = 1 << 30;
const CALLS_SCRIPT: &str = include_str!("calls.py");

/// The header of a worker's message.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Reply {
    /// The worker has finished a step, and the time limit starts again.
    Working,
    /// The function has been loaded.
    Ready,
    /// The body has the results, with a null for each row among the `failures`.
    Results { failures: Vec<(usize, String)> },
    /// The worker cannot go on. `message` is worded to follow the function's name, and `traceback` may be empty.
    Fault { message: String, hint: String, traceback: String },
}

/// The header of the first message, whose body is the content of the user's file.
pub(super) fn setup(definition: &Definition) -> Result<Json, ArrowError> {
    let schema = Schema::new(vec![Field::new("result", definition.result.standard_arrow(), true)]);
    let empty_stream = StreamWriter::try_new(Vec::new(), &schema)?.into_inner()?;
    Ok(json!({
        "calls": CALLS_SCRIPT,
        "function": definition.function,
        "parameters": definition.parameters.len(),
        "result_type": definition.result.to_string(),
        "result_schema": BASE64_STANDARD.encode(empty_stream),
        "timeout_seconds": definition.timeout.as_secs_f64(),
    }))
}

/// Makes the body of a call.
pub(super) fn encode_arguments(args: &[ArrayRef], types: &[Type]) -> Result<Vec<u8>, ArrowError> {
    let mut columns = Vec::new();
    let mut size = 4096;
    for (index, (arg, ty)) in args.iter().zip(types).enumerate() {
        let column = to_standard_arrow(arg, ty)?;
        size += column.to_data().get_slice_memory_size()? + column.len() / 8;
        columns.push((index.to_string(), column, true));
    }
    let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
    let mut writer = StreamWriter::try_new(Vec::with_capacity(size), &batch.schema())?;
    writer.write(&batch)?;
    writer.into_inner()
}

/// Reads the one column of a reply's body, without copying it. Arrow validates it.
pub(super) fn decode_results(mut body: Buffer, rows: usize) -> Result<ArrayRef, ArrowError> {
    match StreamDecoder::new().decode(&mut body)? {
        Some(batch) if batch.num_columns() == 1 && batch.num_rows() == rows => Ok(batch.column(0).clone()),
        _ => Err(ArrowError::IpcError(format!("they are not one column of {rows} rows"))),
    }
}

pub(super) fn send(worker: &mut impl Write, header: &Json, body: &[u8]) -> io::Result<()> {
    let header = header.to_string();
    let lengths = [header.len(), body.len()].map(|length| (length as u64).to_le_bytes());
    worker.write_all(&[lengths.as_flattened(), header.as_bytes()].concat())?;
    worker.write_all(body)
}

pub(super) fn skip_to_greeting(worker: &mut impl Read) -> io::Result<()> {
    let mut seen = Vec::new();
    while !seen.ends_with(GREETING) {
        if seen.len() > MAX_BYTES_BEFORE_GREETING {
            return Err(io::Error::new(ErrorKind::InvalidData, "the program does not answer as Python would"));
        }
        let mut byte = [0];
        worker.read_exact(&mut byte)?;
        seen.push(byte[0]);
    }
    Ok(())
}

/// Reads a reply's header and body. One that is malformed or too large is an error of the kind `InvalidData`.
pub(super) fn receive(worker: &mut impl Read) -> io::Result<(Reply, Buffer)> {
    let mut lengths = [[0; 8]; 2];
    worker.read_exact(lengths.as_flattened_mut())?;
    let [header_length, body_length] = lengths.map(u64::from_le_bytes);
    if header_length.saturating_add(body_length) > MAX_REPLY_BYTES {
        let why = format!("it is larger than the limit of {} GiB for one call", MAX_REPLY_BYTES >> 30);
        return Err(io::Error::new(ErrorKind::InvalidData, why));
    }

    let mut header = vec![0; header_length as usize];
    worker.read_exact(&mut header)?;
    let reply = serde_json::from_slice(&header).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
    let mut body = MutableBuffer::from_len_zeroed(body_length as usize);
    worker.read_exact(body.as_slice_mut())?;
    Ok((reply, body.into()))
}
