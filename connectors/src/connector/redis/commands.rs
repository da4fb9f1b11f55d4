//! Encodes each row as the Redis commands that apply it.
//!
//! A record starts with the number of its commands in one byte, and the length of its label in another. The label
//! follows, which names the row in messages, and then the commands in RESP, as they are sent. This is part of the
//! stored format.

use std::time::Duration;

use redis::{Cmd, cmd};
use weir_exec::column::Cells;
use weir_exec::{Encoder, Error, Result, Rows};
use weir_planner::{Column, Options};

use super::text::{write_key, write_value};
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

    /// The words of the first command, starting with its name.
    pub(crate) fn first_command(&self) -> Option<Vec<&'a [u8]>> {
        let (count, mut rest) = split_length(self.commands)?;
        let mut words = Vec::new();
        for _ in 0..count {
            let (length, word_onwards) = split_length(rest)?;
            let (word, after) = word_onwards.split_at_checked(length)?;
            words.push(word);
            rest = after.strip_prefix(b"\r\n")?;
        }
        Some(words)
    }
}

/// Reads the line with which RESP begins an array or a string, such as `$4`. Returns its number, and what follows it.
fn split_length(resp: &[u8]) -> Option<(usize, &[u8])> {
    let (line, rest) = resp.split_at(memchr::memchr(b'\n', resp)? + 1);
    Some((std::str::from_utf8(&line[1..]).ok()?.trim_end().parse().ok()?, rest))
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
    /// How long a Redis key lives after its latest write.
    ttl: Option<Duration>,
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
    pub(crate) fn new(
        data_type: RedisDataType,
        columns: &[Column],
        key: &[usize],
        ttl: Option<Duration>,
    ) -> Result<CommandEncoder> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let (name, member, score) = match data_type {
            RedisDataType::Hashes { prefix } => {
                return Ok(CommandEncoder { names, key_prefix: prefix, key: key.to_vec(), sorted_set: None, ttl });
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
        Ok(CommandEncoder { names, key_prefix, key, sorted_set: Some(SortedSetColumns { member, score }), ttl })
    }

    /// Appends the record for `commands`, which change `key`. Its expiry is in the same record, and so is atomic.
    fn write_change(&self, label: &[u8], key: &[u8], commands: &[&Cmd], out: &mut Vec<u8>) {
        let Some(ttl) = self.ttl else { return write_commands(label, commands, out) };
        let mut expire = cmd("PEXPIRE");
        expire.arg(key).arg(ttl.as_millis() as u64);
        write_commands(label, &[commands, &[&expire]].concat(), out);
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
                write_value(column, row, &mut text);
                set.arg(name.as_str()).arg(text.as_slice());
            }
        }

        // Redis refuses either command if it has no field, so such a command is left out.
        if cells.is_empty() {
            write_commands(key, &[], out);
        } else if nulls == 0 {
            self.write_change(key, key, &[&set], out);
        } else if nulls == cells.len() {
            self.write_change(key, key, &[&unset], out);
        } else {
            self.write_change(key, key, &[&set, &unset], out);
        }
    }
}

impl Encoder for CommandEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let cells = Cells::all(&rows.columns);
        let mut key = self.key_prefix.clone().into_bytes();
        for row in 0..rows.count {
            key.truncate(self.key_prefix.len());
            write_key(self.key.iter().map(|column| &cells[*column]), row, &mut key);
            let key = key.as_slice();
            let is_upsert = is_upsert(rows, row);
            match self.sorted_set {
                None if is_upsert => self.write_hash(key, &cells, row, out),
                None => write_commands(key, &[&*cmd("DEL").arg(key)], out),
                Some(SortedSetColumns { member, score }) => {
                    let mut member_text = Vec::new();
                    write_key([&cells[member]].into_iter(), row, &mut member_text);
                    let mut score_text = Vec::new();
                    cells[score].write_text(row, &mut score_text);

                    let label = [key, b" ".as_slice(), member_text.as_slice()].concat();
                    let is_removal = !is_upsert || cells[score].is_null(row);
                    let mut command = cmd(if is_removal { "ZREM" } else { "ZADD" });
                    command.arg(key);
                    if !is_removal {
                        command.arg(score_text.as_slice());
                    }
                    command.arg(member_text.as_slice());
                    self.write_change(&label, key, &[&command], out);
                }
            }
        }
    }
}
