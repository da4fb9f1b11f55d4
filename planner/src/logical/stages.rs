//! Groups a plan's nodes into the stages that the flow's author wrote.

use std::collections::HashMap;

use super::LogicalPlan;

/// Tells the stages of one flow apart. A stage that also feeds a lookup has the same id in the lookup's plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StageId(pub(crate) usize);

/// One stage of a plan.
#[derive(Default)]
pub struct StageNodes {
    /// The indices of the stage's logical nodes, in rising order. There is at least one, and the last gives the output.
    pub nodes: Vec<usize>,
    /// The stages that this one reads, as indices into the list of [`LogicalPlan::stages`].
    pub inputs: Vec<usize>,
}

impl LogicalPlan {
    /// The stages, in the order in which `explain` numbers them.
    pub fn stages(&self) -> Vec<StageNodes> {
        let mut stages: Vec<StageNodes> = Vec::new();
        let mut index_of_stage: HashMap<StageId, usize> = HashMap::new();
        for (node_index, node) in self.nodes.iter().enumerate() {
            let own = *index_of_stage.entry(node.stage_id).or_insert(stages.len());
            if own == stages.len() {
                stages.push(StageNodes::default());
            }
            stages[own].nodes.push(node_index);
            let inputs = node.inputs.iter().map(|input| index_of_stage[&self.nodes[*input].stage_id]);
            stages[own].inputs.extend(inputs.filter(|input| *input != own));
        }
        stages
    }
}
