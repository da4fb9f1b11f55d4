//! Chooses the kind of a join that is no lookup, and refuses the sides that its kind cannot take.

use weir_dsl::ast::Name;

use super::condition::{BoundCondition, covers_key};
use super::time_bounds::take_time_bounds;
use super::{VersionTime, WrittenJoin};
use crate::Result;
use crate::build::PlanBuilder;
use crate::build::stream::{ColumnTraits, Stream};
use crate::logical::{JoinMethod, JoinType, RowTime};

pub(super) struct ChosenMethod {
    pub method: JoinMethod,
    pub times: [RowTime; 2],
    /// Whether the other side is a table that is read as the log of its versions.
    pub reads_versions: bool,
}

pub(super) fn gives_table(join: &WrittenJoin, method: JoinMethod) -> bool {
    match method {
        JoinMethod::Plain | JoinMethod::PlainWithTtl(_) | JoinMethod::PlainInWindows { .. } => {
            join.sides.iter().any(|side| side.is_table) || !matches!(join.join_type, JoinType::Inner | JoinType::Semi)
        }
        JoinMethod::Interval(_) | JoinMethod::Window | JoinMethod::AsOf | JoinMethod::Latest => false,
    }
}

/// Each side's time, if both are the results of windows whose starts and ends the key equates.
fn window_times(sides: &[Stream; 2], condition: &BoundCondition) -> Option<[RowTime; 2]> {
    let equated = |is_wanted: fn(&ColumnTraits) -> bool| {
        condition.key.iter().find_map(|equality| {
            let columns = [equality.columns[0]?, equality.columns[1]?];
            (0..2).all(|side| is_wanted(&sides[side].traits[columns[side]])).then_some(columns)
        })
    };
    let starts = equated(|traits| traits.is_window_start)?;
    let ends = equated(|traits| traits.is_window_end)?;
    let times = [0, 1].map(|side| RowTime::WindowEnd { end: ends[side], start: Some(starts[side]) });
    sides.iter().all(|side| side.window_origin.is_some()).then_some(times)
}

