//! A pattern as an automaton, which follows all ways of matching at once, as in Pike's matcher of regular expressions.
//!
//! A *path* is one way in which an attempt may go on: the places in the pattern that can take its next row, and what its
//! conditions remember. An attempt's paths are kept in the order of preference. Two with the same places and the same memory
//! have the same future, so only the preferred one stays. When a path reaches the pattern's end, those after it go.
//!
//! The numbers of places are stored with the state, so the way that they are given out is part of the stored format.

use std::collections::{HashMap, HashSet};

use weir_planner::logical::{Pattern, PatternMatch};

/// The `choice` of a path that has taken all its rows, and waits for the time to run out before a closing `not`.
const WAITING: u32 = u32::MAX;
/// Up to this many paths are told apart by comparing each with each.
const MAX_COMPARED_PATHS: usize = 8;

/// What a path's conditions remember: the saved states of their aggregates. It is empty at the start.
pub(super) type Memory = Vec<u8>;

#[derive(Clone)]
pub(super) struct Path {
    /// The index of the places that can take the next row, or [`WAITING`].
    pub choice: u32,
    pub memory: Memory,
    /// What the caller of [`Automaton::advance`] has made of the last row that the path took.
    pub mark: i64,
}

impl Path {
    pub(super) fn is_waiting(&self) -> bool {
        self.choice == WAITING
    }

    pub(super) fn has_same_future(&self, other: &Path) -> bool {
        self.choice == other.choice && self.memory == other.memory
    }
}

/// A node of the pattern's graph. A *place* is the index of a `Take`.
enum Node {
    Take {
        step: usize,
        next: usize,
    },
    /// Goes on at both, and prefers the first.
    Fork([usize; 2]),
    End,
}

/// What a path becomes when it has taken a row.
#[derive(Clone, Copy)]
enum Successor {
    Choice(u32),
    End,
}

pub(super) struct Automaton {
    /// Each is a list of places, each after its step, in the order of preference. The first is where every attempt starts.
    choices: Vec<Vec<(usize, usize)>>,
    /// For each place, what a path becomes there, in the order of preference.
    successors: Vec<Vec<Successor>>,
    forbidden_step: Option<usize>,
    /// Whether the forbidden step's condition needs a path's memory.
    waits_with_memory: bool,
    allows_gaps: bool,
}

/// Adds the nodes of `pattern`, after which the graph goes on at `next`. Returns where they start.
fn add_nodes(pattern: &Pattern, next: usize, nodes: &mut Vec<Node>) -> usize {
    let add = |node: Node, nodes: &mut Vec<Node>| {
        nodes.push(node);
        nodes.len() - 1
    };
    match pattern {
        Pattern::Step(step) => add(Node::Take { step: *step, next }, nodes),
        Pattern::Sequence(parts) => parts.iter().rev().fold(next, |next, part| add_nodes(part, next, nodes)),
        Pattern::Alternatives(parts) => {
            let starts: Vec<usize> = parts.iter().map(|part| add_nodes(part, next, nodes)).collect();
            starts.into_iter().reduce(|earlier, start| add(Node::Fork([earlier, start]), nodes)).unwrap_or(next)
        }
        Pattern::Repeat { pattern, min, max, is_greedy } => {
            let fork = |again: usize| Node::Fork(if *is_greedy { [again, next] } else { [next, again] });
            let mut required = *min;
            let mut start = next;
            if let Some(max) = max {
                for _ in *min..*max {
                    let again = add_nodes(pattern, start, nodes);
                    start = add(fork(again), nodes);
                }
            } else {
                // The last required repetition is also the body of the loop.
                let after_body = add(Node::End, nodes);
                let body = add_nodes(pattern, after_body, nodes);
                nodes[after_body] = fork(body);
                start = if required > 0 { body } else { after_body };
                required = required.saturating_sub(1);
            }
            (0..required).fold(start, |next, _| add_nodes(pattern, next, nodes))
        }
    }
}

/// The `Take` and `End` nodes that can be reached from `start` without taking a row, in the order of preference.
fn reachable(nodes: &[Node], start: usize) -> Vec<usize> {
    let mut is_visited = vec![false; nodes.len()];
    let mut found = Vec::new();
    let mut unvisited = vec![start];
    while let Some(node) = unvisited.pop() {
        match nodes[node] {
            _ if std::mem::replace(&mut is_visited[node], true) => {}
            Node::Fork([preferred, other]) => unvisited.extend([other, preferred]),
            Node::Take { .. } | Node::End => found.push(node),
        }
    }
    found
}

/// What one row has done to the paths of an attempt.
#[derive(Default)]
pub(super) struct Advance {
    /// Whether any path has taken the row, or has been ended by it.
    pub has_changed: bool,
    /// The mark of the path that has reached the pattern's end with this row, if one has.
    pub accepted: Option<i64>,
}

