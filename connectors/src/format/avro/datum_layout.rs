//! Finds where datums end, and how much memory they would take once decoded, without decoding them.
//!
//! `arrow-avro` trusts its input. It expands a named type at each use, gives a null as much memory as the value that
//! is missing, and loops over any count of items that take no bytes. So a short schema or datum can ask for gigabytes.
//! Every schema and datum is therefore checked against the limits here before `arrow-avro` sees it. The scan
//! itself never visits a value that takes no bytes, so its cost follows the length of the datum.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::DecodeResult;
use super::encoding::take_long;
use super::normalize::{MAX_SCHEMA_DEPTH, too_deep};

/// The limit on the types in a schema, where a named type counts at each use.
const MAX_TYPES: usize = 20_000;
/// The limit on the decoded size of the datums that are decoded together.
const MAX_DECODED_BYTES: usize = 256 << 20;
/// How many more array and map items than bytes a datum may have. Only nulls and the like take no bytes.
pub(super) const MAX_EMPTY_ITEMS: usize = 1000;
/// An estimate of the memory that any value takes in a column, apart from its text.
const CELL_BYTES: usize = 8;

/// How the values of one Avro type are encoded.
enum TypeEncoding {
    /// Every value has this many bytes: a `null`, `boolean`, `float`, `double` or `fixed`.
    Fixed(usize),
    /// An `int`, a `long`, or the index of an enum's symbol.
    Varint,
    /// A length, and then that many bytes: a `string` or `bytes`.
    Bytes,
    Record {
        fields: Vec<Arc<DatumLayout>>,
        /// The fields that take any bytes, which are all that a scan has to visit.
        fields_with_bytes: Vec<Arc<DatumLayout>>,
    },
    Union(Vec<Arc<DatumLayout>>),
    Array(Arc<DatumLayout>),
    Map(Arc<DatumLayout>),
}

/// The encoding of one Avro type, with estimates of the memory that its values take once decoded.
pub(crate) struct DatumLayout {
    encoding: TypeEncoding,
    /// How many types it is made of, itself included.
    type_count: usize,
    /// How many levels of types are nested in it.
    depth: usize,
    /// Whether its values are encoded as nothing at all, as a null is.
    pub takes_no_bytes: bool,
    /// How many values that take no bytes one value can hold, itself included, without the items of arrays and maps.
    empty_values: usize,
    /// The decoded size of one value, without the items of its arrays and maps.
    pub base_bytes: usize,
    /// The most that one encoded byte can add to `base_bytes` by way of such items.
    max_expansion: usize,
}

impl DatumLayout {
    /// `schema` has been [normalized](super::normalize), so it has no namespaces and refers to nothing outside it.
    pub(crate) fn of(schema: &Json) -> DecodeResult<Arc<DatumLayout>> {
        layout_of(schema, &mut HashMap::new())
    }

