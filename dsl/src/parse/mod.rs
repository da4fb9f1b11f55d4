//! Builds the syntax tree from the grammar's matches.
//!
//! This file handles statements, schemas and the forms that stages and expressions share. Each function is named after
//! the rule of `flow.pest` whose match it converts, and relies on that rule for the number and order of the match's
//! children.

mod expr;
mod pattern;
mod sql_hints;
mod stage;
mod syntax_error;
pub(crate) mod tokens;

use pest::Parser;

use crate::ast::*;
use crate::syntax::{FunctionDefinition, MAP_TYPE_FIELDS, Parameter, Pipeline, Statement};
use crate::{Diagnostic, Span, line_joining, literal};
use expr::expr;
use stage::stage;

/// The parser that pest generates from the grammar, along with the enum `Rule`.
#[derive(pest_derive::Parser)]
#[grammar = "flow.pest"]
struct Grammar;

/// One match of a rule: its span, and the matches of the rules within it.
type Pair<'a> = pest::iterators::Pair<'a, Rule>;
type Result<T> = std::result::Result<T, Diagnostic>;

/// The limit on a list of columns or arguments. Each name is later compared with the others in its list, which takes
/// quadratic time.
const MAX_ITEMS: usize = 10_000;

/// Parses a whole flow. The error describes the first mistake that was found.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    let joined = line_joining::join_lines(text)?;
    match_statements(text, &joined)?.map(statement).collect()
}

/// Runs the grammar, and returns one match for each statement. `joined` is the result of `join_lines` for `text`.
fn match_statements<'a>(text: &str, joined: &'a str) -> Result<impl Iterator<Item = Pair<'a>>> {
    let pairs = Grammar::parse(Rule::flow, joined).map_err(|error| syntax_error::describe(&error, text, joined))?;
    Ok(pairs.filter(|pair| pair.as_rule() != Rule::EOI))
}

/// A cursor over the children of a match. It skips punctuation and keywords.
struct Children<'a> {
    remaining: std::vec::IntoIter<Pair<'a>>,
}

impl<'a> Children<'a> {
    fn of(pair: Pair<'a>) -> Self {
        let is_meaningful = |child: &Pair| syntax_error::fixed_text(child.as_rule()).is_none();
        let children: Vec<Pair<'a>> = pair.into_inner().filter(is_meaningful).collect();
        Children { remaining: children.into_iter() }
    }

