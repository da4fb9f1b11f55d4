//! Combines the progress of a union's two sides.
//!
//! The sides count as the partitions of one stream do. The union has come as far as the slowest side that has neither
//! ended nor gone idle. If there is no such side, it has come as far as the fastest. It never goes back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_planner::{Op, Plan};

use crate::nodes::Port;
use crate::operators::progress::{ProgressStep, Silence};
use crate::operators::watermark::{SILENCE_BEFORE_WARNING, warn_of_silent_partition};
use crate::operators::{OperatorSetup, Progress};
use crate::{Host, Result};

/// What later nodes were last told, which is also the operator state. The union never goes back behind it, though a
/// side that was left out may count again: an idle one when it wakes up, and one that had ended when a later run finds
/// more input.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct EmittedProgress {
    watermark: i64,
    #[serde(rename = "open_start")]
    oldest_open_start: i64,
}

pub(crate) struct UnionProgress<'a> {
    host: &'a dyn Host,
    emitted: EmittedProgress,
    /// Whether the same `watermark` nodes serve both sides. The sides then go idle together, so neither is left out for
    /// being idle.
    sides_share_watermarks: bool,
    /// The silence of a side that is not idle, and that has kept the other side waiting long enough for a warning.
    blocking_silence: Option<Silence>,
    has_warned: bool,
}

impl<'a> UnionProgress<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>) -> Result<Self> {
        let emitted =
            setup.operator_state()?.unwrap_or(EmittedProgress { watermark: i64::MIN, oldest_open_start: i64::MIN });
        let watermarks_of = |port: Port| upstream_watermark_nodes(setup.plan, setup.inputs[port].producer);
        Ok(UnionProgress {
            host: &**setup.env.host,
            emitted,
            sides_share_watermarks: watermarks_of(Port::FIRST) == watermarks_of(Port::SECOND),
            blocking_silence: None,
            has_warned: false,
        })
    }

    /// Takes the progress of both sides after a round, and returns that of the union.
    pub(crate) fn combine(&mut self, sides: [&Progress; 2]) -> Progress {
        let [first, second] = sides;
        let is_active = |side: &&Progress| !side.ended && (self.sides_share_watermarks || !side.is_idle());
        let active_sides = || sides.into_iter().filter(is_active);
        let silence = combined_silence(sides);

        let watermark = active_sides().map(|side| side.watermark).min().unwrap_or_else(|| match &silence {
            Some(Silence { advances_from: Some(from), length, .. }) if *from > i64::MIN => {
                from + length.as_micros() as i64
            }
            _ => first.watermark.max(second.watermark),
        });
        let oldest_open_start = active_sides()
            .map(|side| side.oldest_open_start)
            .min()
            .unwrap_or_else(|| first.oldest_open_start.max(second.oldest_open_start));

        // The steps start from what was emitted before this round, so they are worked out first.
        let steps = self.combined_steps(sides);
        self.emitted.watermark = self.emitted.watermark.max(watermark);
        self.emitted.oldest_open_start = self.emitted.oldest_open_start.max(oldest_open_start);
        self.check_for_blocking_silence(sides);

        Progress {
            watermark: self.emitted.watermark,
            oldest_open_start: self.emitted.oldest_open_start,
            ended: first.ended && second.ended,
            silence,
            steps,
            ..Progress::default()
        }
    }

    /// Returns a step for each row at which either side has one, with the progress of the slower side at that row.
    fn combined_steps(&self, sides: [&Progress; 2]) -> Arc<[ProgressStep]> {
        let mut ordinals: Vec<u32> = sides.iter().flat_map(|side| side.steps.iter().map(|step| step.ordinal)).collect();
        ordinals.sort_unstable();
        ordinals.dedup();

        let step_after = |ordinal: u32| {
            let mut slowest = ProgressStep { ordinal, watermark: i64::MAX, oldest_open_start: i64::MAX };
            for side in sides {
                let reached = match side.steps.partition_point(|step| step.ordinal <= ordinal) {
                    0 if side.ended || side.is_idle() => continue,
                    // A side without steps had no part in the batch, so it has stood still.
                    0 => ProgressStep { ordinal, watermark: side.watermark, oldest_open_start: side.oldest_open_start },
                    passed => side.steps[passed - 1],
                };
                slowest.watermark = slowest.watermark.min(reached.watermark.max(self.emitted.watermark));
                slowest.oldest_open_start =
                    slowest.oldest_open_start.min(reached.oldest_open_start.max(self.emitted.oldest_open_start));
            }
            slowest
        };
        ordinals.into_iter().map(step_after).collect()
    }

    /// Notes whether one side's silence holds the other back, and warns the first time that it does.
    fn check_for_blocking_silence(&mut self, [first, second]: [&Progress; 2]) {
        let blocking_silence_of = |side: &Progress, other: &Progress| {
            let silence = side.silence.as_ref()?;
            let blocks =
                !silence.is_idle && silence.length >= SILENCE_BEFORE_WARNING && side.watermark < other.watermark;
            blocks.then(|| silence.clone())
        };
        self.blocking_silence = blocking_silence_of(first, second).or_else(|| blocking_silence_of(second, first));

        if let Some(silence) = &self.blocking_silence
            && !self.has_warned
        {
            self.has_warned = true;
            warn_of_silent_partition(self.host, &silence.partition);
        }
    }

    pub(crate) fn blocking_silence(&self) -> Option<&Silence> {
        self.blocking_silence.as_ref()
    }

    pub(crate) fn operator_state(&self) -> Json {
        if self.emitted.watermark == i64::MIN { Json::Null } else { json!(self.emitted) }
    }
}

