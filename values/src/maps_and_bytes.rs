//! The types `map(key, value)` and `bytes`, which are made of the other types.
//!
//! [`Type`] is a released enum, and cannot gain a variant. So a map is a list of entries, and a `bytes` value is a
//! record of one string, each marked by field names that start with a NUL. Keys, state and joins thus need to know
//! nothing of either. Whatever reads, writes or names a value must ask [`Type::as_map`] and [`Type::is_bytes`] before
//! it takes a type for a list or a record.
//!
//! Equal values have one form, so that they compare and group as equal:
//!
//! - A map's entries are sorted by key. No entry and no key is null, and no key comes twice.
//! - The string of a `bytes` value has two lower-case hexadecimal digits for each byte, and so sorts as the bytes do.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};

use crate::{Column, Type};

/// The names of the two fields of a map's entry. Checkpoints store types, so these names must not change.
pub const MAP_KEY: &str = "\0key";
pub const MAP_VALUE: &str = "\0value";
/// The name of the one field of a `bytes` value.
pub const BYTES_FIELD: &str = "\0bytes";

impl Type {
    #[doc(hidden)]
    pub fn map(key: Type, value: Type) -> Type {
        Type::List(Box::new(Type::Record(vec![Column::new(MAP_KEY, key), Column::new(MAP_VALUE, value)])))
    }

    #[doc(hidden)]
    pub fn bytes() -> Type {
        Type::Record(vec![Column::new(BYTES_FIELD, Type::String)])
    }

    /// Returns the types of the keys and of the values, if this is a map.
    #[doc(hidden)]
    pub fn as_map(&self) -> Option<(&Type, &Type)> {
        let Type::List(entry) = self else { return None };
        let Type::Record(columns) = &**entry else { return None };
        match &columns[..] {
            [key, value] if key.name == MAP_KEY && value.name == MAP_VALUE => Some((&key.ty, &value.ty)),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn is_bytes(&self) -> bool {
        matches!(self, Type::Record(columns) if matches!(&columns[..], [only] if only.name == BYTES_FIELD))
    }

    /// Returns the type of the elements, if this is a list and not a map.
    #[doc(hidden)]
    pub fn as_list(&self) -> Option<&Type> {
        match self {
            Type::List(element) if self.as_map().is_none() => Some(element),
            _ => None,
        }
    }

    /// Returns the fields, if this is a record and not `bytes`.
    #[doc(hidden)]
    pub fn as_record(&self) -> Option<&[Column]> {
        match self {
            Type::Record(columns) if !self.is_bytes() => Some(columns),
            _ => None,
        }
    }

    /// Whether a map may have keys of this type.
    #[doc(hidden)]
    pub fn is_map_key(&self) -> bool {
        matches!(self, Type::String | Type::Int)
    }

    /// Whether `test` holds for this type, or for any type within it.
    #[doc(hidden)]
    pub fn contains(&self, test: &impl Fn(&Type) -> bool) -> bool {
        test(self)
            || match self {
                Type::List(element) => element.contains(test),
                Type::Record(columns) => columns.iter().any(|column| column.ty.contains(test)),
                _ => false,
            }
    }

    /// Whether this type is or holds a map or `bytes`.
    #[doc(hidden)]
    pub fn has_map_or_bytes(&self) -> bool {
        self.contains(&|ty| ty.is_bytes() || ty.as_map().is_some())
    }
}

/// Returns the string by which a `bytes` value holds `bytes`.
pub fn bytes_to_digits(bytes: &[u8]) -> String {
    hex::encode(bytes)
}

/// Returns the bytes that the string of a `bytes` value stands for.
pub fn digits_to_bytes(digits: &str) -> Vec<u8> {
    // Only the arbitrary text behind a null can be anything but digits.
    hex::decode(digits).unwrap_or_default()
}

/// Returns the text of a `bytes` value, which is base64, from the string by which it is held.
pub fn digits_to_base64(digits: &str) -> String {
    STANDARD.encode(digits_to_bytes(digits))
}

/// The reverse of [`digits_to_base64`]. The padding may be left out. Returns `None` if `text` is not base64.
pub fn base64_to_digits(text: &[u8]) -> Option<String> {
    STANDARD_PAD_INDIFFERENT.decode(text).ok().map(hex::encode)
}
