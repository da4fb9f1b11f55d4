//! The `lookup` stage, which asks a service about each row.
//!
//! It becomes a projection that computes the key, the lookup itself, and a projection that names the answer.

use weir_dsl::ast::{self, ExprKind as Syntax, Item};
use weir_dsl::syntax::Lookup;

use super::PlanBuilder;
use super::rowwise::volatile_error;
use super::stream::{Stream, set_column};
use crate::bind::{as_text, bind_schema};
use crate::logical::LogicalOp;
use crate::{Column, Constant, Expr, ExprKind, Field, Options, Result, ServiceLookup, Type};

const MAX_CONCURRENCY: i64 = 1024;

/// The values that a service is asked about.
#[derive(Default)]
struct ServiceKey {
    /// Each value, with the name by which the service knows it.
    values: Vec<(Expr, String)>,
    /// As in [`ServiceLookup`].
    url_pieces: Vec<String>,
}

impl ServiceKey {
    /// Adds a part of a URL. A literal, a param or an `env()` is the URL's own text, and all else is data.
    fn add_to_url(&mut self, part: Expr) {
        match (&part.kind, self.url_pieces.last_mut()) {
            // Data is encoded anyway, and must not be encoded twice.
            (ExprKind::Call(function), _) if function.udf.name() == "url_encode" => {
                part.args.into_iter().for_each(|arg| self.add_as_data(arg));
            }
            (ExprKind::Call(function), _) if function.udf.name() == "concat" => {
                part.args.into_iter().for_each(|arg| self.add_to_url(arg));
            }
            (ExprKind::Literal(value), Some(piece)) if part.ty == Type::String => {
                piece.push_str(value.try_as_str().flatten().unwrap_or_default());
            }
            // A number among the constants, such as a port, has been cast by `concat`.
            (ExprKind::Cast { .. }, Some(piece))
                if let (ExprKind::Literal(number), Type::Int) = (&part.args[0].kind, &part.args[0].ty) =>
            {
                piece.push_str(&number.to_string());
            }
            _ => self.add_as_data(part),
        }
    }

    fn add_as_data(&mut self, part: Expr) {
        self.values.push((as_text(part), String::new()));
        self.url_pieces.push(String::new());
    }
}

fn is_key(arg: &Item) -> bool {
    arg.name.as_ref().is_some_and(|name| name.text == "key")
}

impl PlanBuilder<'_> {
    pub(super) fn lookup(&mut self, stream: Stream, lookup: &Lookup, with: &Options) -> Result<Stream> {
        let Lookup { name, service, schema } = lookup;
        // The options may hold passwords.
        self.current.stage.text = format!("lookup {} = {}(…)", name.text, service.name.text);
        let fields = bind_schema(schema, self.constants, self.settings)?;
        if fields.is_empty() {
            return Err(self.stage_error("this schema has no columns", "list the answer's as { name: type }"));
        }
        let (options, ServiceKey { values, url_pieces }) = self.service_call(&stream, service)?;
        if values.iter().any(|(value, _)| stream.is_volatile(value)) {
            return Err(volatile_error(service.span));
        }

        let mut columns = stream.all_columns();
        let mut inputs = stream.all_columns();
        inputs.extend(values.iter().map(|(value, _)| (value.clone(), format!("(the key of {})", name.text))));
        let answer_type = Type::Record(fields.iter().map(Field::column).collect());
        let mut plan = ServiceLookup {
            options,
            key: (columns.len()..inputs.len()).collect(),
            key_columns: values.into_iter().map(|(value, name)| Column::new(name, value.ty)).collect(),
            url_pieces,
            fields,
            concurrency: with.read("concurrency", |calls| Ok(calls.int(1, MAX_CONCURRENCY)? as usize))?,
            cache: with.read("cache", |age| age.duration(0))?.filter(|age| *age > 0),
            timeout: with.read("timeout", |timeout| timeout.duration(1))?,
        };
        let connector = self.declarations.extensions("a `lookup`", service.span)?.check_service(&plan)?;
        plan.options.set_connector(connector);

        let mut stream = self.project(stream, inputs);
        let answer = stream.append("(answer)", answer_type);
        // When a table's row is retracted, the service may answer otherwise than when it was inserted.
        stream.traits[answer].is_volatile = stream.is_table;
        let stream = self.chain_node(LogicalOp::ServiceLookup(plan), stream);
        set_column(&mut columns, &name.text, stream.column(answer));
        Ok(self.project(stream, columns))
    }

    /// Separates the constant options of a service from what it is asked about: the values in its URL, or its `key:`.
    fn service_call(&self, stream: &Stream, call: &ast::Call) -> Result<(Options, ServiceKey)> {
        let mut key = ServiceKey::default();
        let mut constant = call.clone();
        let url = constant.args.iter_mut().find(|arg| arg.name.is_none());
        if let Some(Item { value: url, .. }) = url.filter(|_| call.name.text == "http") {
            key.url_pieces.push(String::new());
            key.add_to_url(self.bind(stream, url)?);
            url.kind = Syntax::Literal(ast::Literal::String(key.url_pieces[0].clone()));
        } else if let Some(given) = constant.args.iter().position(is_key) {
            key.values = self.key_values(stream, &constant.args.remove(given).value)?;
        }

        let options = self.constants.call(&constant)?;
        if let Some(column) = options.positional.iter().find(|value| matches!(value.constant, Constant::Word(_))) {
            return Err(column.span.error("a row cannot choose the server", "write its URL, and the column in `key:`"));
        }
        Ok((options, key))
    }

    /// Binds `key: id`, `key: [a, b]`, `key: { id: customer }` or `key: concat(…)`.
    fn key_values(&self, stream: &Stream, key: &ast::Expr) -> Result<Vec<(Expr, String)>> {
        let under_own_name = |value: &ast::Expr| {
            let name = match &value.kind {
                Syntax::Name(name) | Syntax::Field(_, ast::Name { text: name, .. }) => name.clone(),
                _ => String::new(),
            };
            Ok((self.bind(stream, value)?, name))
        };
        let under_given_name = |Item { name, value }: &Item| {
            Ok((self.bind(stream, value)?, name.as_ref().map(|name| name.text.clone()).unwrap_or_default()))
        };
        match &key.kind {
            Syntax::Record(items) => items.iter().map(under_given_name).collect(),
            Syntax::List(values) => values.iter().map(under_own_name).collect(),
            _ => Ok(vec![under_own_name(key)?]),
        }
    }
}
