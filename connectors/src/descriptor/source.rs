//! What a source implements, and the descriptor through which the catalog and the engine call it.
//!
//! The catalog is how the planner asks about connectors. A plan holds only a source's untyped options, so they are
//! parsed twice: once to check the flow, and again to open the source.

use serde_json::Value as Json;
use weir_dsl::Diagnostic;
use weir_exec::{Opening, Past, Result, Source};
use weir_planner::physical::Plan;
use weir_planner::{Field, OptionSpec, Options, Settings, SourceInfo};

use super::options::check_names;
use super::{Checked, FrozenInputs, Sampler, into_runtime_error};

/// A source's typed options, from which it is checked and opened.
pub(crate) trait SourceConnector: Sized {
    /// How many positional values it takes, such as a path or a URL.
    const POSITIONAL_VALUES: usize = 1;
    /// Its named options, in groups. Hints list them in this order, and any other option is refused before `parse`.
    const OPTIONS: &[&[OptionSpec]];
    /// Whether `open_frozen` makes an unbounded source come to an end.
    const ENDS_WHEN_FROZEN: bool = false;

    /// Reads the options, with no I/O. `declared` is the schema that follows the source in the flow, if any.
    fn parse(options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<Self>;

    /// Tells the planner what the source gives. It may read a file to infer the columns, but connects to nothing.
    fn info(self, settings: &Settings) -> Checked<SourceInfo>;

    /// Opens the source for a run. `opening` has the position that an earlier run saved, if there is one.
    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>>;

    /// Opens the source for `weir diff`, whose runs share `inputs` and must all see the same rows. To *freeze* an
    /// input is to fix where it ends.
    fn open_frozen(
        self,
        source: &weir_planner::Source,
        opening: Opening,
        _inputs: &FrozenInputs,
    ) -> Result<Box<dyn Source>> {
        self.open(source, opening)
    }

    /// Opens the rows that earlier runs have read, up to the position `until`, for a replay. `opening` has the position
    /// that the replay has reached, if it has begun.
    fn past(self, _source: &weir_planner::Source, _opening: Opening, _until: &Json) -> Result<Past> {
        Ok(Past::lost("what it has given cannot be read again"))
    }

    /// The position from which the source goes on, if `opening` has that of a source with the same `id:` which read
    /// from another place. With None, it starts afresh.
    fn moved_position(self, _source: &weir_planner::Source, _opening: Opening) -> Result<Option<Json>> {
        Ok(None)
    }

    /// What finds the columns for `weir peek`, if a source with these options needs a schema. They are not checked yet.
    fn sampler(_options: &Options) -> Option<Sampler> {
        None
    }

    /// Whether columns are found by their order and not by name. The answer is part of stored fingerprints.
    fn reads_by_position(_options: &Options) -> bool {
        false
    }

    /// Checks what only the whole plan shows, and gives warnings. It is called once for each plan, however many
    /// sources of this kind that has, and even if it has none.
    fn review(_plan: &Plan) -> Checked<Vec<Diagnostic>> {
        Ok(Vec::new())
    }
}

type CheckSource = fn(&Options, Option<Vec<Field>>, &Settings, &str) -> Checked<SourceInfo>;
type OpenSource = fn(&weir_planner::Source, Opening, Option<&FrozenInputs>, &str) -> Result<Box<dyn Source>>;
type OpenPast = fn(&weir_planner::Source, Opening, &Json, &str) -> Result<Past>;
type MovePosition = fn(&weir_planner::Source, Opening, &str) -> Result<Option<Json>>;

/// A [`SourceConnector`] with its type erased, so that all sources fit in one list. `check` is the trait's `parse`
/// and then `info`. `open` is `parse` and then `open` or `open_frozen`. The public fields are its items of those names.
pub(crate) struct SourceDescriptor {
    /// The connector as a flow would write it, for hints. The functions below take it as their last argument.
    example: &'static str,
    check: CheckSource,
    open: OpenSource,
    past: OpenPast,
    moved_position: MovePosition,
    pub options: &'static [&'static [OptionSpec]],
    pub ends_when_frozen: bool,
    pub sampler: fn(&Options) -> Option<Sampler>,
    pub reads_by_position: fn(&Options) -> bool,
    pub review: fn(&Plan) -> Checked<Vec<Diagnostic>>,
}

impl SourceDescriptor {
    /// `example` shows the source as a flow writes it, for hints.
    pub(crate) const fn new<S: SourceConnector>(example: &'static str) -> SourceDescriptor {
        SourceDescriptor {
            example,
            check: |options, declared, settings, example| {
                parse::<S>(options, declared, settings, example)?.info(settings)
            },
            open: open::<S>,
            past: |source, opening, until, example| {
                parse_again::<S>(source, &opening, example)?.past(source, opening, until)
            },
            moved_position: |source, opening, example| {
                parse_again::<S>(source, &opening, example)?.moved_position(source, opening)
            },
            options: S::OPTIONS,
            ends_when_frozen: S::ENDS_WHEN_FROZEN,
            sampler: S::sampler,
            reads_by_position: S::reads_by_position,
            review: S::review,
        }
    }

    /// Parses the options, and returns what the planner needs to know.
    pub(crate) fn check(
        &self,
        options: &Options,
        declared: Option<Vec<Field>>,
        settings: &Settings,
    ) -> Checked<SourceInfo> {
        (self.check)(options, declared, settings, self.example)
    }

    /// Parses the source's options again, and opens it. `frozen` is given only by `weir diff`.
    pub(crate) fn open(
        &self,
        source: &weir_planner::Source,
        opening: Opening,
        frozen: Option<&FrozenInputs>,
    ) -> Result<Box<dyn Source>> {
        (self.open)(source, opening, frozen, self.example)
    }

    pub(crate) fn past(&self, source: &weir_planner::Source, opening: Opening, until: &Json) -> Result<Past> {
        (self.past)(source, opening, until, self.example)
    }

    pub(crate) fn moved_position(&self, source: &weir_planner::Source, opening: Opening) -> Result<Option<Json>> {
        (self.moved_position)(source, opening, self.example)
    }
}

fn parse<S: SourceConnector>(
    options: &Options,
    declared: Option<Vec<Field>>,
    settings: &Settings,
    example: &str,
) -> Checked<S> {
    check_names(options, S::POSITIONAL_VALUES, S::OPTIONS, example)?;
    S::parse(options, declared, settings)
}

/// Parses the options of a source that has been planned.
fn parse_again<S: SourceConnector>(source: &weir_planner::Source, opening: &Opening, example: &str) -> Result<S> {
    let declared = (!source.inferred).then(|| source.fields.clone());
    parse::<S>(&source.options, declared, opening.settings, example).map_err(into_runtime_error)
}

fn open<S: SourceConnector>(
    source: &weir_planner::Source,
    opening: Opening,
    frozen: Option<&FrozenInputs>,
    example: &str,
) -> Result<Box<dyn Source>> {
    let parsed = parse_again::<S>(source, &opening, example)?;
    match frozen {
        Some(inputs) => parsed.open_frozen(source, opening, inputs),
        None => parsed.open(source, opening),
    }
}
