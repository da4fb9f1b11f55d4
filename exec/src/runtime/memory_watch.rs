//! Tells the host, once each, when memory gets tight and when state first goes to disk.

use crate::operators::Environment;

/// The state's estimated size is multiplied by this, since its tables grow in steps.
const ROOM_TO_GROW: f64 = 1.25;

/// Watches the memory of one run.
#[derive(Default)]
pub(crate) struct MemoryWatch {
    has_economized: bool,
    has_reported_spill: bool,
}

impl MemoryWatch {
    /// Is called between deliveries. `fraction_read` is how much of the input has been read, if that is known.
    pub(crate) fn check(&mut self, env: &Environment, fraction_read: Option<f64>) {
        if !self.has_economized && env.memory.is_tight(env.store.bytes()) {
            env.host.economize();
            self.has_economized = true;
        }
        if !self.has_reported_spill
            && let Some(bytes) = env.store.bytes_at_first_spill()
        {
            env.host.warn(&spill_message(env, bytes, fraction_read));
            self.has_reported_spill = true;
        }
    }
}

/// Says that state of `bytes` has begun to go to disk, and which setting would keep it in memory.
fn spill_message(env: &Environment, bytes: usize, fraction_read: Option<f64>) -> String {
    let memory = env.memory;
    let (setting, setting_per_state_byte) = match env.settings.state_memory {
        Some(_) => ("state.memory", 1.0),
        None => ("memory", memory.total as f64 / memory.state.max(1) as f64),
    };
    let on_disk = env.store.restored_spilled_bytes() as f64;
    let needed = |bytes: f64| size_text(((bytes + on_disk) * ROOM_TO_GROW * setting_per_state_byte) as usize);
    let advice = match fraction_read.filter(|fraction| *fraction > 0.0) {
        Some(fraction) => format!(
            "if it goes on growing as it has, about `{setting}={}` would keep it in memory",
            needed(bytes as f64 / fraction)
        ),
        None => {
            format!("about `{setting}={}` would keep twice as much in memory", needed(2.0 * bytes as f64 + on_disk))
        }
    };
    format!(
        "state has outgrown its {} of memory, and now goes to disk, which gives the same answers more slowly; {advice}",
        size_text(memory.state)
    )
}

/// Writes a size as a setting takes it, rounded up to a whole number of the largest unit that leaves two digits.
#[doc(hidden)]
pub fn size_text(bytes: usize) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20)];
    let fitting = units.into_iter().find(|(_, size)| bytes >= 10 * size || (bytes > 0 && bytes.is_multiple_of(*size)));
    let (unit, size) = fitting.unwrap_or(("KiB", 1 << 10));
    format!("{}{unit}", bytes.div_ceil(size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_whole_and_never_too_small() {
        let sizes = [0, 1, 1 << 20, (1 << 20) + 1, 1 << 30, 3 << 29, (12 << 30) - 5];
        assert_eq!(sizes.map(size_text), ["0KiB", "1KiB", "1MiB", "1025KiB", "1GiB", "1536MiB", "12GiB"]);
    }
}
