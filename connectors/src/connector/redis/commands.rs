//! Encodes each row as the Redis commands that apply it.
//!
//! A record starts with the number of its commands in one byte, and the length of its label in another. The label
//! follows, which names the row in messages, and then the commands in RESP, as they are sent. This is part of the
//! stored format.

use redis::{Cmd, cmd};
use weir_exec::column::{Cells, Kind};
use weir_exec::{Encoder, Error, Result, Rows};
use weir_planner::{Column, Options};

use crate::descriptor::{Checked, column_index};
use crate::format::is_upsert;
use crate::net::write_record;

/// The commands for one row.
pub(crate) struct CommandRecord<'a> {
    /// How many commands there are, and so how many replies they get.
    pub count: usize,
    /// The row's Redis key, followed by the member for a sorted set. It is cut to 255 bytes.
    pub label: &'a [u8],
    pub commands: &'a [u8],
}

impl<'a> CommandRecord<'a> {
    pub(crate) fn read(bytes: &'a [u8]) -> Option<CommandRecord<'a>> {
        let ([count, length], rest) = bytes.split_first_chunk::<2>()?;
        let (label, commands) = rest.split_at_checked(usize::from(*length))?;
        Some(CommandRecord { count: usize::from(*count), label, commands })
    }
}

/// The Redis data type that rows are written as.
pub(crate) enum RedisDataType {
    /// Each row is a hash with a field for each column. Its Redis key is `prefix` followed by the row's key.
    Hashes { prefix: String },
    /// Each row is a member of a sorted set. Any other columns of the row's key follow `name` in the set's Redis key.
    SortedSets {
        name: String,
        /// The index of the column that `member:` names, if it is given.
        member: Option<usize>,
        /// The index of the column that gives the score.
        score: usize,
    },
}

impl RedisDataType {
    pub(crate) fn new(options: &Options, columns: &[Column]) -> Checked<RedisDataType> {
        match (options.get("prefix"), options.get("zset"), options.get("member").or(options.get("score"))) {
            (Some(prefix), None, None) => Ok(RedisDataType::Hashes { prefix: prefix.text()?.to_string() }),
            (None, Some(name), _) => {
                let value = options.required("score", "total")?;
                let score = column_index(value, columns)?;
                if !columns[score].ty.is_number() {
                    return Err(value.wrong("a column of numbers", "score: total"));
                }
                let member = options.read("member", |member| column_index(member, columns))?;
                Ok(RedisDataType::SortedSets { name: name.text()?.to_string(), member, score })
            }
            _ => Err(options.span.error(
                "`redis` writes either a hash for each row, or a sorted set",
                r#"give `prefix: "user:"`, or `zset: "board"` and `score: total`"#,
            )),
        }
    }
}

/// The indexes of the columns that give a sorted set's member and its score.
#[derive(Clone, Copy)]
struct SortedSetColumns {
    member: usize,
    score: usize,
}

/// Writes a [`CommandRecord`] for each row.
pub(crate) struct CommandEncoder {
    /// The names of the stream's columns, which are the fields of a hash.
    names: Vec<String>,
    /// The text that every Redis key starts with.
    key_prefix: String,
    /// The indexes of the columns whose values follow the prefix in a Redis key.
    key: Vec<usize>,
    /// This is `None` if rows are written as hashes.
    sorted_set: Option<SortedSetColumns>,
}

/// Appends the values of `columns` with colons between them, escaped so that different values never give the same
/// bytes. A null is written as `\N`.
fn write_key(cells: &[Cells], columns: &[usize], row: usize, out: &mut Vec<u8>) {
    for (index, column) in columns.iter().map(|column| &cells[*column]).enumerate() {
        if index > 0 {
            out.push(b':');
        }
        let start = out.len();
        column.write_text(row, out);
        if column.is_null(row) {
            out.extend_from_slice(br"\N");
        } else if index + 1 < columns.len() && matches!(column.kind, Kind::Text(_) | Kind::List(..) | Kind::Record(_)) {
            // A colon inside a value must not pass for the separator. The last value has no separator after it.
            for byte in out.split_off(start) {
                if matches!(byte, b':' | b'\\') {
                    out.push(b'\\');
                }
                out.push(byte);
            }
        } else if matches!(&out[start..], [b'\\', more @ .., b'N'] if more.iter().all(|byte| *byte == b'\\')) {
            // A text such as `\N` gets one more backslash, so that it does not pass for a null.
            out.insert(start, b'\\');
        }
    }
}

/// Appends the record for one row.
fn write_commands(label: &[u8], commands: &[&Cmd], out: &mut Vec<u8>) {
    let label = &label[..label.len().min(u8::MAX.into())];
    write_record(out, |out| {
        out.extend_from_slice(&[commands.len() as u8, label.len() as u8]);
        out.extend_from_slice(label);
        for command in commands {
            command.write_packed_command(out);
        }
    });
}

impl CommandEncoder {
    pub(crate) fn new(data_type: RedisDataType, columns: &[Column], key: &[usize]) -> Result<CommandEncoder> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let (name, member, score) = match data_type {
            RedisDataType::Hashes { prefix } => {
                return Ok(CommandEncoder { names, key_prefix: prefix, key: key.to_vec(), sorted_set: None });
            }
            RedisDataType::SortedSets { name, member, score } => (name, member, score),
        };
        // The member must be in the key, since only a delete by that key says when a member has left. It defaults to
        // the key's last column, unless that is the rank of a `topN`.
        let member = member.or(key.last().copied().filter(|last| names[*last] != "rank"));
        let member = member.filter(|member| key.contains(member)).ok_or_else(|| {
            let hint = "name it with `key:`, as in `key: [product]`, or `key: [category, product]` for a set each";
            Error::outside("a sorted set's member must be a column of the sink's key", hint)
        })?;
        let key: Vec<usize> = key.iter().copied().filter(|column| *column != member).collect();
        let key_prefix = if key.is_empty() { name } else { format!("{name}:") };
        Ok(CommandEncoder { names, key_prefix, key, sorted_set: Some(SortedSetColumns { member, score }) })
    }

