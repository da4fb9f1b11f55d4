//! A MySQL or PostgreSQL table as the service of a `lookup`. One statement asks for a group of keys.
//!
//! A statement that the server refuses is split in halves until a single key is to blame, so the others in its group
//! get the answers that they would get alone.

mod key;
mod query;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use arrow::array::ArrayRef;
use weir_exec::column::Cells;
use weir_exec::{Opening, Result, Service};
use weir_planner::{ColumnResults, OptionSpec, ServiceLookup};

use super::connection::{Connection, StatementError};
use super::endpoint::SqlEndpoint;
use crate::descriptor::{Checked, ServiceConnector};
use crate::net::{Attempt, one_line};
use crate::service::{Answer, Answers, ConnectionPool, MAX_KEY_BYTES};
use query::{KeyTexts, LookupQuery};

/// The checked options of a `lookup` by `mysql` or `postgres`.
pub(crate) struct SqlServiceOptions {
    endpoint: SqlEndpoint,
}

impl ServiceConnector for SqlServiceOptions {
    const OPTIONS: &[OptionSpec] =
        &[OptionSpec::target("table"), OptionSpec::harmless("tls"), OptionSpec::harmless("ca")];
    const EXAMPLE: &str = r#"postgres(env("DB_URL"), table: "customers", key: { id: customer_id })"#;

    fn parse(lookup: &ServiceLookup, timeout: Option<Duration>) -> Checked<Self> {
        let options = &lookup.options;
        let mut endpoint = SqlEndpoint::new(options)?;
        endpoint.timeout = timeout.unwrap_or(endpoint.timeout);

        if lookup.key_columns.is_empty() || lookup.key_columns.iter().any(|column| column.name.is_empty()) {
            let message = format!("`{}` needs `key:` to name the table's columns", options.kind);
            return Err(options.span.error(message, "for example: key: { id: customer_id }"));
        }
        if let Some(nested) = lookup.key_columns.iter().find(|column| column.ty.is_nested() && !column.ty.is_bytes()) {
            let message =
                format!("the key's value for `{}` is {}, which a table cannot look up", nested.name, nested.ty);
            return Err(options.span.error(message, "give each column a plain value, as in key: { a: x, b: y }"));
        }
        Ok(SqlServiceOptions { endpoint })
    }

    fn open(self, lookup: &ServiceLookup, opening: Opening) -> Result<Box<dyn Service>> {
        let endpoint = self.endpoint.clone();
        let pool = ConnectionPool::new(move || endpoint.connect(), self.endpoint.retrier(&opening), lookup.concurrency);
        let zone = &opening.settings.timezone;
        let query = pool.connect_now(|connection| LookupQuery::new(&mut **connection, &self.endpoint, lookup, zone))?;
        Ok(Box::new(TableService { pool, query, answers: Answers::new(&lookup.fields) }))
    }
}

struct TableService {
    pool: ConnectionPool<Box<dyn Connection>>,
    query: LookupQuery,
    answers: Answers,
}

/// A key to ask the server for.
struct AskedKey {
    texts: KeyTexts,
    /// Its rows among the batch's keys. There are several if those spell one value differently, as "7" and "07" do.
    rows: Vec<usize>,
}

impl Service for TableService {
    fn ask(&mut self, keys: &[ArrayRef], rows: usize) -> Result<ColumnResults> {
        let cells = Cells::all(keys);
        self.answers.begin(rows);
        self.pool.call_in_groups(rows, |connection, rows| {
            let keys = self.keys_to_ask(&cells, rows)?;
            if keys.is_empty() { Ok(()) } else { self.select_or_split(&mut **connection, &keys) }
        })?;
        self.answers.finish()
    }
}

impl TableService {
    /// Returns those of the keys in `rows` that the table may have, sorted by their texts.
    fn keys_to_ask(&self, cells: &[Cells], rows: Range<usize>) -> Result<Vec<AskedKey>> {
        let mut keys: BTreeMap<KeyTexts, Vec<usize>> = BTreeMap::new();
        for row in rows {
            let Some(texts) = self.query.key_to_ask(cells, row) else { continue };
            if texts.iter().map(String::len).sum::<usize>() > MAX_KEY_BYTES {
                self.answers.set(row, Answer::key_too_long())?;
            } else {
                keys.entry(texts).or_default().push(row);
            }
        }
        Ok(keys.into_iter().map(|(texts, rows)| AskedKey { texts, rows }).collect())
    }

    /// Asks for `keys`, which are sorted, in one statement. If that is refused, their halves are asked for in turn.
    fn select_or_split(&self, connection: &mut dyn Connection, keys: &[AskedKey]) -> Attempt<()> {
        // An earlier statement may have given some answers before it failed.
        for key in keys {
            self.answer(key, || Answer::Missing)?;
        }
        let sql = self.query.sql_for(&keys.iter().map(|key| &key.texts).collect::<Vec<_>>());
        let is_too_long = sql.len() > connection.max_statement_bytes();
        let refusal = if is_too_long {
            "the key is too long for a statement".to_string()
        } else {
            match self.select(connection, &sql, keys) {
                Ok(()) => return Ok(()),
                Err(StatementError::Refused(why)) => why,
                Err(StatementError::Other(failure)) => return Err(failure),
            }
        };

        let [key] = keys else {
            let (earlier, later) = keys.split_at(keys.len() / 2);
            self.select_or_split(connection, earlier)?;
            return self.select_or_split(connection, later);
        };
        // A statement that is refused before it reads any row has a key that the column's type cannot hold.
        if !is_too_long {
            match connection.execute(&format!("{sql} LIMIT 0")) {
                Ok(()) => {}
                Err(StatementError::Refused(_)) => return Ok(self.answer(key, || Answer::Missing)?),
                Err(StatementError::Other(failure)) => return Err(failure),
            }
        }
        Ok(self.answer(key, || Answer::Failed(one_line(&refusal)))?)
    }

    /// Runs `sql`, and makes each result row the answer to the one of `keys` that it has.
    fn select(
        &self,
        connection: &mut dyn Connection,
        sql: &str,
        keys: &[AskedKey],
    ) -> std::result::Result<(), StatementError> {
        let mut rows_found = vec![0_u64; keys.len()];
        connection.query(sql, &mut |row| {
            let index =
                self.query.key_of(row).and_then(|texts| keys.binary_search_by(|key| key.texts.cmp(&texts)).ok());
            let Some(index) = index else { return Ok(()) };
            rows_found[index] += 1;
            match rows_found[index] {
                1 => self.answer(&keys[index], || Answer::Json(self.query.answer_of(row)))?,
                2 => self.answer(&keys[index], Answer::several_rows)?,
                _ => {}
            }
            Ok(())
        })
    }

    fn answer(&self, key: &AskedKey, answer: impl Fn() -> Answer) -> Result<()> {
        key.rows.iter().try_for_each(|row| self.answers.set(*row, answer()))
    }
}