/// Returns the indexes of the nodes that generate watermarks, among `node` and all that its rows have come through.
fn upstream_watermark_nodes(plan: &Plan, node: usize) -> Vec<usize> {
    let mut is_upstream = vec![false; node + 1];
    is_upstream[node] = true;
    for index in (0..=node).rev() {
        for input in &plan.nodes[index].inputs {
            is_upstream[*input] |= is_upstream[index];
        }
    }
    (0..=node).filter(|index| is_upstream[*index] && generates_watermarks(&plan.nodes[*index].op)).collect()
}

/// Whether the node makes a watermark from its rows, and so decides by itself when its stream is idle.
fn generates_watermarks(op: &Op) -> bool {
    match op {
        Op::Watermark(_) => true,
        Op::Source(_)
        | Op::Rejects
        | Op::Filter(_)
        | Op::Project(_)
        | Op::Unnest(_)
        | Op::Join(_)
        | Op::Union
        | Op::Assign(_)
        | Op::FirstSeen(_)
        | Op::Group(_)
        | Op::Spans(_)
        | Op::Running(_)
        | Op::Fold(_)
        | Op::Reorder
        | Op::Gate { .. }
        | Op::Sink(_) => false,
    }
}

/// The union is silent while every side that has not ended is silent.
fn combined_silence(sides: [&Progress; 2]) -> Option<Silence> {
    let unfinished = sides.iter().filter(|side| !side.ended);
    let silences: Vec<&Silence> = unfinished.map(|side| side.silence.as_ref()).collect::<Option<_>>()?;
    // If one side is not idle, that is the one which later nodes wait for.
    let awaited = silences.iter().min_by_key(|silence| silence.is_idle)?;

    let last_reached =
        |side: &&Progress| side.silence.as_ref().and_then(|silence| silence.advances_from).unwrap_or(side.watermark);
    let follows_clock = silences.iter().any(|silence| silence.advances_from.is_some());
    Some(Silence {
        length: silences.iter().map(|silence| silence.length).min()?,
        partition: awaited.partition.clone(),
        is_idle: awaited.is_idle,
        advances_from: if follows_clock { sides.iter().map(last_reached).max() } else { None },
    })
}
