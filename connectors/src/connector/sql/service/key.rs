//! Matches a `lookup`'s key with a column of a table.
//!
//! A server's `=` is loose: MySQL takes "7up" for 7, and most of its collations take "A " for "a". So the server only
//! narrows the rows down, and weir decides. A key and a column's value are each brought to a canonical text, and match
//! if those are equal. That depends on the key alone, whichever others share its statement.

use uuid::Uuid;
use weir_exec::column::{Cells, Kind};
use weir_planner::Type;
use weir_values::{Zone, write_timestamp};

use crate::connector::sql::dialect::SqlDialect;
use crate::connector::sql::table::{TableColumn, TypeClass};
use crate::net::{Attempt, Failure};

/// The most digits in a MySQL decimal. It reads a longer number as a float.
const MAX_MYSQL_DIGITS: usize = 65;
/// The most digits in a declared PostgreSQL `numeric`.
const MAX_POSTGRES_DIGITS: usize = 1000;

/// A column of the table that one of the key's values is compared with.
pub(super) struct KeyColumn {
    pub column: TableColumn,
    dialect: SqlDialect,
    /// The zone in which the column's times are meant, if they have none of their own.
    zone: Zone,
}

impl KeyColumn {
    /// Fails if values of the type `ty` cannot be compared with the column's.
    pub(super) fn new(column: &TableColumn, ty: &Type, dialect: SqlDialect, zone: &Zone) -> Attempt<KeyColumn> {
        let is_comparable = match column.class {
            TypeClass::Int | TypeClass::Bits | TypeClass::Decimal => {
                ty.is_number() || matches!(ty, Type::String | Type::Bool | Type::Duration)
            }
            TypeClass::Bool => *ty == Type::Bool,
            TypeClass::Text | TypeClass::Other => true,
            TypeClass::Bytes => ty.is_bytes(),
            TypeClass::Date => *ty == Type::Date,
            TypeClass::LocalDateTime | TypeClass::Instant => *ty == Type::Timestamp,
            TypeClass::Float | TypeClass::Json => {
                return Err(Failure::permanent(
                    format!("`{}` is {}, whose values have no exact equality", column.name, column.declared_type),
                    "look rows up by a column of integers, decimals, text, dates or times",
                ));
            }
        };
        if !is_comparable && *ty != Type::Null {
            let why = format!("`{}` is {}, and the key's value for it is {ty}", column.name, column.declared_type);
            return Err(Failure::permanent(why, "cast the value in `key:`"));
        }
        Ok(KeyColumn { column: column.clone(), dialect, zone: zone.clone() })
    }

    /// The canonical text of a key's value. It is `None` if no value of the column can equal it.
    pub(super) fn text_of_key(&self, cells: &Cells, row: usize) -> Option<String> {
        let mut bytes = Vec::new();
        match (&cells.kind, self.column.class) {
            (Kind::Timestamp(instants), TypeClass::LocalDateTime) => {
                // Of two instants that share a local time, the column's value stands for the first.
                let local = self.zone.local(instants[row]);
                self.zone.instant(local).filter(|first| *first == instants[row])?;
                write_timestamp(local, &mut bytes);
            }
            // A `bytes` value is held as hexadecimal digits, which is also how the column is selected.
            (Kind::Record(fields), TypeClass::Bytes) => fields.first()?.1.write_text(row, &mut bytes),
            (Kind::Bool(values), TypeClass::Int | TypeClass::Bits | TypeClass::Decimal) => {
                bytes.push(if values.value(row) { b'1' } else { b'0' });
            }
            (Kind::Float(values), TypeClass::Int | TypeClass::Bits | TypeClass::Decimal) => {
                // This has no exponent, and adding zero turns −0.0 into 0.0.
                bytes = (values[row] + 0.0).to_string().into_bytes();
            }
            _ => cells.write_text(row, &mut bytes),
        }
        self.canonical(std::str::from_utf8(&bytes).ok()?).filter(|text| self.can_hold(text))
    }

    /// The canonical text of a value as the server prints it, or as weir writes it.
    pub(super) fn canonical(&self, text: &str) -> Option<String> {
        match self.column.class {
            TypeClass::Int | TypeClass::Bits | TypeClass::Decimal => canonical_number(text),
            TypeClass::LocalDateTime | TypeClass::Instant => {
                let time = text.strip_suffix('Z').or(text.strip_suffix("+00")).unwrap_or(text);
                Some(without_trailing_zeros(time).replace('T', " "))
            }
            _ => match self.column.type_name.as_str() {
                "uuid" => Uuid::try_parse(text).ok().map(|uuid| uuid.to_string()),
                // These types pad their values with spaces, which are no part of them.
                "char" | "bpchar" => Some(text.trim_end_matches(' ').to_string()),
                _ => Some(text.to_string()),
            },
        }
    }

    /// Leaves out the values that would make the server fail the statement, or compare all its keys in another way.
    fn can_hold(&self, canonical: &str) -> bool {
        let is_mysql = self.dialect == SqlDialect::MySql;
        match self.column.class {
            TypeClass::Int | TypeClass::Bits => {
                canonical.parse::<i64>().is_ok() || (is_mysql && canonical.parse::<u64>().is_ok())
            }
            TypeClass::Decimal => {
                let digits = canonical.bytes().filter(u8::is_ascii_digit).count();
                digits <= if is_mysql { MAX_MYSQL_DIGITS } else { MAX_POSTGRES_DIGITS }
            }
            TypeClass::Date | TypeClass::LocalDateTime | TypeClass::Instant => {
                canonical.starts_with(|first: char| first.is_ascii_digit())
            }
            _ => is_mysql || !canonical.contains('\0'),
        }
    }

    /// The literal for a text that [`KeyColumn::text_of_key`] gave.
    pub(super) fn literal(&self, canonical: &str) -> String {
        match self.column.class {
            // In quotes, MySQL may compare it as a float. It has only digits, a sign and a point.
            TypeClass::Int | TypeClass::Bits | TypeClass::Decimal => canonical.to_string(),
            TypeClass::Bytes => {
                let mut literal = Vec::new();
                self.dialect.write_bytes_literal(canonical, &mut literal);
                String::from_utf8_lossy(&literal).into_owned()
            }
            _ => self.dialect.literal(canonical),
        }
    }
}

/// Returns a plain decimal number without the zeros that do not count, or `None` if `text` is no such number.
fn canonical_number(text: &str) -> Option<String> {
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |unsigned| ("-", unsigned));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !unsigned.splitn(2, '.').all(is_digits) {
        return None;
    }
    Some(match without_trailing_zeros(unsigned).trim_start_matches('0') {
        "" => "0".to_string(),
        fraction if fraction.starts_with('.') => format!("{sign}0{fraction}"),
        digits => format!("{sign}{digits}"),
    })
}

/// Drops the zeros at the end of a fraction, and the point if nothing is left after it.
fn without_trailing_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}
