//! How much memory a datum would take once decoded, found before any of it is spent.
//!
//! `arrow-avro` trusts its input. It writes a named type out at each use, gives a null the room of the value that is
//! missing, and loops over a count of items that take no bytes. So a short schema or datum can ask for gigabytes.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::Outcome;
use super::normalize::{DEEPEST, too_deep};

/// In a schema whose named types are written out.
const MOST_TYPES: usize = 20_000;
/// Of the data that are decoded together.
const MOST_BYTES: usize = 256 << 20;
/// How many more items than bytes a datum may have. Only nulls and the like take none.
const FREE_ITEMS: usize = 1000;
/// How many more data than bytes a block may have. Only a record of nulls, or of no fields, takes no bytes.
const MAX_EMPTY_DATA: usize = 1 << 17;
/// About what any value takes in a column, beside its text.
const CELL_BYTES: usize = 8;

enum Kind {
    Fixed(usize),
    Number,
    /// A length, and so many bytes.
    Bytes,
    Record(Vec<Arc<Shape>>),
    Union(Vec<Arc<Shape>>),
    Array(Arc<Shape>),
    Map(Arc<Shape>),
}

pub struct Shape {
    kind: Kind,
    types: usize,
    depth: usize,
    takes_no_bytes: bool,
    /// What one value takes once decoded, without the items of its arrays and maps.
    width: usize,
    /// The most that one byte of a datum can add to that by way of such items.
    growth: usize,
}

impl Shape {
    /// `schema` has been [normalized](super::normalize), so it has no namespaces and refers to nothing outside it.
    pub fn of(schema: &Json) -> Outcome<Arc<Shape>> {
        read(schema, &mut HashMap::new())
    }

    /// Passes if `data` are safe to decode together.
    pub fn admit<'a>(&self, mut data: impl Iterator<Item = &'a [u8]> + Clone) -> Outcome<()> {
        let at_most = |datum: &[u8]| self.width.saturating_add(datum.len().saturating_mul(self.growth));
        // Everyday data pass by their lengths alone, and so are read only once.
        if data.clone().map(at_most).fold(0, usize::saturating_add) <= MOST_BYTES {
            return Ok(());
        }
        let mut walk = Walk { rest: &[], items: 0, room: MOST_BYTES };
        data.try_for_each(|datum| {
            (walk.rest, walk.items) = (datum, datum.len() + FREE_ITEMS);
            walk.spend(self.width)?;
            walk.value(self)
        })
    }

    /// Finds where each of the `count` data in a file's `block` ends. None unless they fill the block exactly.
    pub fn ends_in(&self, block: &[u8], count: usize) -> Option<Vec<u32>> {
        if count > block.len() + MAX_EMPTY_DATA {
            return None;
        }
        let items = block.len() + count.min(MAX_EMPTY_DATA) * FREE_ITEMS;
        let mut walk = Walk { rest: block, items, room: usize::MAX };
        let mut ends = Vec::new();
        for _ in 0..count {
            walk.value(self).ok()?;
            ends.push((block.len() - walk.rest.len()) as u32);
        }
        walk.rest.is_empty().then_some(ends)
    }

    /// `own_bytes` are those that the schema adds to each value, such as its fields' names when it is spelt as JSON.
    fn new(kind: Kind, own_bytes: usize) -> Outcome<Arc<Shape>> {
        let inner: &[Arc<Shape>] = match &kind {
            Kind::Record(shapes) | Kind::Union(shapes) => shapes,
            Kind::Array(item) | Kind::Map(item) => std::slice::from_ref(item),
            Kind::Fixed(_) | Kind::Number | Kind::Bytes => &[],
        };
        let types = inner.iter().map(|shape| shape.types).fold(1, usize::saturating_add);
        if types > MOST_TYPES {
            return Err(format!("it has more than {MOST_TYPES} types, counting a named one at each use"));
        }
        let depth = inner.iter().map(|shape| shape.depth + 1).max().unwrap_or(0);
        if depth > DEEPEST {
            return Err(too_deep());
        }
        let widths = inner.iter().map(|shape| shape.width);
        let inner_growth = inner.iter().map(|shape| shape.growth).max().unwrap_or(0);
        let (takes_no_bytes, inner_width, growth) = match &kind {
            Kind::Fixed(size) => (*size == 0, *size, 0),
            Kind::Number | Kind::Bytes => (false, 0, 0),
            Kind::Record(fields) => {
                (fields.iter().all(|field| field.takes_no_bytes), widths.fold(0, usize::saturating_add), inner_growth)
            }
            Kind::Union(_) => (false, widths.max().unwrap_or(0), inner_growth),
            Kind::Array(item) if item.takes_no_bytes => (false, 0, usize::MAX),
            Kind::Array(item) | Kind::Map(item) => (false, 0, inner_growth.max(item.width)),
        };
        let width = inner_width.saturating_add(CELL_BYTES + own_bytes);
        Ok(Arc::new(Shape { kind, types, depth, takes_no_bytes, width, growth }))
    }
}

