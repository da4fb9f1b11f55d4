//! The `file` sink: chooses how a file is written, and writes a final table as text.

use std::io::Write;
use std::mem;
use std::path::PathBuf;

use weir_exec::{Destination, Error, Opening, Result, RowSink, Rows};
use weir_planner::{Column, Emit, Options, SinkInfo};

use super::lines::Lines;
use super::log_file::LogFile;
use super::parquet_file::ParquetFile;
use super::replacement::Replacement;
use super::{OPTIONS, Shape};
use crate::format::{Compression, Format};
use crate::{Checked, unchecked};

pub fn check(options: &Options) -> Checked<SinkInfo> {
    options.expect(1, &OPTIONS, r#"file("totals.csv")"#)?;
    Format::of_file(options)?;
    Ok(SinkInfo { by_key: false })
}

pub fn open(options: &Options, emit: Emit, columns: &[Column], opening: Opening) -> Result<Destination> {
    let (path, shape) = (options.positional[0].path().map_err(unchecked)?, Shape::new(columns, emit));
    let (format, is_final) = (Format::of_file(options).map_err(unchecked)?, shape.is_final());
    if format == Format::Parquet {
        if !is_final && opening.identity.is_some() {
            return Err(Error::outside(
                format!(
                    "with --state, rows are added to {} at each checkpoint, and Parquet cannot grow",
                    path.display()
                ),
                "write csv or json, or a table with `emit: final`",
            ));
        }
        return Ok(Destination::Direct(Box::new(ParquetFile::create(path, shape, opening.memory)?)));
    }
    let lines = Lines::new(shape, format, Compression::of_path(&path));
    if !is_final {
        let log = LogFile::new(path, &lines, &opening)?;
        return Ok(Destination::Published(Box::new(lines), Box::new(log)));
    }
    let file = Replacement::new(&path).map_err(Error::io("create", &path))?;
    Ok(Destination::Direct(Box::new(FinalText { header: lines.header(), lines, path, file })))
}

struct FinalText {
    lines: Lines,
    /// Empty once it is written.
    header: Vec<u8>,
    path: PathBuf,
    file: Replacement,
}

impl RowSink for FinalText {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        let failed = Error::io("write", &self.path);
        self.file.write_all(&mem::take(&mut self.header)).map_err(failed)?;
        self.lines.write_all(rows, |bytes| self.file.write_all(bytes)).map_err(failed)
    }

    fn finish(&mut self, complete: bool) -> Result<()> {
        if !complete {
            return Ok(());
        }
        self.write(&[])?;
        self.file.commit().map_err(Error::io("write", &self.path))
    }

    fn forgets(&self) -> bool {
        true
    }
}