    /// Fails if `datums` would take too much memory when they are decoded together.
    pub(crate) fn check_decoded_size<'a>(&self, datums: impl Iterator<Item = &'a [u8]> + Clone) -> DecodeResult<()> {
        let upper_bound = |datum: &[u8]| self.base_bytes.saturating_add(datum.len().saturating_mul(self.max_expansion));
        // Ordinary datums pass by their lengths alone, and so need no scan.
        if datums.clone().map(upper_bound).fold(0, usize::saturating_add) <= MAX_DECODED_BYTES {
            return Ok(());
        }

        let mut scanner =
            DatumScanner { rest: &[], items_left: 0, decoded_bytes_left: MAX_DECODED_BYTES, empty_values: 0 };
        for datum in datums {
            scanner.rest = datum;
            scanner.items_left = datum.len() + MAX_EMPTY_ITEMS;
            scanner.charge(self.base_bytes)?;
            scanner.skip_value(self)?;
        }
        Ok(())
    }

    /// The layouts of a record's fields. Any other type has none.
    pub(super) fn fields(&self) -> &[Arc<DatumLayout>] {
        match &self.encoding {
            TypeEncoding::Record { fields, .. } => fields,
            _ => &[],
        }
    }

    /// `name_bytes` is the text that the schema may add to each decoded value: an enum's longest symbol, or the names
    /// of a record's fields, which appear when the record is written as JSON.
    fn new(encoding: TypeEncoding, name_bytes: usize) -> DecodeResult<Arc<DatumLayout>> {
        let inner: &[Arc<DatumLayout>] = match &encoding {
            TypeEncoding::Record { fields: layouts, .. } | TypeEncoding::Union(layouts) => layouts,
            TypeEncoding::Array(item) | TypeEncoding::Map(item) => std::slice::from_ref(item),
            TypeEncoding::Fixed(_) | TypeEncoding::Varint | TypeEncoding::Bytes => &[],
        };

        let type_count = inner.iter().map(|layout| layout.type_count).fold(1, usize::saturating_add);
        if type_count > MAX_TYPES {
            return Err(format!("it has more than {MAX_TYPES} types, counting a named one at each use"));
        }
        let depth = inner.iter().map(|layout| layout.depth + 1).max().unwrap_or(0);
        if depth > MAX_SCHEMA_DEPTH {
            return Err(too_deep());
        }

        let takes_no_bytes = match &encoding {
            TypeEncoding::Fixed(size) => *size == 0,
            TypeEncoding::Record { fields_with_bytes, .. } => fields_with_bytes.is_empty(),
            _ => false,
        };
        let inner_empty_values = inner.iter().map(|layout| layout.empty_values);
        let empty_values = match &encoding {
            _ if takes_no_bytes => type_count,
            TypeEncoding::Record { .. } => inner_empty_values.sum(),
            TypeEncoding::Union(_) => inner_empty_values.max().unwrap_or(0),
            _ => 0,
        };

        let inner_sizes = inner.iter().map(|layout| layout.base_bytes);
        let content_bytes = match &encoding {
            TypeEncoding::Fixed(size) => *size,
            TypeEncoding::Record { .. } => inner_sizes.fold(0, usize::saturating_add),
            TypeEncoding::Union(_) => inner_sizes.max().unwrap_or(0),
            TypeEncoding::Varint | TypeEncoding::Bytes | TypeEncoding::Array(_) | TypeEncoding::Map(_) => 0,
        };
        let base_bytes = content_bytes.saturating_add(CELL_BYTES + name_bytes);

        let inner_expansion = inner.iter().map(|layout| layout.max_expansion).max().unwrap_or(0);
        let max_expansion = match &encoding {
            // A count of a few bytes can stand for any number of such items.
            TypeEncoding::Array(item) if item.takes_no_bytes => usize::MAX,
            TypeEncoding::Array(item) | TypeEncoding::Map(item) => inner_expansion.max(item.base_bytes),
            _ => inner_expansion,
        };
        Ok(Arc::new(DatumLayout {
            encoding,
            type_count,
            depth,
            takes_no_bytes,
            empty_values,
            base_bytes,
            max_expansion,
        }))
    }
}

/// `named` has the layouts of the named types that have been defined so far, and gains those that `schema` defines.
fn layout_of(schema: &Json, named: &mut HashMap<String, Arc<DatumLayout>>) -> DecodeResult<Arc<DatumLayout>> {
    if let Some(branches) = schema.as_array() {
        let branches = branches.iter().map(|branch| layout_of(branch, named)).collect::<DecodeResult<Vec<_>>>()?;
        return DatumLayout::new(TypeEncoding::Union(branches), 0);
    }
    let ty = schema.as_str().or(schema["type"].as_str()).ok_or("it has a type that is not Avro's")?;
    let list = |key: &str| schema[key].as_array().ok_or_else(|| format!("one of its types lacks `{key}`"));
    let length = |text: &Json| text.as_str().map_or(0, str::len);
    let (encoding, name_bytes) = match ty {
        "null" => (TypeEncoding::Fixed(0), 0),
        "boolean" => (TypeEncoding::Fixed(1), 0),
        "float" => (TypeEncoding::Fixed(4), 0),
        "double" => (TypeEncoding::Fixed(8), 0),
        "int" | "long" => (TypeEncoding::Varint, 0),
        "string" | "bytes" => (TypeEncoding::Bytes, 0),
        "array" => (TypeEncoding::Array(layout_of(&schema["items"], named)?), 0),
        "map" => (TypeEncoding::Map(layout_of(&schema["values"], named)?), 0),
        "fixed" => (TypeEncoding::Fixed(schema["size"].as_u64().ok_or("one of its types lacks `size`")? as usize), 0),
        "enum" => (TypeEncoding::Varint, list("symbols")?.iter().map(length).max().unwrap_or(0)),
        "record" => {
            let fields = list("fields")?;
            let layouts = fields.iter().map(|field| layout_of(&field["type"], named));
            let layouts = layouts.collect::<DecodeResult<Vec<_>>>()?;
            let fields_with_bytes = layouts.iter().filter(|layout| !layout.takes_no_bytes).cloned().collect();
            (
                TypeEncoding::Record { fields: layouts, fields_with_bytes },
                fields.iter().map(|field| length(&field["name"])).sum::<usize>(),
            )
        }
        _ => return named.get(ty).cloned().ok_or_else(|| "it has a type that is not Avro's".into()),
    };
    let layout = DatumLayout::new(encoding, name_bytes)?;
    if let Some(name) = schema["name"].as_str() {
        named.insert(name.to_string(), Arc::clone(&layout));
    }
    Ok(layout)
}

