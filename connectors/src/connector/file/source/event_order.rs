//! The order in which files of Debezium's events are applied, and the warning for a file that comes too late.
//!
//! The files are one history, in name order. A later event overwrites an earlier one with the same key, so events that
//! are read out of that order leave old rows in the table. That cannot be undone, and so is only warned of.
//!
//! Rotation renames a file and gives its name to a successor. So a followed file is sorted under the lower of its first
//! and its present name, and then by age. It is late only if both of its names are. Thus `app.log.1` comes before the
//! `app.log` that succeeded it, and the last lines of neither are late.

use weir_exec::Host;

/// The name under which a file was first followed, and the one that it has now.
#[derive(Clone, Copy)]
pub(super) struct FileNames<'a> {
    pub first: &'a str,
    pub present: &'a str,
}

impl<'a> FileNames<'a> {
    /// The name that gives the file its turn.
    pub(super) fn sort_name(self) -> &'a str {
        self.first.min(self.present)
    }

    /// Warns if the file, from which events have just been read, should have come before `last_applied`. That is the
    /// highest sort name among the files whose events were applied earlier. Returns whether it warned.
    pub(super) fn warn_if_late(self, last_applied: Option<&str>, host: &dyn Host) -> bool {
        let Some(later) = last_applied.filter(|later| *later > self.first.max(self.present)) else { return false };
        host.warn(&format!(
            "{} has new events, but {later} comes after it and has been applied already; a key that is in both may now \
             have an older row, or be wrongly present or deleted; to apply the files in name order, run again from the \
             start, with an empty --state folder if you use one",
            self.present
        ));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::FileNames;

    #[test]
    fn a_rotated_file_never_sorts_after_its_successor() {
        assert_eq!(FileNames { first: "app.log", present: "app.log.1" }.sort_name(), "app.log");
        assert_eq!(FileNames { first: "app.log", present: "app-1.log" }.sort_name(), "app-1.log");
    }
}
