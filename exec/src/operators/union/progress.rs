//! Combines the progress of a union's two sides.
//!
//! The sides count as the partitions of one stream do. The union has come as far as the slowest side that has neither
//! ended nor gone idle. If there is no such side, it has come as far as the fastest. It never goes back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::Result;
use crate::operators::progress::{ProgressStep, Silence};
use crate::operators::two_sides::{SilenceWatch, combined_silence, sides_share_watermarks};
use crate::operators::{OperatorSetup, Progress};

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
    emitted: EmittedProgress,
    sides_share_watermarks: bool,
    pub(super) silences: SilenceWatch<'a>,
}

impl<'a> UnionProgress<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>) -> Result<Self> {
        let emitted =
            setup.operator_state()?.unwrap_or(EmittedProgress { watermark: i64::MIN, oldest_open_start: i64::MIN });
        Ok(UnionProgress {
            emitted,
            sides_share_watermarks: sides_share_watermarks(setup),
            silences: SilenceWatch::new(setup),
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
        self.silences.check(sides);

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

    pub(crate) fn operator_state(&self) -> Json {
        if self.emitted.watermark == i64::MIN { Json::Null } else { json!(self.emitted) }
    }
}
