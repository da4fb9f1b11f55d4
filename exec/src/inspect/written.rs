//! The rows that a test writes out: given ones become a source's, and expected ones are paired with those found.

use std::sync::Arc;

use weir_planner::{Cell, Column, Expectation, GivenRow, Type};

use super::Difference;
use super::collector::{are_close, object, spell};
use crate::data::column::{Builder, Cells};
use crate::{Provenance, Slice};

/// Each row's origin and text.
struct Written(Vec<(String, String)>);

impl Provenance for Written {
    fn describe(&self, locator: u32) -> (String, String) {
        self.0.get(locator as usize).cloned().unwrap_or_default()
    }
}

fn push(cell: &Cell, builder: &mut Builder) {
    match cell {
        Cell::Null => builder.push_null(),
        Cell::Int(value) => builder.push_int(*value),
        Cell::Float(value) => builder.push_float(*value),
        Cell::Decimal(unscaled) => builder.push_decimal(*unscaled),
        Cell::Text(text) => builder.push_text(text.as_bytes()),
        Cell::List(elements) => {
            elements.iter().for_each(|element| push(element, &mut builder.children()[0]));
            builder.close();
        }
        Cell::Record(fields) => {
            fields.iter().zip(builder.children()).for_each(|(field, child)| push(field, child));
            builder.close();
        }
    }
}

pub fn slice(rows: &[GivenRow], columns: &[Column], file: &str) -> Slice {
    let mut builders: Vec<Builder> = columns.iter().map(|column| Builder::new(&column.ty, rows.len())).collect();
    let (mut locators, mut malformed) = (Vec::new(), Vec::new());
    for (locator, row) in (0u32..).zip(rows) {
        match &row.cells {
            Ok(cells) => {
                cells.iter().zip(&mut builders).for_each(|(cell, builder)| push(cell, builder));
                locators.push(locator);
            }
            Err(why) => malformed.push((locator, why.clone())),
        }
    }
    let written = Written(rows.iter().map(|row| (format!("{file}:{}", row.line), row.raw.clone())).collect());
    Slice { columns: Builder::finish_all(builders), partition: 0, locators, malformed, provenance: Arc::new(written) }
}

/// As a collector would spell it.
fn spelt(cell: &Cell, ty: &Type) -> String {
    let mut builder = Builder::new(ty, 1);
    push(cell, &mut builder);
    spell([&Cells::new(&builder.finish())], 0).trim_end().into()
}

/// Gives each expected row a found row of its own. Rows may name different columns, so the first fit may not do.
struct Pairing<'a> {
    columns: &'a [Column],
    expected: Vec<Vec<Option<String>>>,
    found: Vec<Vec<&'a str>>,
    /// For each found row, the expected one that has it.
    owners: Vec<Option<usize>>,
}

impl Pairing<'_> {
    fn fits(&self, expected: usize, found: usize) -> bool {
        let is_same = |wanted: &str, cell: &str, column: &Column| {
            let numbers = || wanted.parse::<f64>().ok().zip(cell.parse::<f64>().ok());
            wanted == cell || (column.ty == Type::Float && numbers().is_some_and(|(a, b)| are_close(a, b)))
        };
        let mut cells = self.expected[expected].iter().zip(&self.found[found]).zip(self.columns);
        cells.all(|((wanted, cell), column)| wanted.as_deref().is_none_or(|wanted| is_same(wanted, cell, column)))
    }

    /// Finds a row for `expected`, if need be by moving another's owner on.
    fn place(&mut self, expected: usize, tried: &mut [bool]) -> bool {
        let mut fitting: Vec<usize> = (0..self.found.len()).filter(|found| self.fits(expected, *found)).collect();
        fitting.sort_by_key(|found| self.owners[*found].is_some());
        for found in fitting {
            let owner = self.owners[found];
            if !std::mem::replace(&mut tried[found], true) && owner.is_none_or(|owner| self.place(owner, tried)) {
                self.owners[found] = Some(expected);
                return true;
            }
        }
        false
    }
}

/// None if the rows that were `found` are the expected ones.
pub fn judge(expectation: &Expectation, columns: &[Column], found: &[String], file: &str) -> Option<Difference> {
    let spell_row = |row: &Vec<Option<Cell>>| -> Vec<Option<String>> {
        row.iter().zip(columns).map(|(cell, column)| cell.as_ref().map(|cell| spelt(cell, &column.ty))).collect()
    };
    let mut pairing = Pairing {
        columns,
        expected: expectation.rows.iter().map(spell_row).collect(),
        found: found.iter().map(|row| row.lines().collect()).collect(),
        owners: vec![None; found.len()],
    };
    let mut rows = Vec::new();
    for expected in 0..expectation.rows.len() {
        if !pairing.place(expected, &mut vec![false; found.len()]) {
            let cells = columns.iter().zip(&pairing.expected[expected]);
            let named = cells.filter_map(|(column, cell)| Some((column.name.as_str(), cell.as_deref()?)));
            rows.push(('-', object(named)));
        }
    }
    let missing = rows.len();
    let is_named: Vec<bool> =
        (0..columns.len()).map(|column| expectation.rows.iter().any(|row| row[column].is_some())).collect();
    let shows_all = !is_named.contains(&true);
    for (row, _) in pairing.found.iter().zip(&pairing.owners).filter(|(_, owner)| owner.is_none()) {
        let shown = (0..columns.len()).filter(|column| shows_all || is_named[*column]);
        rows.push(('+', object(shown.map(|column| (columns[column].name.as_str(), row[column])))));
    }
    let Expectation { stream, line, .. } = expectation;
    let title = format!(
        "{file}:{line}: `{stream}` has {missing} row(s) missing (-) and {} unexpected (+)",
        rows.len() - missing
    );
    (!rows.is_empty()).then_some(Difference { title, rows })
}
