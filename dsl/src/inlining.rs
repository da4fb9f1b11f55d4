//! Replaces each call of a flow's own function with that function's body.
//!
//! The body is copied with the call's arguments in place of its parameters, and is then typed like any expression.
//! So a call costs what its body would cost if it were written out, and may hold whatever could be written there, such
//! as an aggregate. A body can name no column, so it means the same wherever it is moved to.
//!
//! The copy has the span of the call, since the body may come from another file.

use std::collections::BTreeMap;

use crate::ast::{Call, Expr, ExprKind, Literal, Name};
use crate::syntax::{FunctionDefinition, Statement, parse_months};
use crate::{Diagnostic, Span};

type Result<T> = std::result::Result<T, Diagnostic>;

/// The limit on functions that call each other in a chain.
const MAX_CALL_DEPTH: usize = 32;
/// The limit on the terms that all calls of a flow stand for. Each function of a chain can double them.
const MAX_INLINED_TERMS: usize = 500_000;
const BYTES_PER_TERM: usize = 64;
/// The functions that give another value each time that they are written.
const RANDOM_FUNCTIONS: [&str; 3] = ["random", "rand", "uuid"];

/// Inlines each call of one of `functions` in `statements`. A Python function has no body, and its calls stay.
pub fn inline_functions(statements: &mut [Statement], functions: &[FunctionDefinition]) -> Result<()> {
    let inlined = functions.iter().filter(|function| function.python_call().is_none());
    let mut inliner = Inliner {
        functions: inlined.map(|function| (function.name.text.as_str(), function)).collect(),
        bodies: BTreeMap::new(),
        callers: Vec::new(),
        terms: 0,
    };
    // Functions that nothing calls are checked too.
    for function in inliner.functions.clone().into_values() {
        inliner.body_of(function, function.name.span)?;
    }
    if inliner.functions.is_empty() {
        return Ok(());
    }
    statements.iter_mut().flat_map(Statement::expressions_mut).try_for_each(|expr| inliner.inline_within(expr))
}

struct Inliner<'a> {
    functions: BTreeMap<&'a str, &'a FunctionDefinition>,
    /// The bodies in which all calls have been inlined, by the names of their functions.
    bodies: BTreeMap<&'a str, Expr>,
    /// The functions whose bodies are being worked on, the outermost first.
    callers: Vec<&'a str>,
    /// How many terms have been made so far.
    terms: usize,
}

impl<'a> Inliner<'a> {
    /// Returns the body of `function`, with the calls in it inlined. `call` is where it is needed.
    fn body_of(&mut self, function: &'a FunctionDefinition, call: Span) -> Result<Expr> {
        let name = function.name.text.as_str();
        if let Some(body) = self.bodies.get(name) {
            return Ok(body.clone());
        }
        if self.callers.contains(&name) {
            let chain = self.callers.iter().skip_while(|caller| **caller != name).chain([&name]);
            let chain: Vec<String> = chain.map(|name| format!("`{name}`")).collect();
            let message = format!("a function cannot call itself: {}", chain.join(" calls "));
            return Err(call.error(message, "repeat a step with `fold`, or write the function in Python"));
        }
        if self.callers.len() == MAX_CALL_DEPTH {
            let message = format!("functions call each other more than {MAX_CALL_DEPTH} deep here");
            return Err(call.error(message, "compute a part with `derive`"));
        }

        function.check()?;
        let mut body = function.body.clone();
        self.callers.push(name);
        self.inline_within(&mut body)?;
        self.callers.pop();
        self.bodies.insert(name, body.clone());
        Ok(body)
    }

