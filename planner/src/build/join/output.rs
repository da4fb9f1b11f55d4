//! The columns that a join gives, and what is known of them: the result's key, its watermark and its windows.

use super::WrittenJoin;
use super::condition::{KeyEquality, covers_key};
use crate::build::PlanBuilder;
use crate::build::stream::{ColumnTraits, Stream, WindowOrigin};
use crate::logical::{JoinMethod, JoinType, LogicalOp, NamedExpr};
use crate::{Column, Expr, ExprKind, Result, Type};

/// The output of a join's node.
pub(super) struct JoinedRows {
    pub stream: Stream,
    /// Where the other side's columns start.
    pub other_start: usize,
    /// Which of the other side's columns have its key.
    pub other_key: Vec<usize>,
    /// Whether a pair must meet more than the key.
    pub has_condition: bool,
}

/// What a join adds of its other side.
pub(super) enum OtherColumns {
    /// These columns, under their own names.
    Listed(Vec<usize>),
    /// One record of all its columns, under the name after `as`.
    Record { name: String, fields: Vec<Column>, may_be_missing: bool },
}

impl OtherColumns {
    /// Fails if a name would stand twice in the result.
    pub(super) fn of(join: &WrittenJoin, key: &[KeyEquality]) -> Result<OtherColumns> {
        let [first, other] = &join.sides;
        let [may_be_missing, may_lack_first] = join.join_type.keeps_unmatched();
        if !join.join_type.gives_pairs() {
            return Ok(OtherColumns::Listed(Vec::new()));
        }
        if let Some(alias) = &join.syntax.alias {
            if first.index_of(&alias.text).is_some() {
                let message = format!("there already is a column called `{}`", alias.text);
                return Err(alias.span.error(message, "choose another name"));
            }
            return Ok(OtherColumns::Record {
                name: alias.text.clone(),
                fields: other.columns.clone(),
                may_be_missing,
            });
        }

        // Where the first side's row may be missing, a key's value needs a column of the first side to go in.
        let is_repeated = |column: usize| {
            key.iter().any(|it| it.columns[1] == Some(column) && (it.columns[0].is_some() || !may_lack_first))
        };
        let added: Vec<usize> = (0..other.columns.len()).filter(|column| !is_repeated(*column)).collect();
        let mut added_names = added.iter().map(|column| &other.columns[*column].name);
        if let Some(clash) = added_names.find(|name| first.index_of(name).is_some()) {
            let name = &join.syntax.other;
            let hint = format!("write `{0} as other` to get a record, or rename it in `{0}` with `select`", name.text);
            return Err(name.span.error(format!("both sides of this `join` have a column `{clash}`"), hint));
        }
        Ok(OtherColumns::Listed(added))
    }

    /// Whether the other side needs a last column that is always true, to tell a missing row from one of nulls.
    pub(super) fn needs_presence(&self) -> bool {
        matches!(self, OtherColumns::Record { may_be_missing: true, .. })
    }

    /// The added columns, as expressions over `joined`. `place` gives where a column of the other side is in that.
    pub(super) fn expressions(&self, joined: &Stream, place: impl Fn(usize) -> usize) -> Vec<NamedExpr> {
        match self {
            OtherColumns::Listed(columns) => columns.iter().map(|column| joined.named_column(place(*column))).collect(),
            OtherColumns::Record { name, fields, may_be_missing } => {
                let values = (0..fields.len()).map(|column| joined.column(place(column))).collect();
                let mut record = Expr::new(ExprKind::Record, values, Type::Record(fields.clone()));
                if *may_be_missing {
                    record = record.null_unless(joined.column(joined.columns.len() - 1));
                }
                vec![(record, name.clone())]
            }
        }
    }
}

/// The columns of the result that form its key, if it has one and they are all there.
fn output_key(join: &WrittenJoin, method: JoinMethod, key: &[KeyEquality], added: &OtherColumns) -> Option<Vec<usize>> {
    let [first, other] = &join.sides;
    let mut columns = first.key()?;
    let may_lack_first = join.join_type.keeps_unmatched()[1];
    if !join.join_type.gives_pairs() || method == JoinMethod::AsOf || (covers_key(key, other) && !may_lack_first) {
        return Some(columns);
    }
    for column in other.key()? {
        let listed = if let OtherColumns::Listed(listed) = added { Some(listed) } else { None };
        let own_place = listed.and_then(|listed| listed.iter().position(|it| *it == column));
        // Without its row, the first side's column stands for the other side's only if it takes that one's value.
        let stands_for_it = |it: &&KeyEquality| it.determines(column) && (listed.is_some() || !may_lack_first);
        let equal_column = || key.iter().filter(stands_for_it).find_map(|equality| equality.columns[0]);
        let place = own_place.map(|place| first.columns.len() + place).or_else(equal_column)?;
        if !columns.contains(&place) {
            columns.push(place);
        }
    }
    Some(columns)
}