/// What it would cost to decode the items of some arrays and maps.
pub(super) struct ItemCost {
    pub decoded_bytes: usize,
    /// How many values in the items take no bytes.
    pub empty_values: usize,
}

/// Advances `bytes` past one value of each of `layouts`, with no limit. Returns None if they hold no such values.
#[inline]
pub(super) fn skip_values(layouts: &[Arc<DatumLayout>], bytes: &mut &[u8]) -> Option<ItemCost> {
    let mut scanner =
        DatumScanner { rest: bytes, items_left: usize::MAX, decoded_bytes_left: usize::MAX, empty_values: 0 };
    for layout in layouts {
        scanner.skip_value(layout).ok()?;
    }
    let cost = ItemCost { decoded_bytes: usize::MAX - scanner.decoded_bytes_left, empty_values: scanner.empty_values };
    *bytes = scanner.rest;
    Some(cost)
}

/// The types that are encoded as blocks of items. Each item of a map starts with its key, which is a string.
#[derive(Clone, Copy, PartialEq)]
enum Collection {
    Array,
    Map,
}

/// Steps over encoded values and charges them to two budgets. It allocates nothing.
struct DatumScanner<'a> {
    /// The bytes that have not been scanned yet.
    rest: &'a [u8],
    /// How many more array and map items are allowed.
    items_left: usize,
    /// How much more memory the values may take once decoded.
    decoded_bytes_left: usize,
    /// How many values that take no bytes the items so far may hold.
    empty_values: usize,
}

impl DatumScanner<'_> {
    fn skip_value(&mut self, layout: &DatumLayout) -> DecodeResult<()> {
        match &layout.encoding {
            TypeEncoding::Fixed(size) => self.skip(*size),
            TypeEncoding::Varint => self.read_long().map(drop),
            TypeEncoding::Bytes => self.skip_bytes(),
            TypeEncoding::Record { fields_with_bytes, .. } => {
                fields_with_bytes.iter().try_for_each(|field| self.skip_value(field))
            }
            TypeEncoding::Union(branches) => {
                let branch = usize::try_from(self.read_long()?).ok().and_then(|index| branches.get(index));
                self.skip_value(branch.ok_or("a union has no such branch")?)
            }
            TypeEncoding::Array(item) => self.skip_blocks(item, Collection::Array),
            TypeEncoding::Map(item) => self.skip_blocks(item, Collection::Map),
        }
    }

    /// Skips an array or a map. Either is a series of blocks that each start with a count of items, up to a count of 0.
    fn skip_blocks(&mut self, item: &DatumLayout, collection: Collection) -> DecodeResult<()> {
        loop {
            let signed = self.read_long()?;
            let count = signed.unsigned_abs() as usize;
            if count == 0 {
                return Ok(());
            }
            // A negative count is followed by the block's size.
            if signed < 0 {
                self.read_long()?;
            }
            let left = self.items_left.checked_sub(count);
            self.items_left = left.ok_or_else(|| format!("a count of {count} items is more than the message holds"))?;
            self.charge(count.saturating_mul(item.base_bytes))?;
            self.empty_values = self.empty_values.saturating_add(count.saturating_mul(item.empty_values));
            if collection == Collection::Array && item.takes_no_bytes {
                continue;
            }
            for _ in 0..count {
                if collection == Collection::Map {
                    self.skip_bytes()?;
                }
                self.skip_value(item)?;
            }
        }
    }

    /// Counts `bytes` of decoded memory against the budget.
    fn charge(&mut self, bytes: usize) -> DecodeResult<()> {
        let left = self.decoded_bytes_left.checked_sub(bytes);
        self.decoded_bytes_left =
            left.ok_or_else(|| format!("its values would take more than {}MiB", MAX_DECODED_BYTES >> 20))?;
        Ok(())
    }

    fn skip_bytes(&mut self) -> DecodeResult<()> {
        let length = usize::try_from(self.read_long()?).unwrap_or(usize::MAX);
        self.skip(length)
    }

    fn skip(&mut self, length: usize) -> DecodeResult<()> {
        self.rest = self.rest.get(length..).ok_or("a value is longer than the rest of the message")?;
        Ok(())
    }

    fn read_long(&mut self) -> DecodeResult<i64> {
        take_long(&mut self.rest)
    }
}
