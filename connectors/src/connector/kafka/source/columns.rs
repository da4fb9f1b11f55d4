//! Says where each of a source's columns comes from: the row that a message holds, or the message's metadata.
//!
//! A column is metadata if it is called `_key`, `_timestamp`, `_partition` or `_offset`.

use weir_exec::column::Builder;
use weir_planner::{Field, Options, Source, Type};
use weir_values::TIME_RANGE;

use super::messages::Message;
use crate::descriptor::Checked;
use crate::format::DecodeResult;
use crate::format::message::{PayloadColumns, key};

/// The part of a message's metadata that fills a column.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MetadataKind {
    Key,
    Timestamp,
    Partition,
    Offset,
}

/// Whether a declared column is filled from the messages' metadata.
pub(crate) fn is_metadata(field: &Field) -> bool {
    MetadataKind::named(&field.name).is_some()
}

impl MetadataKind {
    /// The metadata that a column with this `name` holds, with the column's usual type.
    fn named(name: &str) -> Option<(MetadataKind, Type)> {
        match name {
            "_key" => Some((MetadataKind::Key, Type::String)),
            "_timestamp" => Some((MetadataKind::Timestamp, Type::Timestamp)),
            "_partition" => Some((MetadataKind::Partition, Type::Int)),
            "_offset" => Some((MetadataKind::Offset, Type::Int)),
            _ => None,
        }
    }

    /// The metadata that a declared column's name asks for, if any. It is an error if the column's type does not fit.
    fn of(field: &Field, options: &Options) -> Checked<Option<MetadataKind>> {
        let Some((kind, ty)) = MetadataKind::named(&field.name) else { return Ok(None) };
        let fits = if kind == MetadataKind::Key { !key::is_written_as_json(&field.ty) } else { field.ty == ty };
        if !fits {
            let message = format!("`{}` comes from Kafka, and cannot be of type {}", field.name, field.ty);
            return Err(options.span.error(message, format!("declare it as `{}: {ty}`", field.name)));
        }
        Ok(Some(kind))
    }

    /// Appends this metadata of `message` to a column that is declared as `field`.
    pub(crate) fn push(self, message: Message, partition: u32, field: &Field, into: &mut Builder) -> DecodeResult<()> {
        match self {
            MetadataKind::Partition => into.push_int(partition.into()),
            MetadataKind::Offset => into.push_int(message.offset),
            MetadataKind::Key => match message.key {
                Some(bytes) if field.ty.is_bytes() => into.push_bytes(bytes),
                Some(text) => key::push_text(text, field, into)?,
                None => key::push_null(field, into)?,
            },
            MetadataKind::Timestamp => match message.timestamp.map(|millis| millis.saturating_mul(1000)) {
                Some(micros) if TIME_RANGE.contains(&micros) => into.push_int(micros),
                Some(_) => return Err("`_timestamp` lies outside the years 0000 to 9999".into()),
                None => key::push_null(field, into)?,
            },
        }
        Ok(())
    }
}

/// One column of the source's schema.
pub(crate) struct DeclaredColumn {
    pub field: Field,
    /// Its index among the source's columns.
    pub index: usize,
    /// Whether the flow reads it. A column that is not used is not decoded.
    pub used: bool,
}

impl DeclaredColumn {
    /// The type of the column's array, which is `Null` if the column is not used.
    pub(crate) fn ty(&self) -> &Type {
        if self.used { &self.field.ty } else { &Type::Null }
    }
}

/// A source's columns, divided by where they come from.
pub(crate) struct ColumnMapping {
    /// The fields that the format's reader is to decode.
    pub payload_columns: PayloadColumns,
    /// The columns that the reader decodes, one for each field of `payload_columns` and in the same order.
    pub values: Vec<DeclaredColumn>,
    pub metadata: Vec<MetadataColumn>,
}

/// A column that is filled from the messages' metadata.
pub(crate) struct MetadataColumn {
    pub kind: MetadataKind,
    pub column: DeclaredColumn,
}

/// What a source's options and schema say of its columns, before it is known which of them the flow uses.
pub(crate) struct ColumnOptions {
    /// The names in `key:`.
    key: Vec<String>,
    /// Whether the source has `key_format: text`.
    has_text_keys: bool,
    /// For each declared column, the metadata that fills it. It is None for a column that is read from the row.
    metadata: Vec<Option<MetadataKind>>,
}

impl ColumnOptions {
    pub(crate) fn parse(options: &Options, fields: &[Field]) -> Checked<ColumnOptions> {
        let key = key::column_names(options)?;
        let key_format = options.read("key_format", |value| value.one_of("key format", &[("text", ())]))?;
        let metadata = fields.iter().map(|field| MetadataKind::of(field, options)).collect::<Checked<_>>()?;
        Ok(ColumnOptions { key, has_text_keys: key_format.is_some(), metadata })
    }

    /// Divides the columns of `source`, now that the planner has settled which of them are used.
    pub(crate) fn mapping(&self, source: &Source) -> ColumnMapping {
        let mut payload_columns = PayloadColumns {
            key_width: source.tombstones.then_some(self.key.len()),
            has_text_keys: self.has_text_keys,
            ..PayloadColumns::default()
        };
        let mut values = Vec::new();
        let mut metadata = Vec::new();
        for (index, (field, used)) in source.fields.iter().zip(&source.used).enumerate() {
            let declared = DeclaredColumn { field: field.clone(), index, used: *used };
            if let Some(kind) = self.metadata[index] {
                metadata.push(MetadataColumn { kind, column: declared });
                continue;
            }
            values.push(declared);
            payload_columns.push(field, *used, self.key.contains(&field.name));
        }
        ColumnMapping { payload_columns, values, metadata }
    }
}