fn read(node: &Json, named: &mut HashMap<String, Arc<Shape>>) -> Outcome<Arc<Shape>> {
    if let Some(branches) = node.as_array() {
        let branches = branches.iter().map(|branch| read(branch, named)).collect::<Outcome<Vec<_>>>()?;
        return Shape::new(Kind::Union(branches), 0);
    }
    let ty = node.as_str().or(node["type"].as_str()).ok_or("it has a type that is not Avro's")?;
    let list = |key: &str| node[key].as_array().ok_or_else(|| format!("one of its types lacks `{key}`"));
    let length = |text: &Json| text.as_str().map_or(0, str::len);
    let (kind, own_bytes) = match ty {
        "null" => (Kind::Fixed(0), 0),
        "boolean" => (Kind::Fixed(1), 0),
        "float" => (Kind::Fixed(4), 0),
        "double" => (Kind::Fixed(8), 0),
        "int" | "long" => (Kind::Number, 0),
        "string" | "bytes" => (Kind::Bytes, 0),
        "array" => (Kind::Array(read(&node["items"], named)?), 0),
        "map" => (Kind::Map(read(&node["values"], named)?), 0),
        "fixed" => (Kind::Fixed(node["size"].as_u64().ok_or("one of its types lacks `size`")? as usize), 0),
        "enum" => (Kind::Number, list("symbols")?.iter().map(length).max().unwrap_or(0)),
        "record" => {
            let fields = list("fields")?;
            let shapes = fields.iter().map(|field| read(&field["type"], named));
            let shapes = shapes.collect::<Outcome<Vec<_>>>()?;
            (Kind::Record(shapes), fields.iter().map(|field| length(&field["name"])).sum::<usize>())
        }
        _ => return named.get(ty).cloned().ok_or_else(|| "it has a type that is not Avro's".into()),
    };
    let shape = Shape::new(kind, own_bytes)?;
    if let Some(name) = node["name"].as_str() {
        named.insert(name.to_string(), Arc::clone(&shape));
    }
    Ok(shape)
}

/// Steps over a datum, and allocates nothing.
struct Walk<'a> {
    rest: &'a [u8],
    /// How many more the datum may have.
    items: usize,
    /// In bytes, once decoded.
    room: usize,
}

impl Walk<'_> {
    fn value(&mut self, shape: &Shape) -> Outcome<()> {
        match &shape.kind {
            Kind::Fixed(size) => self.skip(*size),
            Kind::Number => self.number().map(drop),
            Kind::Bytes => self.bytes(),
            Kind::Record(fields) => fields.iter().try_for_each(|field| self.value(field)),
            Kind::Union(branches) => {
                let branch = usize::try_from(self.number()?).ok().and_then(|place| branches.get(place));
                self.value(branch.ok_or("a union has no such branch")?)
            }
            Kind::Array(item) => self.blocks(item, false),
            Kind::Map(item) => self.blocks(item, true),
        }
    }

    fn blocks(&mut self, item: &Shape, has_keys: bool) -> Outcome<()> {
        loop {
            let signed = self.number()?;
            let count = signed.unsigned_abs() as usize;
            if count == 0 {
                return Ok(());
            }
            // A negative count is followed by the block's size.
            if signed < 0 {
                self.number()?;
            }
            let left = self.items.checked_sub(count);
            self.items = left.ok_or_else(|| format!("a count of {count} items is more than the message holds"))?;
            self.spend(count.saturating_mul(item.width))?;
            for _ in 0..count {
                if has_keys {
                    self.bytes()?;
                }
                self.value(item)?;
            }
        }
    }

    fn spend(&mut self, bytes: usize) -> Outcome<()> {
        let left = self.room.checked_sub(bytes);
        self.room = left.ok_or_else(|| format!("its values would take more than {}MiB", MOST_BYTES >> 20))?;
        Ok(())
    }

    fn bytes(&mut self) -> Outcome<()> {
        let length = usize::try_from(self.number()?).unwrap_or(usize::MAX);
        self.skip(length)
    }

    fn skip(&mut self, length: usize) -> Outcome<()> {
        self.rest = self.rest.get(length..).ok_or("a value is longer than the rest of the message")?;
        Ok(())
    }

    fn number(&mut self) -> Outcome<i64> {
        take_number(&mut self.rest)
    }
}

/// Reads the number that `bytes` start with: seven bits in each byte, the lowest first, the sign in the lowest bit.
pub fn take_number(bytes: &mut &[u8]) -> Outcome<i64> {
    let last = bytes.iter().take(10).position(|byte| *byte < 0x80).ok_or("a number has no end")?;
    let (digits, rest) = bytes.split_at(last + 1);
    *bytes = rest;
    let bits = digits.iter().rev().fold(0_u64, |bits, byte| (bits << 7) | u64::from(byte & 0x7F));
    Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed())
}

/// The inverse of [`take_number`], for a length or a count.
pub fn put_count(count: usize, out: &mut Vec<u8>) {
    let mut rest = count * 2;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Avro's encoding of `bytes`: their length, and then they themselves.
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_count(bytes.len(), out);
    out.extend_from_slice(bytes);
}