/// Whether an unmatched row of each side may have the same values, none of them null, in the result's `columns`. That is so
/// if those are all filled from the join's key, and are not enough for a match.
fn may_share_key(join: &WrittenJoin, key: &[KeyEquality], has_condition: bool, columns: &[usize]) -> bool {
    let is_filled = |column: &usize| key.iter().any(|equality| equality.columns[0] == Some(*column));
    let follows_from_columns = |column: usize| {
        let traits = &join.sides[0].traits[column];
        columns.contains(&column) || traits.is_window_start || traits.is_window_end
    };
    let decide_match =
        !has_condition && key.iter().all(|equality| equality.columns[0].is_some_and(follows_from_columns));
    join.join_type == JoinType::Full && columns.iter().all(is_filled) && !decide_match
}

impl PlanBuilder<'_> {
    /// Turns the output of a join's node into the stage's.
    pub(super) fn project_join_output(
        &mut self,
        join: &WrittenJoin,
        method: JoinMethod,
        key: &[KeyEquality],
        added: &OtherColumns,
        joined: JoinedRows,
    ) -> Stream {
        let JoinedRows { stream: joined, other_start, other_key, has_condition } = joined;
        let first = &join.sides[0];
        let may_lack_first = join.join_type.keeps_unmatched()[1];
        let fills_key = join.fills_key();

        let mut exprs = first.all_columns();
        for (equality, of_other) in key.iter().zip(other_key).filter(|_| fills_key) {
            if let Some(own) = equality.columns[0] {
                let ty = &equality.first.ty;
                let values = [joined.column(own).cast(ty), joined.column(other_start + of_other)];
                exprs[own].0 = Expr::new(ExprKind::Coalesce, values.to_vec(), ty.clone());
            }
        }
        exprs.extend(added.expressions(&joined, |column| other_start + column));

        let (keeps_time, window_origin) = match method {
            JoinMethod::Plain | JoinMethod::PlainWithTtl(_) => (false, None),
            JoinMethod::PlainInWindows { lateness } => {
                (false, first.window_origin.map(|origin| WindowOrigin { lateness, ..origin }))
            }
            JoinMethod::Window | JoinMethod::Interval(_) | JoinMethod::AsOf | JoinMethod::Latest => {
                (true, first.window_origin)
            }
        };
        let joins_windows = matches!(method, JoinMethod::Window | JoinMethod::PlainInWindows { .. });
        let window_origin = window_origin.filter(|_| !may_lack_first || (joins_windows && fills_key));

        let columns = exprs.iter().map(|(expr, name)| Column::new(name, expr.ty.clone())).collect();
        let mut output = Stream {
            node: joined.node,
            is_table: joined.is_table,
            is_ranked: first.is_ranked,
            has_watermark: keeps_time && first.has_watermark,
            window_origin,
            united_streams: first.united_streams,
            pending_keys: first.pending_keys.clone(),
            pending_window: first.pending_window.clone(),
            ..Stream::log(columns, joined.is_bounded)
        };
        for (index, own) in first.traits.iter().enumerate() {
            // A copy of a window's column that is not in the key is null where the first side is missing.
            let is_in_window = window_origin.is_some() && (!may_lack_first || exprs[index].0.as_column().is_none());
            output.traits[index] = ColumnTraits {
                is_not_null: own.is_not_null && !may_lack_first,
                is_event_time: own.is_event_time && keeps_time,
                is_window_start: own.is_window_start && is_in_window,
                is_window_end: own.is_window_end && is_in_window,
                ..ColumnTraits::default()
            };
        }
        let is_unique = |columns: &Vec<usize>| !may_share_key(join, key, has_condition, columns);
        if let Some(columns) = output_key(join, method, key, added).filter(is_unique) {
            output.key_width = Some(columns.len());
            for (index_in_key, column) in columns.into_iter().enumerate() {
                output.traits[column].index_in_key = Some(index_in_key);
            }
        }
        self.chain_node(LogicalOp::Project(exprs), output)
    }
}
