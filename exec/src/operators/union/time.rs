//! A union's progress. Its sides count as the partitions of one stream do: it has come as far as the slowest that has
//! neither ended nor gone idle, and if there is none, as far as the fastest.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_planner::{Op, Plan};

use crate::nodes::Port;
use crate::operators::progress::{Silence, Step};
use crate::operators::watermark::{PATIENCE, say_who_holds_back};
use crate::operators::{Progress, Setup};
use crate::{Host, Result};

/// What later stages were last told. The union never goes back behind it, though a side that was left out may count
/// again: an idle one when it wakes up, and one that had ended when a later run finds more input.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Floor {
    watermark: i64,
    open_start: i64,
}

pub struct UnitedTime<'a> {
    host: &'a dyn Host,
    floor: Floor,
    /// Whether the same watermarks serve both sides. Those then go idle together, and neither is left out for it.
    share_watermarks: bool,
    /// A silent side without `idle` that has kept the other waiting for long.
    holder: Option<Silence>,
    has_warned: bool,
}

impl<'a> UnitedTime<'a> {
    pub fn new(setup: &Setup<'a>) -> Result<Self> {
        let floor = setup.operator_state()?.unwrap_or(Floor { watermark: i64::MIN, open_start: i64::MIN });
        let [first, second] =
            [Port::FIRST, Port::SECOND].map(|port| watermarks_before(setup.plan, setup.inputs[port].producer));
        Ok(UnitedTime {
            host: &**setup.env.host,
            floor,
            share_watermarks: first == second,
            holder: None,
            has_warned: false,
        })
    }

    pub fn unite(&mut self, sides: [&Progress; 2]) -> Progress {
        let active = || sides.into_iter().filter(|side| !side.ended && (self.share_watermarks || !side.is_idle()));
        let silence = united_silence(sides);
        let highest = |of: fn(&Progress) -> i64| of(sides[0]).max(of(sides[1]));
        let watermark = active().map(|side| side.watermark).min().unwrap_or_else(|| match &silence {
            Some(Silence { advances_from: Some(from), length, .. }) if *from > i64::MIN => {
                from + length.as_micros() as i64
            }
            _ => highest(|side| side.watermark),
        });
        let open_start = active().map(|side| side.open_start).min().unwrap_or_else(|| highest(|side| side.open_start));

        let steps = self.united_steps(sides);
        self.floor =
            Floor { watermark: watermark.max(self.floor.watermark), open_start: open_start.max(self.floor.open_start) };
        self.look_for_holder(sides);
        Progress {
            watermark: self.floor.watermark,
            open_start: self.floor.open_start,
            ended: sides.iter().all(|side| side.ended),
            silence,
            steps,
            ..Progress::default()
        }
    }

    /// A side without steps had no part in the batch, so it has stood still.
    fn united_steps(&self, sides: [&Progress; 2]) -> Arc<[Step]> {
        let mut ordinals: Vec<u32> = sides.iter().flat_map(|side| side.steps.iter().map(|step| step.ordinal)).collect();
        ordinals.sort_unstable();
        ordinals.dedup();
        let step_after = |ordinal: u32| {
            let mut lowest = Step { ordinal, watermark: i64::MAX, open_start: i64::MAX };
            for side in sides {
                let (watermark, open_start) = match side.steps.partition_point(|step| step.ordinal <= ordinal) {
                    0 if side.ended || side.is_idle() => continue,
                    0 => (side.watermark, side.open_start),
                    passed => (side.steps[passed - 1].watermark, side.steps[passed - 1].open_start),
                };
                lowest.watermark = lowest.watermark.min(watermark.max(self.floor.watermark));
                lowest.open_start = lowest.open_start.min(open_start.max(self.floor.open_start));
            }
            lowest
        };
        ordinals.into_iter().map(step_after).collect()
    }

    fn look_for_holder(&mut self, [first, second]: [&Progress; 2]) {
        let holds_back = |side: &Progress, other: &Progress| {
            let silence = side.silence.clone().filter(|silence| !silence.is_idle && silence.length >= PATIENCE);
            silence.filter(|_| side.watermark < other.watermark)
        };
        self.holder = holds_back(first, second).or_else(|| holds_back(second, first));
        if let Some(holder) = &self.holder
            && !std::mem::replace(&mut self.has_warned, true)
        {
            say_who_holds_back(self.host, &holder.partition);
        }
    }

    pub fn holder(&self) -> Option<(String, Duration)> {
        self.holder.as_ref().map(|silence| (silence.partition.to_string(), silence.length))
    }

    pub fn operator_state(&self) -> Json {
        if self.floor.watermark == i64::MIN { Json::Null } else { json!(self.floor) }
    }
}

/// The `watermark` nodes that `node`'s rows have come through.
fn watermarks_before(plan: &Plan, node: usize) -> Vec<usize> {
    let mut feeds = vec![false; node + 1];
    feeds[node] = true;
    for index in (0..=node).rev() {
        for input in &plan.nodes[index].inputs {
            feeds[*input] |= feeds[index];
        }
    }
    (0..=node).filter(|index| feeds[*index] && matches!(plan.nodes[*index].op, Op::Watermark(_))).collect()
}

/// The union is silent while every side that has not ended is.
fn united_silence(sides: [&Progress; 2]) -> Option<Silence> {
    let unfinished = sides.iter().filter(|side| !side.ended);
    let silences: Vec<&Silence> = unfinished.map(|side| side.silence.as_ref()).collect::<Option<_>>()?;
    // A side that is not idle is the one that later stages wait for.
    let named = silences.iter().min_by_key(|silence| silence.is_idle)?;
    let last_reached =
        |side: &&Progress| side.silence.as_ref().and_then(|silence| silence.advances_from).unwrap_or(side.watermark);
    let advances = silences.iter().any(|silence| silence.advances_from.is_some());
    Some(Silence {
        length: silences.iter().map(|silence| silence.length).min()?,
        partition: named.partition.clone(),
        is_idle: named.is_idle,
        advances_from: sides.iter().map(last_reached).max().filter(|_| advances),
    })
}