impl Automaton {
    pub(super) fn new(plan: &PatternMatch, waits_with_memory: bool) -> Self {
        const END: usize = 0;
        let mut nodes = vec![Node::End];
        let start = add_nodes(&plan.pattern, END, &mut nodes);

        let step_at =
            |place: &usize| if let Node::Take { step, .. } = nodes[*place] { Some((step, *place)) } else { None };
        let mut choices = Vec::new();
        let mut known_choices = HashMap::new();
        let mut choice_of = |places: &[usize]| {
            let new_choice = || {
                choices.push(places.iter().filter_map(step_at).collect());
                choices.len() as u32 - 1
            };
            (!places.is_empty())
                .then(|| Successor::Choice(*known_choices.entry(places.to_vec()).or_insert_with(new_choice)))
        };
        choice_of(&reachable(&nodes, start));

        let mut successors = vec![Vec::new(); nodes.len()];
        for (place, node) in nodes.iter().enumerate() {
            let Node::Take { next, .. } = node else { continue };
            let next = reachable(&nodes, *next);
            let end = next.iter().position(|node| *node == END);
            successors[place].extend(choice_of(&next[..end.unwrap_or(next.len())]));
            if let Some(end) = end {
                successors[place].push(Successor::End);
                // Before a closing `not`, the end may yet fail, so the ways that it is preferred to stay open.
                if plan.forbidden_step.is_some() {
                    successors[place].extend(choice_of(&next[end + 1..]));
                }
            }
        }
        Automaton {
            choices,
            successors,
            forbidden_step: plan.forbidden_step,
            waits_with_memory,
            allows_gaps: plan.allows_gaps,
        }
    }

    /// The path of an attempt that has taken no row yet.
    pub(super) fn start(mark: i64) -> Path {
        Path { choice: 0, memory: Memory::new(), mark }
    }

    /// Calls `ask` for each step that `paths` could give the searched `row` to, with that path's memory.
    #[inline]
    pub(super) fn for_each_question<'p>(&self, paths: &'p [Path], row: &[u8], mut ask: impl FnMut(&'p Memory, usize)) {
        for path in paths {
            if path.is_waiting() {
                if let Some(step) = self.forbidden_step.filter(|step| may_take(row, *step)) {
                    ask(&path.memory, step);
                }
                continue;
            }
            for (step, _) in self.choices[path.choice as usize].iter().filter(|(step, _)| may_take(row, *step)) {
                ask(&path.memory, *step);
            }
        }
    }

    /// Moves `paths` over the searched `row`. With `is_new`, they have taken no row yet, and so cannot pass one over.
    ///
    /// `answer` is called once for each question of [`Automaton::for_each_question`], in that order. It gives the path's new
    /// memory if the step takes the row. `mark` is given a path's mark and the step that takes the row, and gives the new one.
    #[inline]
    pub(super) fn advance(
        &self,
        paths: &mut Vec<Path>,
        is_new: bool,
        row: &[u8],
        answer: &mut impl FnMut() -> Option<Memory>,
        mut mark: impl FnMut(i64, usize) -> i64,
    ) -> Advance {
        let mut advance = Advance::default();
        // The new paths are put after the old ones, which spares an allocation for each row.
        let old_count = paths.len();
        for index in 0..old_count {
            let (choice, old_mark) = (paths[index].choice, paths[index].mark);
            let mut stays = self.allows_gaps && !is_new;
            if choice == WAITING {
                stays = self.forbidden_step.is_none_or(|step| !may_take(row, step) || answer().is_none());
            }
            for &(step, place) in self.choices.get(choice as usize).into_iter().flatten() {
                let Some(memory) = may_take(row, step).then(&mut *answer).flatten() else { continue };
                stays = false;
                if advance.accepted.is_none() {
                    advance.accepted = self.add_successors(place, memory, mark(old_mark, step), paths);
                }
            }

            advance.has_changed |= !stays;
            if stays && advance.accepted.is_none() {
                let memory = std::mem::take(&mut paths[index].memory);
                paths.push(Path { choice, memory, mark: old_mark });
            }
        }
        paths.drain(..old_count);
        remove_repeats(paths);
        advance
    }

    /// Adds the paths of one that has just taken a row at `place`. Returns its mark if that completes a match.
    #[inline]
    fn add_successors(&self, place: usize, memory: Memory, mark: i64, paths: &mut Vec<Path>) -> Option<i64> {
        for successor in &self.successors[place] {
            match *successor {
                Successor::Choice(choice) => paths.push(Path { choice, memory: memory.clone(), mark }),
                Successor::End if self.forbidden_step.is_none() => return Some(mark),
                Successor::End => {
                    let memory = if self.waits_with_memory { memory.clone() } else { Memory::new() };
                    paths.push(Path { choice: WAITING, memory, mark });
                }
            }
        }
        None
    }
}

/// Whether the searched `row` meets as much of the condition of `step` as is known of it alone.
#[inline]
fn may_take(row: &[u8], step: usize) -> bool {
    row[step / 8] >> (step % 8) & 1 == 1
}

/// Of the paths that have the same future, keeps the first.
#[inline]
fn remove_repeats(paths: &mut Vec<Path>) {
    if paths.len() > MAX_COMPARED_PATHS {
        let mut seen = HashSet::new();
        let is_first: Vec<bool> = paths.iter().map(|path| seen.insert((path.choice, &path.memory))).collect();
        let mut is_first = is_first.into_iter();
        paths.retain(|_| is_first.next() == Some(true));
        return;
    }
    for index in (1..paths.len()).rev() {
        if paths[..index].iter().any(|earlier| earlier.has_same_future(&paths[index])) {
            paths.remove(index);
        }
    }
}