impl PlanBuilder<'_> {
    /// This also takes out of `condition` whatever the method tests by itself.
    pub(super) fn choose_method(&mut self, join: &WrittenJoin, condition: &mut BoundCondition) -> Result<ChosenMethod> {
        let chosen = match &join.syntax.timing {
            Some(word) => self.choose_for_one_version(join, word, condition)?,
            None => self.choose_by_condition(join, condition)?,
        };
        if let Some(ttl) = join.with.get("ttl")
            && !matches!(chosen.method, JoinMethod::PlainWithTtl(_))
        {
            let hint = "remove it: `weir explain` says what this kind of join keeps";
            return Err(ttl.span.error("`ttl` is for a plain join, and this `join` is of another kind", hint));
        }
        Ok(chosen)
    }

    fn choose_by_condition(&mut self, join: &WrittenJoin, condition: &mut BoundCondition) -> Result<ChosenMethod> {
        let sides = &join.sides;
        let chosen = |method, times| Ok(ChosenMethod { method, times, reads_versions: false });

        if let Some(times) = window_times(sides, condition) {
            let origins = sides.iter().filter_map(|side| side.window_origin);
            let lateness = origins.map(|origin| origin.lateness).max().unwrap_or(0);
            // The result names only the first side's windows, but a later roll-up must wait for the other's too.
            if let Some(origin) = sides[1].window_origin {
                self.report_open_start(origin.node);
            }
            let has_table = sides.iter().any(|side| side.is_table);
            return chosen(if has_table { JoinMethod::PlainInWindows { lateness } } else { JoinMethod::Window }, times);
        }
        if let Some(bounds) = take_time_bounds(condition, sides) {
            if bounds.lower > bounds.upper {
                let hint = "in `x between low and high`, the earlier time comes first";
                return Err(join.syntax.on.span.error("no two times can meet this condition", hint));
            }
            return chosen(JoinMethod::Interval(bounds), sides.each_ref().map(Stream::row_time));
        }
        match join.with.read("ttl", |ttl| ttl.duration(1))? {
            Some(ttl) => {
                let time = |side: &Stream| if side.has_watermark { RowTime::Event } else { RowTime::Arrival };
                chosen(JoinMethod::PlainWithTtl(ttl), sides.each_ref().map(time))
            }
            None => chosen(JoinMethod::Plain, [RowTime::None; 2]),
        }
    }

    /// For `asof` and `latest`. `word` is the one that is written.
    fn choose_for_one_version(
        &self,
        join: &WrittenJoin,
        word: &Name,
        condition: &mut BoundCondition,
    ) -> Result<ChosenMethod> {
        let [first, other] = &join.sides;
        if let (JoinType::Right | JoinType::Full, Some(join_type)) = (join.join_type, &join.syntax.join_type) {
            let message = format!("a join with `{}` cannot be `{}`", word.text, join_type.text);
            return Err(join_type.span.error(message, "it may be inner, `left`, `semi` or `anti`"));
        }
        if first.is_table {
            let message = format!("`{}` needs a log before the `join`, and this is a table", word.text);
            return Err(word.span.error(message, "join before the stage that makes the table, or use a plain `join`"));
        }

        let has_versions = self.has_versions(other);
        let chosen = if word.text == "latest" {
            // A table's changes are netted in each batch, so only its versions show what one row of a source has done.
            let shares_source = !self.graph.sources_of(first.node).is_disjoint(&self.graph.sources_of(other.node));
            let reads_versions = shares_source && has_versions && covers_key(&condition.key, other);
            ChosenMethod { method: JoinMethod::Latest, times: [RowTime::None; 2], reads_versions }
        } else {
            check_asof_sides(join, word, has_versions, condition)?;
            let other_time = if other.is_table { RowTime::Event } else { other.row_time() };
            ChosenMethod {
                method: JoinMethod::AsOf,
                times: [first.row_time(), other_time],
                reads_versions: other.is_table,
            }
        };

        if chosen.reads_versions {
            // A version replaces the one with the same key in the table, whatever its other columns are.
            let own_key = other.key().unwrap_or_default();
            let beyond_key = condition.key.extract_if(.., |it| !own_key.iter().any(|column| it.determines(*column)));
            condition.rest.extend(beyond_key.map(|equality| equality.over_both_sides(first.columns.len())));
        }
        Ok(chosen)
    }
}

fn check_asof_sides(join: &WrittenJoin, word: &Name, has_versions: bool, condition: &BoundCondition) -> Result<()> {
    let [first, other] = &join.sides;
    let name = &join.syntax.other;
    if first.row_time() == RowTime::None {
        let hint = "add `watermark ts - 5s` after the source, or write `latest` to go by arrival";
        return Err(word.span.error("`asof` goes by event time, and the rows before it have no watermark", hint));
    }
    if other.is_table && !has_versions {
        return Err(name.span.error(
            format!("`{}` is a table whose changes have no times", name.text),
            "`asof` takes a log, a `dedup last` or a source with a `key:`; for any other table, write `latest`",
        ));
    }
    let has_time = if other.is_table {
        !matches!(other.version_time, VersionTime::None)
    } else {
        other.row_time() != RowTime::None
    };
    if !has_time {
        let message = format!("`asof` goes by event time, and `{}` has no watermark", name.text);
        return Err(name.span.error(message, "add `watermark ts - 5s` after its source, or write `latest`"));
    }
    if other.is_table && !covers_key(&condition.key, other) {
        let names = other.key().map(|key| key.iter().map(|it| format!("`{}`", other.columns[*it].name)).collect());
        let hint = names.map_or(format!("keep the columns of its key in `{}`", name.text), |names: Vec<String>| {
            format!("add an equality for each of {}", names.join(", "))
        });
        return Err(join.syntax.on.span.error(format!("this does not name the whole key of `{}`", name.text), hint));
    }
    Ok(())
}
