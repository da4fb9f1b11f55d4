//! The trait that each aggregate function implements, and the contract that all of them keep.

use super::StatePart;
use super::input::KernelInput;
use crate::data::codec::ValueReader;
use crate::data::column::Builder;
use crate::state::StateValue;

/// How an aggregate gives up the oldest pane of a sliding window.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sliding {
    /// Each older pane holds the merge of itself and the panes after it. This suits a state that is always small.
    TwoStacks,
    /// One state holds all the window's panes, and a pane that leaves is subtracted from it.
    Subtraction,
    /// Each window merges all its panes. This is for a state that is large and cannot be subtracted.
    MergingAll,
}

/// Gives a visitor the rows that one aggregate ranks for one key, best first. They start at the sort key that is the
/// first argument, and go on until the visitor returns false.
pub(crate) type RankedRowReader<'a> = &'a dyn Fn(&[u8], &mut dyn FnMut(&[u8]) -> bool);

/// What one aggregate function does with one key's state. A kernel holds only the function's parameters.
///
/// The result depends only on which rows a state holds. That lets operators pre-aggregate, split a hot key among
/// threads, merge panes and sessions, and restart, all without changing any result.
///
/// # Order
///
/// Rows may be added in any order. A *ranking* aggregate, such as `min`, `first`, `lag` or a top-N, learns a row's
/// order from [`KernelInput::write_sort_key`], never from the order of the calls. Floats are summed exactly and
/// rounded once.
///
/// # Ties
///
/// Among rows that are equal in all of the columns that rank them, the one that arrived first wins in a log, and the
/// one with the smallest row key wins in a table. A ranking that `prefers_later` reverses this. So no two rows of a key
/// have the same sort key.
///
/// # Nulls
///
/// A row whose argument is null is skipped before it reaches the kernel. A null in a column that ranks rows comes
/// last, whether the order is ascending or descending. For a state without rows, a count is 0, a top-N has no rows, and
/// every other result is null.
///
/// # Retraction
///
/// A retraction cancels the insert of the same row, and leaves the result as if that row had never come. The kernels
/// `MinMax`, `BestRow`, `ApproxDistinct` and `Percentile` cannot retract, and are chosen only for
/// [`RetractionMode::Never`](super::RetractionMode::Never). `TopN` can retract a row only from a state that the row was
/// added to or merged into, and may then [need a refill](Self::needs_refill). The others accept a retraction in a
/// partial state that never had the row: it cancels the insert when the two states are merged.
///
/// # Merging
///
/// [`merge`](Self::merge) is associative and commutative in the result that it leads to, and the default state is its
/// identity. The two states hold different rows: merging one state twice counts its rows twice.
///
/// # What is stored
///
/// The [`StateValue`] implementation of the state gives the bytes that checkpoints and spilled shards hold. A loaded
/// state must give the same results from then on as the one that was saved. A key's states are stored one after another
/// without lengths, so `load` must read exactly what `save` wrote. It must also read what any earlier release wrote.
///
/// A state that grows with its rows keeps them in an [`Overflow`](super::Overflow) once they are many, and stores only
/// a handle.
pub(crate) trait AggregateKernel: Clone + Send + Sync + 'static {
    /// One key's state. The default is the state of a key without rows.
    type State: StateValue;

    /// This decides what the panes of a sliding window hold, and so is part of the stored format.
    fn sliding(&self) -> Sliding {
        Sliding::TwoStacks
    }

    /// Inserts the row or retracts it, as its kind of change says. `scratch` is an empty buffer for the kernel's use.
    fn update(&self, state: &mut Self::State, input: &KernelInput, row: usize, scratch: &mut Vec<u8>);

    /// Does what [`update`](Self::update) does for each of `rows` and the state at its slot, if the kernel has a faster
    /// way for this input. Returns whether it has. Only a kernel whose state owns no heap memory may implement this.
    #[inline]
    fn update_all(&self, _states: &mut [Self::State], _: &KernelInput, _rows: &[u32], _slots: &[u32]) -> bool {
        false
    }

    /// Adds the rows of `other` to `state`.
    fn merge(&self, state: &mut Self::State, other: &Self::State);

    /// Moves the rows of `other` to `state`.
    #[inline]
    fn absorb(&self, state: &mut Self::State, other: Self::State) {
        self.merge(state, &other);
        self.discard(other);
    }

    /// Undoes a merge of `other` into `state`. Only a kernel that slides [`Sliding::Subtraction`] implements this.
    fn subtract(&self, _state: &mut Self::State, _other: &Self::State) {}

    /// Drops a state for good, with any rows that it has in an ordered table.
    #[inline]
    fn discard(&self, _: Self::State) {}

    /// Gives `visit` all that the state holds, for an edited flow. A kernel whose state holds values of its argument's
    /// type, or has rows in an ordered table, must give those singly.
    fn export(&self, state: &Self::State, visit: &mut dyn FnMut(StatePart)) {
        let mut saved = Vec::new();
        state.save(&mut saved);
        visit(StatePart::Saved(&saved));
    }

    /// Adds a part that a kernel of the same function has [exported](Self::export), and that has been converted to this
    /// kernel's types.
    fn import(&self, state: &mut Self::State, part: StatePart) {
        if let StatePart::Saved(saved) = part {
            *state = Self::State::load(&mut ValueReader::new(saved));
        }
    }

    /// Appends the result to `out`, which has a builder for each of the aggregate's output columns.
    fn write(&self, state: &Self::State, out: &mut [Builder]);

    /// How many rows [`write`](Self::write) appends.
    fn output_rows(&self, _: &Self::State) -> usize {
        1
    }

    /// The lowest [score](KernelInput::score) with which a row can change the state.
    ///
    /// A kernel returns `Some` either for every state or for none. `None` means that any row can change the state.
    #[inline]
    fn min_score(&self, _: &Self::State) -> Option<i64> {
        None
    }

    /// Whether it saves work to add the best rows first. If so, `update` may be given a run of rows in any order.
    #[inline]
    fn likes_best_first(&self) -> bool {
        false
    }

    /// Whether the state is known to hold no rows. Only `count` implements this, to tell when a group is gone.
    fn is_empty(&self, _: &Self::State) -> bool {
        false
    }

    /// Whether retractions have left so few rows that the result may depend on one that was evicted.
    fn needs_refill(&self, _: &Self::State) -> bool {
        false
    }

    /// Takes back as many of the evicted rows as a state that [needs a refill](Self::needs_refill) should hold.
    fn refill(&self, _: &mut Self::State, _: RankedRowReader) {}

    /// Gives `visit` the rank, counted from 0, and the encoded payload of each row of a top-N's result whose sort key
    /// is `from` or more. Unlike [`write`](Self::write), this never holds all the rows at once.
    fn visit_ranks(&self, _: &Self::State, _from: &[u8], _visit: &mut dyn FnMut(usize, &[u8])) {}
}
