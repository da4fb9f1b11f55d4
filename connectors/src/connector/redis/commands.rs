//! Turns rows into commands.
//!
//! A record is the number of its commands in one byte, the length of its label in another, the label, which names the
//! row in messages, and then the commands as they are sent. This is part of the stored format.

use redis::{Cmd, cmd};
use weir_exec::column::{Cells, Kind};
use weir_exec::{Encoder, Error, Result, Rows};
use weir_planner::{Column, Options};

use crate::descriptor::{Checked, place_of};
use crate::format::is_upsert;
use crate::net::write_record;

pub struct Record<'a> {
    pub count: usize,
    pub label: &'a [u8],
    pub commands: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Record<'a>> {
        let ([count, length], rest) = bytes.split_first_chunk::<2>()?;
        let (label, commands) = rest.split_at_checked(usize::from(*length))?;
        Some(Record { count: usize::from(*count), label, commands })
    }
}

pub enum Layout {
    Hashes { prefix: String },
    Sets { name: String, member: Option<usize>, score: usize },
}

impl Layout {
    pub fn new(options: &Options, columns: &[Column]) -> Checked<Layout> {
        match (options.get("prefix"), options.get("zset"), options.get("member").or(options.get("score"))) {
            (Some(prefix), None, None) => Ok(Layout::Hashes { prefix: prefix.text()?.to_string() }),
            (None, Some(name), _) => {
                let value = options.required("score", "total")?;
                let score = place_of(value, columns)?;
                if !columns[score].ty.is_number() {
                    return Err(value.wrong("a column of numbers", "score: total"));
                }
                let member = options.read("member", |member| place_of(member, columns))?;
                Ok(Layout::Sets { name: name.text()?.to_string(), member, score })
            }
            _ => Err(options.span.error(
                "`redis` writes either a hash for each row, or a sorted set",
                r#"give `prefix: "user:"`, or `zset: "board"` and `score: total`"#,
            )),
        }
    }
}

pub struct CommandEncoder {
    names: Vec<String>,
    /// What every Redis key starts with, and the columns that follow.
    head: String,
    key: Vec<usize>,
    /// The member's column and the score's, for sorted sets.
    set: Option<(usize, usize)>,
}

/// Joins values with colons, so that different values never share their bytes. Null is `\N`.
fn write_key(cells: &[Cells], columns: &[usize], row: usize, out: &mut Vec<u8>) {
    for (place, column) in columns.iter().map(|column| &cells[*column]).enumerate() {
        out.extend((place > 0).then_some(b':'));
        let start = out.len();
        column.write_text(row, out);
        if column.is_null(row) {
            out.extend_from_slice(br"\N");
        } else if place + 1 < columns.len() && matches!(column.kind, Kind::Text(_) | Kind::List(..) | Kind::Record(_)) {
            for byte in out.split_off(start) {
                out.extend(matches!(byte, b':' | b'\\').then_some(b'\\'));
                out.push(byte);
            }
        } else if matches!(&out[start..], [b'\\', more @ .., b'N'] if more.iter().all(|byte| *byte == b'\\')) {
            out.insert(start, b'\\');
        }
    }
}

fn write_commands(label: &[u8], commands: &[&Cmd], out: &mut Vec<u8>) {
    let label = &label[..label.len().min(u8::MAX.into())];
    write_record(out, |out| {
        out.extend_from_slice(&[commands.len() as u8, label.len() as u8]);
        out.extend_from_slice(label);
        commands.iter().for_each(|command| command.write_packed_command(out));
    });
}

impl CommandEncoder {
    pub fn new(layout: Layout, columns: &[Column], key: &[usize]) -> Result<CommandEncoder> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let (name, member, score) = match layout {
            Layout::Hashes { prefix } => {
                return Ok(CommandEncoder { names, head: prefix, key: key.to_vec(), set: None });
            }
            Layout::Sets { name, member, score } => (name, member, score),
        };
        // Only a change by the member's own key says when a member has left. That of `topN` is the rank.
        let member = member.or(key.last().copied().filter(|last| names[*last] != "rank"));
        let member = member.filter(|member| key.contains(member)).ok_or_else(|| {
            let hint = "name it with `key:`, as in `key: [product]`, or `key: [category, product]` for a set each";
            Error::outside("a sorted set's member must be a column of the sink's key", hint)
        })?;
        let key: Vec<usize> = key.iter().copied().filter(|column| *column != member).collect();
        let head = if key.is_empty() { name } else { format!("{name}:") };
        Ok(CommandEncoder { names, head, key, set: Some((member, score)) })
    }

    /// Fields that other programs keep in the hash are left alone.
    fn write_hash(&self, key: &[u8], cells: &[Cells], row: usize, out: &mut Vec<u8>) {
        let (mut set, mut unset, mut nulls, mut text) = (cmd("HSET"), cmd("HDEL"), 0, Vec::new());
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
        write_commands(key, &[&set, &unset][usize::from(nulls == cells.len())..=usize::from(nulls > 0)], out);
    }
}

impl Encoder for CommandEncoder {
    fn encode(&self, rows: &Rows, out: &mut Vec<u8>) {
        let (cells, mut key) = (Cells::all(&rows.columns), self.head.clone().into_bytes());
        for row in 0..rows.count {
            key.truncate(self.head.len());
            write_key(&cells, &self.key, row, &mut key);
            let (key, is_upsert) = (key.as_slice(), is_upsert(rows, row));
            match self.set {
                None if is_upsert => self.write_hash(key, &cells, row, out),
                None => write_commands(key, &[&*cmd("DEL").arg(key)], out),
                Some((member, score)) => {
                    let (mut name, mut points) = (Vec::new(), Vec::new());
                    write_key(&cells, &[member], row, &mut name);
                    cells[score].write_text(row, &mut points);
                    let (name, points) = (name.as_slice(), points.as_slice());
                    let label = [key, b" ".as_slice(), name].concat();
                    if !is_upsert || cells[score].is_null(row) {
                        write_commands(&label, &[&*cmd("ZREM").arg(key).arg(name)], out);
                    } else {
                        write_commands(&label, &[&*cmd("ZADD").arg(key).arg(points).arg(name)], out);
                    }
                }
            }
        }
    }
}
