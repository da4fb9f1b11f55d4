//! The operator of a `lookup` stage: it asks a service about each row's key, and appends the answer.
//!
//! A batch's distinct keys are asked together, so the calls overlap and the rows keep their order. Nothing is stored.

mod cache;

use std::collections::{BTreeMap, HashMap};

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use weir_planner::{ColumnResults, ServiceLookup, Type};

use super::failing_rows::FailingRows;
use super::{Checkpointed, Inspected, Operator, OperatorSetup, OutputCollector, Progress, column_types};
use crate::data::chunk::{Batch, Chunk};
use crate::data::codec::{NULL, decode_rows};
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::nodes::{PerPort, Port};
use crate::{Host, Result, Service};
use cache::AnswerCache;

/// The cache may take this share of the memory for state, as its divisor.
const CACHE_SHARE: usize = 8;

pub(crate) struct ServiceLookupOperator<'a> {
    plan: &'a ServiceLookup,
    service: Box<dyn Service>,
    cache: Option<AnswerCache>,
    answer_type: Type,
    failures: FailingRows<'a>,
    host: &'a dyn Host,
    /// For a table, the node's name, until a warning has used it.
    unwarned_name: Option<String>,
}

/// The answers for a batch's distinct keys.
struct Answers {
    records: ArrayRef,
    /// Why some keys have no answer, by their indexes.
    failures: HashMap<u32, String>,
}

impl<'a> ServiceLookupOperator<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, plan: &'a ServiceLookup) -> Result<Self> {
        let env = setup.env;
        Ok(ServiceLookupOperator {
            plan,
            service: env.connectors.service(plan, env.opening(None, None))?,
            cache: plan.cache.map(|max_age| AnswerCache::new(max_age, env.memory.state / CACHE_SHARE)),
            answer_type: Type::Record(plan.fields.iter().map(|field| field.column()).collect()),
            failures: FailingRows::rejecting_at_once(setup, Port::FIRST),
            host: &**env.host,
            unwarned_name: setup.node.is_table.then(|| setup.node.name()),
        })
    }

    /// Takes the answers for the encoded `keys` from the cache where it can, and from the service otherwise.
    fn answer(&mut self, keys: &[&[u8]], now: i64) -> Result<Answers> {
        let cached = |key: &&[u8]| Some(self.cache.as_ref()?.get(key, now)?.to_vec());
        let mut encoded: Vec<Option<Vec<u8>>> = keys.iter().map(cached).collect();
        let missing: Vec<usize> = (0..keys.len()).filter(|index| encoded[*index].is_none()).collect();

        let mut failures = HashMap::new();
        if !missing.is_empty() {
            let columns = decode_rows(missing.iter().map(|index| keys[*index]), &column_types(&self.plan.key_columns));
            let ColumnResults { values, failures: failed } = self.service.ask(&columns, missing.len())?;
            failures.extend(failed.into_iter().map(|(row, cause)| (missing[row] as u32, cause)));
            let cells = Cells::new(&values);
            for (row, index) in missing.into_iter().enumerate().filter(|(_, it)| !failures.contains_key(&(*it as u32)))
            {
                let answer = encoded[index].insert(Vec::new());
                cells.encode(row, answer);
                if let Some(cache) = &mut self.cache {
                    cache.insert(keys[index], answer, now);
                }
            }
        }
        let answers = encoded.iter().map(|answer| answer.as_deref().unwrap_or(&[NULL]));
        Ok(Answers { records: decode_rows(answers, std::slice::from_ref(&self.answer_type)).remove(0), failures })
    }

    /// Appends to each row the answer that `key_indexes` names, and deals with the rows whose keys have failed.
    fn append_answers(&mut self, mut chunk: Chunk, key_indexes: &UInt32Array, answers: &Answers) -> Result<Chunk> {
        let failure_of = |(row, key): (usize, Option<u32>)| Some((row, answers.failures.get(&key?)?.clone()));
        let failed: BTreeMap<usize, String> = key_indexes.iter().enumerate().filter_map(failure_of).collect();
        let mut keep = BooleanBuffer::new_set(chunk.rows);
        if chunk.row_keys().is_none() {
            keep = BooleanBuffer::collect_bool(chunk.rows, |row| !failed.contains_key(&row));
            self.failures.reject_inserts(&chunk, failed);
        } else if let Some((_, cause)) = failed.first_key_value()
            && let Some(name) = self.unwarned_name.take()
        {
            // Leaving a table's row out would need its retraction to fail too, and the service does not promise that.
            self.host.warn(&format!("{name}: {cause}; the table's row gets null in place of the answer"));
        }
        chunk.columns.push(take(&answers.records, key_indexes, None)?);
        chunk.filter(keep)
    }
}

impl Operator for ServiceLookupOperator<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()> {
        let key_cells: Vec<Vec<Cells>> = batch.chunks.iter().map(|chunk| chunk.cells(&self.plan.key)).collect();
        let keys: Vec<Keys> = key_cells.iter().zip(&batch.chunks).map(|(key, it)| Keys::encode(key, it.rows)).collect();

        let mut distinct: Vec<&[u8]> = Vec::new();
        let mut index_of: HashMap<&[u8], u32> = HashMap::new();
        let mut key_indexes: Vec<UInt32Array> = Vec::new();
        for (keys, cells) in keys.iter().zip(&key_cells) {
            // A key with a null matches nothing, so it is not asked.
            let number = |(row, key)| {
                cells.iter().all(|column| !column.is_null(row)).then(|| {
                    *index_of.entry(key).or_insert_with(|| {
                        distinct.push(key);
                        distinct.len() as u32 - 1
                    })
                })
            };
            key_indexes.push(keys.iter().enumerate().map(number).collect());
        }

        let answers = self.answer(&distinct, now)?;
        let chunks = batch.chunks.into_iter().zip(&key_indexes);
        let chunks = chunks.map(|(chunk, keys)| self.append_answers(chunk, keys, &answers)).collect::<Result<_>>()?;
        out(Batch::new(chunks, batch.kind))
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, _: OutputCollector) -> Result<Progress> {
        Ok(inputs[Port::FIRST].clone())
    }
}

impl Checkpointed for ServiceLookupOperator<'_> {}

impl Inspected for ServiceLookupOperator<'_> {}
