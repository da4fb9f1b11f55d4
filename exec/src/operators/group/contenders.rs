//! Where only a key's best rows count, most rows lose at once. Their keys need no comparing and no checkpoint.

use crate::aggregates::Accumulators;
use crate::skew::Part;
use crate::state::Found;

/// One shard's rows that may change their keys, part by part.
pub struct Contenders {
    rows: Vec<u32>,
    starts: Vec<usize>,
}

impl Contenders {
    /// Takes the other rows' slots out of `found`.
    pub fn pick(states: &Accumulators, shard: usize, parts: &[Part], found: &mut Found) -> Contenders {
        let mut flags = vec![false; found.slots.len()];
        let (mut rows, mut starts) = (vec![0; found.slots.len()], vec![0]);
        found.created.iter().for_each(|place| flags[*place as usize] = true);
        let (mut first, mut kept, mut created) = (0, 0, found.created.iter_mut().peekable());
        for part in parts {
            let own = part.routed.rows(shard);
            let places = first..first + own.len();
            part.flag_contenders(states, own, &found.slots[places.clone()], &mut flags[places.clone()]);
            for (place, row) in places.zip(own) {
                created
                    .next_if(|created| **created as usize == place)
                    .into_iter()
                    .for_each(|created| *created = kept as u32);
                (rows[kept], found.slots[kept]) = (*row, found.slots[place]);
                kept += usize::from(flags[place]);
            }
            first += own.len();
            starts.push(kept);
        }
        found.slots.truncate(kept);
        Contenders { rows, starts }
    }

    pub fn rows(&self, part: usize) -> &[u32] {
        &self.rows[self.starts[part]..self.starts[part + 1]]
    }
}
