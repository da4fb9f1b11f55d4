//! A chunk as each aggregate sees it, and the bytes by which its rows are ranked.

use std::sync::Arc;

use arrow::array::{BinaryArray, NullArray};
use weir_planner::{Aggregate, AggregateFunction as Function, Ranking};

use crate::data::chunk::{Added, Chunk};
use crate::data::codec::{encode_row, invert, put_int};
use crate::data::column::{Cells, Kind};

/// Each row's place in the order of arrival at its stage.
#[derive(Clone)]
pub enum Positions {
    From(i64),
    Each(Arc<[i64]>),
}

pub struct Inputs(pub(super) Vec<Input>);

pub struct Input {
    pub value: Cells,
    pub added: Added,
    pub is_ranked: bool,
    skips_nulls: bool,
    terms: Vec<(Cells, bool)>,
    prefers_later: bool,
    payload: Vec<Cells>,
    row_keys: Option<BinaryArray>,
    positions: Positions,
}

impl Inputs {
    pub fn new(aggregates: &[Aggregate], chunk: &Chunk, positions: Positions) -> Self {
        Inputs(aggregates.iter().map(|aggregate| Input::new(aggregate, chunk, positions.clone())).collect())
    }

    pub fn needs_positions(aggregate: &Aggregate) -> bool {
        ranking(aggregate).is_some()
    }
}

fn ranking(aggregate: &Aggregate) -> Option<Ranking> {
    let of_value = |ascending: Option<bool>| {
        let terms = aggregate.input.zip(ascending).into_iter().collect();
        Some(Ranking { terms, prefers_later: ascending.is_none(), payload: aggregate.input.into_iter().collect() })
    };
    match aggregate.function {
        Function::Min => of_value(Some(true)),
        Function::Max => of_value(Some(false)),
        Function::LastN(_) | Function::Lag => of_value(None),
        _ => aggregate.ranking().cloned(),
    }
}

/// Orders as the texts' first seven bytes do.
fn first_bytes(text: &str) -> i64 {
    (0..7).fold(0, |bits, at| bits << 8 | i64::from(text.as_bytes().get(at).copied().unwrap_or(0)))
}

impl Input {
    fn new(aggregate: &Aggregate, chunk: &Chunk, positions: Positions) -> Self {
        let (cells, ranking) = (|column: usize| Cells::new(&chunk.columns[column]), ranking(aggregate));
        let value = aggregate.input.map_or_else(|| Cells::new(&NullArray::new(0)), cells);
        Input {
            skips_nulls: value.has_nulls(),
            value,
            added: chunk.added(),
            is_ranked: ranking.is_some(),
            terms: ranking
                .iter()
                .flat_map(|r| &r.terms)
                .map(|(column, ascending)| (cells(*column), *ascending))
                .collect(),
            prefers_later: ranking.as_ref().is_some_and(|ranking| ranking.prefers_later),
            payload: ranking.map_or_else(Vec::new, |ranking| chunk.cells(&ranking.payload)),
            row_keys: chunk.row_keys().cloned(),
            positions,
        }
    }

    #[inline]
    pub fn skips(&self, row: usize) -> bool {
        self.skips_nulls && self.value.is_null(row)
    }

    #[inline(always)]
    fn position(&self, row: usize) -> i64 {
        match &self.positions {
            Positions::From(first) => first + row as i64,
            Positions::Each(positions) => positions[row],
        }
    }

    /// A number that is never smaller for a better row. It settles most contests without [`Input::rank`].
    #[inline(always)]
    pub fn lead(&self, row: usize) -> i64 {
        let (value, ascending) = match self.terms.first() {
            None if self.row_keys.is_some() => return 0,
            None => (self.position(row), !self.prefers_later),
            Some((cells, _)) if cells.is_null(row) => return i64::MIN,
            Some((Cells { kind: Kind::Text(text), .. }, ascending)) => (first_bytes(text.value(row)), *ascending),
            Some((cells, ascending)) => {
                (cells.ordinal(row).clamp((-i64::MAX).into(), i64::MAX.into()) as i64, *ascending)
            }
        };
        if ascending { -value } else { value }
    }

    /// Appends bytes that are smaller for a better row: the terms, then what breaks ties. Returns where the terms end.
    #[inline]
    pub fn rank(&self, row: usize, out: &mut Vec<u8>) -> usize {
        for (cells, ascending) in &self.terms {
            out.push(cells.is_null(row).into());
            let start = out.len();
            cells.encode(row, out);
            if !ascending {
                invert(&mut out[start..]);
            }
        }
        let terms_end = out.len();
        match &self.row_keys {
            Some(keys) => out.extend_from_slice(keys.value(row)),
            None => put_int(self.position(row), out),
        }
        if self.prefers_later {
            invert(&mut out[terms_end..]);
        }
        terms_end
    }

    #[inline]
    pub fn payload(&self, row: usize, out: &mut Vec<u8>) {
        encode_row(&self.payload, row, out);
    }
}