    /// Takes the next child, which the grammar guarantees to be there.
    fn required(&mut self) -> Pair<'a> {
        self.remaining.next().expect("the grammar requires this part")
    }

    /// Takes the next child if it is a match of `rule`.
    fn optional(&mut self, rule: Rule) -> Option<Pair<'a>> {
        let next = self.remaining.as_slice().first()?;
        if next.as_rule() == rule { self.remaining.next() } else { None }
    }

    /// Converts all remaining children with `build`. Fails if they are more than `MAX_ITEMS` columns or arguments.
    fn rest<T>(self, build: impl Fn(Pair<'a>) -> Result<T>) -> Result<Vec<T>> {
        if let Some(extra) = self.remaining.as_slice().get(MAX_ITEMS)
            && matches!(
                extra.as_rule(),
                Rule::item
                    | Rule::field
                    | Rule::entry
                    | Rule::argument
                    | Rule::sort_term
                    | Rule::name
                    | Rule::renaming
                    | Rule::parameter
            )
        {
            let message = format!("there are more than {MAX_ITEMS} columns or arguments here");
            return Err(span(extra).error(message, "keep only those that the flow needs"));
        }
        self.remaining.map(build).collect()
    }
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Returns the span of a match, without the trailing spaces that the grammar may have included.
fn span(pair: &Pair) -> Span {
    let start = pair.as_span().start();
    Span { start, end: start + pair.as_str().trim_end().len() }
}

fn name(pair: Pair) -> Name {
    Name { text: pair.as_str().trim_matches('`').to_string(), span: span(&pair) }
}

fn statement(pair: Pair) -> Result<Statement> {
    let rule = pair.as_rule();
    if rule == Rule::pipeline {
        return Ok(Statement::Pipeline(pipeline(pair)?));
    }
    let mut children = Children::of(pair);
    Ok(match rule {
        Rule::let_statement => Statement::Let(name(children.required()), pipeline(children.required())?),
        Rule::param_statement => Statement::Param(name(children.required()), expr(children.required())?),
        Rule::set_statement => Statement::Set(name(children.required()), expr(children.required())?),
        Rule::fn_statement => Statement::Function(function_definition(children)?),
        Rule::import_statement => Statement::Import(quoted_name(children.required())?),
        _ => Statement::Test(Test { name: quoted_name(children.required())?, steps: children.rest(test_step)? }),
    })
}

fn function_definition(mut children: Children) -> Result<FunctionDefinition> {
    let optional_type = |children: &mut Children| children.optional(Rule::type_expr).map(type_expr).transpose();
    let function = name(children.required());
    let parameters = Children::of(children.required()).rest(|parameter| {
        let mut children = Children::of(parameter);
        Ok(Parameter { name: name(children.required()), ty: optional_type(&mut children)? })
    })?;
    for (index, Parameter { name, .. }) in parameters.iter().enumerate() {
        if parameters[..index].iter().any(|earlier| earlier.name.text == name.text) {
            return Err(name.span.error(format!("`{}` is named twice", name.text), "rename or remove one"));
        }
    }
    let result = optional_type(&mut children)?;
    Ok(FunctionDefinition { name: function, parameters, result, body: expr(children.required())? })
}

/// Converts a string that serves as a name, such as that of a test or of a record's field.
fn quoted_name(pair: Pair) -> Result<Name> {
    Ok(Name { text: literal::string(pair.as_str(), span(&pair))?, span: span(&pair) })
}

fn test_step(pair: Pair) -> Result<TestStep> {
    let mut children = Children::of(pair);
    let word = name(children.required());
    let stream = children.optional(Rule::name).map(name);
    let value = children.remaining.next().map(expr::primary).transpose()?;
    Ok(TestStep { word, stream, value })
}

fn pipeline(pair: Pair) -> Result<Pipeline> {
    let span = span(&pair);
    let mut children = Children::of(pair);
    let head = match children.optional(Rule::source).map(Children::of) {
        Some(mut source) => {
            let connector = call(source.required())?;
            let declared = source.optional(Rule::schema).map(schema).transpose()?;
            Head::Source(connector, declared)
        }
        None => Head::Stream(name(children.required())),
    };
    Ok(Pipeline { head, stages: children.rest(stage)?, span })
}

fn schema(pair: Pair) -> Result<Vec<FieldDecl>> {
    Children::of(pair).rest(|field| {
        let mut children = Children::of(field);
        let name = name(children.required());
        let ty = type_expr(children.required())?;
        Ok(FieldDecl { name, ty, not_null: children.optional(Rule::not_null).is_some() })
    })
}

fn type_expr(pair: Pair) -> Result<TypeExpr> {
    let inner = Children::of(pair).required();
    Ok(match inner.as_rule() {
        Rule::schema => TypeExpr::Record(schema(inner)?),
        Rule::list_type => TypeExpr::List(Box::new(type_expr(Children::of(inner).required())?)),
        Rule::map_type => {
            let field = |(label, ty): (&str, Pair)| {
                Ok(FieldDecl {
                    name: Name { text: label.into(), span: span(&ty) },
                    ty: type_expr(ty)?,
                    not_null: false,
                })
            };
            let parts = MAP_TYPE_FIELDS.into_iter().zip(Children::of(inner).remaining);
            TypeExpr::Record(parts.map(field).collect::<Result<_>>()?)
        }
        Rule::call => TypeExpr::Named(call(inner)?),
        _ => TypeExpr::Named(Call { span: span(&inner), name: name(inner), args: Vec::new() }),
    })
}

fn call(pair: Pair) -> Result<Call> {
    let span = span(&pair);
    let mut children = Children::of(pair);
    Ok(Call { name: name(children.required()), args: children.rest(item)?, span })
}

/// Converts a match of `item`, `argument` or `entry`. Each is an expression with an optional name before it.
fn item(pair: Pair) -> Result<Item> {
    let mut children = Children::of(pair);
    let name = match children.optional(Rule::string) {
        Some(quoted) => Some(quoted_name(quoted)?),
        None => children.optional(Rule::name).or_else(|| children.optional(Rule::dotted)).map(name),
    };
    Ok(Item { name, value: expr(children.required())? })
}

/// Converts the children of a `record` or of `options`.
fn items(pair: Pair) -> Result<Vec<Item>> {
    Children::of(pair).rest(item)
}