    fn inline_within(&mut self, expr: &mut Expr) -> Result<()> {
        for child in expr.kind.children_mut() {
            self.inline_within(child)?;
        }
        let ExprKind::Call(call, condition) = &expr.kind else { return expr.measure() };
        let Some(function) = self.functions.get(call.name.text.as_str()).copied() else { return expr.measure() };

        check_call(function, call, condition.as_deref())?;
        let mut body = self.body_of(function, call.span)?;
        let mut arguments = BTreeMap::new();
        for (parameter, argument) in function.parameters.iter().zip(&call.args) {
            let (name, argument) = (parameter.name.text.as_str(), &argument.value);
            let uses = count(&body, &|expr| matches!(&expr.kind, ExprKind::Name(used) if used == name));
            if uses > 1 && count(argument, &is_random) > 0 {
                let message = format!("`{}` uses `{name}` more than once, and chance would differ", call.name.text);
                return Err(argument.span.error(message, "make this value a column first, with `derive`"));
            }
            self.terms += uses * size(argument);
            arguments.insert(name, argument);
        }
        self.terms += size(&body);
        if self.terms > MAX_INLINED_TERMS {
            let message = format!("the calls of this flow's functions stand for more than {MAX_INLINED_TERMS} terms");
            return Err(call.span.error(message, "compute what is used many times with `derive`"));
        }

        body.move_to(call.span);
        substitute(&mut body, &arguments)?;
        *expr = body;
        Ok(())
    }
}

fn is_random(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call(call, _) if RANDOM_FUNCTIONS.contains(&call.name.text.as_str()))
}

/// The number of terms in `expr`, where a long name or string counts as several.
fn size(expr: &Expr) -> usize {
    let text_bytes = match &expr.kind {
        ExprKind::Name(text) | ExprKind::Literal(Literal::String(text)) | ExprKind::Field(_, Name { text, .. }) => {
            text.len()
        }
        _ => 0,
    };
    1 + text_bytes / BYTES_PER_TERM + expr.kind.children().into_iter().map(size).sum::<usize>()
}

/// The number of terms in `expr` for which `test` holds.
fn count(expr: &Expr, test: &impl Fn(&Expr) -> bool) -> usize {
    usize::from(test(expr)) + expr.kind.children().into_iter().map(|child| count(child, test)).sum::<usize>()
}

fn substitute(expr: &mut Expr, arguments: &BTreeMap<&str, &Expr>) -> Result<()> {
    if let ExprKind::Name(name) = &expr.kind
        && let Some(argument) = arguments.get(name.as_str())
    {
        *expr = (*argument).clone();
        return Ok(());
    }
    for child in expr.kind.children_mut() {
        substitute(child, arguments)?;
    }
    expr.measure()
}

impl FunctionDefinition {
    /// Checks what is wrong with a function wherever it is called.
    pub fn check(&self) -> Result<()> {
        let FunctionDefinition { name, parameters, result, body } = self;
        if self.python_call().is_some() {
            return Ok(());
        }
        if result.is_some() || parameters.iter().any(|parameter| parameter.ty.is_some()) {
            return Err(name.span.error(
                format!("`{}` is typed at each call, so it declares no types", name.text),
                "leave them out, or `cast` in the body; only a Python function has them",
            ));
        }

        let mut unvisited = vec![body];
        while let Some(expr) = unvisited.pop() {
            if let ExprKind::Name(used) = &expr.kind
                && parameters.iter().all(|parameter| parameter.name.text != *used)
                && parse_months(used).is_none()
            {
                let message = format!("`{used}` is not a parameter of `{}`", name.text);
                return Err(expr
                    .span
                    .error(message, "a function sees no columns: add it to the parameters, and pass it"));
            }
            unvisited.extend(expr.kind.children().into_iter().rev());
        }
        Ok(())
    }
}

fn check_call(function: &FunctionDefinition, call: &Call, condition: Option<&Expr>) -> Result<()> {
    let name = &function.name.text;
    if let Some(Name { span, .. }) = call.args.iter().find_map(|arg| arg.name.as_ref()) {
        return Err(span.error(format!("`{name}` takes no named values"), "give them in order"));
    }
    if let Some(condition) = condition {
        let message = format!("`{name}` is no aggregate, so it takes no `where`");
        return Err(condition.span.error(message, "use `if … then … else …`, or put the `where` in the function"));
    }
    function.check_arity(call)
}
