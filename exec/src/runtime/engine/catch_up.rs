//! Brings the stages and sinks that are new to a flow level with its stored tables.

use super::Engine;
use crate::Result;
use crate::nodes::InputPort;

impl Engine<'_> {
    /// Gives the rows of stored tables to the stages and sinks that have not seen them.
    pub fn catch_up(&mut self) -> Result<()> {
        let nodes = &self.plan.nodes;
        let keeps_table = |index: usize| self.properties[index].table.is_some();
        let mut needs = vec![false; nodes.len()];
        for (index, inputs) in self.inputs.iter().enumerate().rev() {
            let passes_on = !keeps_table(index) && self.consumers[index].iter().any(|consumer| needs[consumer.node]);
            needs[index] = inputs.iter().any(InputPort::brings_changes) && (self.is_new[index] || passes_on);
        }
        let old = |index: &usize| !self.is_new[*index];
        // A node that only remembers failing rows may be new though the stages after it are not, as after a rename.
        // Those must still get the rows that are released.
        let works_row_by_row = |index: usize| self.properties[index].stores.is_only_failing_rows();
        self.deaf = (0..nodes.len()).map(|index| self.is_new[index] && !works_row_by_row(index)).collect();
        for index in (0..nodes.len()).filter(old).filter(|index| needs[*index]) {
            self.operators[index].borrow_mut().release(&mut |batch| self.emit(index, batch))?;
        }
        self.deaf = needs.iter().map(|needs| !needs).collect();
        for index in (0..nodes.len()).filter(old).filter(|index| keeps_table(*index)) {
            if self.consumers[index].iter().any(|consumer| needs[consumer.node]) {
                self.operators[index].borrow_mut().replay(&mut |batch| self.emit(index, batch))?;
            }
        }
        self.deaf.fill(false);
        self.operators.iter_mut().for_each(|operator| operator.get_mut().caught_up());
        Ok(())
    }
}