    /// Sets the row's values with `HSET`, and removes its nulls with `HDEL`. Fields that other programs keep in the
    /// hash are left alone.
    fn write_hash(&self, key: &[u8], cells: &[Cells], row: usize, out: &mut Vec<u8>) {
        let mut set = cmd("HSET");
        let mut unset = cmd("HDEL");
        let mut nulls = 0;
        let mut text = Vec::new();
        set.arg(key);
        unset.arg(key);
        for (name, column) in self.names.iter().zip(cells) {
            if column.is_null(row) {
                unset.arg(name.as_str());
                nulls += 1;
            } else {
                text.clear();
                column.write_text(row, &mut text);
                set.arg(name.as_str()).arg(text.as_slice());
            }
        }

        // Redis refuses either command if it has no field, so such a command is left out.
        if cells.is_empty() {
            write_commands(key, &[], out);
        } else if nulls == 0 {
            write_commands(key, &[&set], out);
        } else if nulls == cells.len() {
            write_commands(key, &[&unset], out);
        } else {
            write_commands(key, &[&set, &unset], out);
        }
    }
}

impl Encoder for CommandEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let cells = Cells::all(&rows.columns);
        let mut key = self.key_prefix.clone().into_bytes();
        for row in 0..rows.count {
            key.truncate(self.key_prefix.len());
            write_key(&cells, &self.key, row, &mut key);
            let key = key.as_slice();
            let is_upsert = is_upsert(rows, row);
            match self.sorted_set {
                None if is_upsert => self.write_hash(key, &cells, row, out),
                None => write_commands(key, &[&*cmd("DEL").arg(key)], out),
                Some(SortedSetColumns { member, score }) => {
                    let mut member_text = Vec::new();
                    write_key(&cells, &[member], row, &mut member_text);
                    let mut score_text = Vec::new();
                    cells[score].write_text(row, &mut score_text);

                    let label = [key, b" ".as_slice(), member_text.as_slice()].concat();
                    if !is_upsert || cells[score].is_null(row) {
                        write_commands(&label, &[&*cmd("ZREM").arg(key).arg(member_text.as_slice())], out);
                    } else {
                        write_commands(
                            &label,
                            &[&*cmd("ZADD").arg(key).arg(score_text.as_slice()).arg(member_text.as_slice())],
                            out,
                        );
                    }
                }
            }
        }
    }
}
