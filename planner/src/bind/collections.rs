//! The typing rules of lists and maps: indexing, `in`, and their functions.
//!
//! Most list functions are DataFusion's. Their arguments are first given one element type by weir's rules, since
//! DataFusion's would also compare a number with a string.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion_expr::ScalarUDF;
use datafusion_functions_nested as nested;
use weir_dsl::Span;
use weir_dsl::ast::Arithmetic;

use super::{Binder, operators};
use crate::functions::Plain;
use crate::functions::lists::{self, EntryPart, Extreme, MapFromEntries};
use crate::{BoundFunction, Expr, ExprKind, Result, Type};

/// What a list function takes in one position.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    /// A list of the call's element type.
    List,
    Element,
    /// Something else, which DataFusion checks.
    Other,
}

/// DataFusion's functions of lists, with what each takes. The last entry also stands for any further arguments.
const LIST_FUNCTIONS: [(&str, &[Takes]); 22] = {
    use Takes::*;
    [
        ("array_append", &[List, Element]),
        ("array_avg", &[List]),
        ("array_compact", &[List]),
        ("array_concat", &[List]),
        ("array_distinct", &[List]),
        ("array_except", &[List]),
        ("array_has", &[List, Element]),
        ("array_has_all", &[List]),
        ("array_has_any", &[List]),
        ("array_intersect", &[List]),
        ("array_length", &[List, Other]),
        ("array_max", &[List]),
        ("array_min", &[List]),
        ("array_position", &[List, Element, Other]),
        ("array_prepend", &[Element, List]),
        ("array_remove_all", &[List, Element]),
        ("array_reverse", &[List]),
        ("array_slice", &[List, Other]),
        ("array_sort", &[List, Other]),
        ("array_sum", &[List]),
        ("array_to_string", &[List, Other]),
        ("array_union", &[List]),
    ]
};

pub(super) const MAP_FUNCTIONS: [&str; 3] = ["map_from_entries", "map_keys", "map_values"];

fn list_of(element: Type) -> Type {
    Type::List(Box::new(element))
}

pub(super) fn is_list_function(name: &str) -> bool {
    LIST_FUNCTIONS.iter().any(|(known, _)| *known == name)
}

/// The functions of DataFusion that take or make lists.
pub(super) fn list_functions() -> Vec<Arc<ScalarUDF>> {
    let is_wanted = |name: &str| is_list_function(name) || name == "string_to_array";
    nested::all_default_nested_functions().into_iter().filter(|udf| is_wanted(udf.name())).collect()
}

/// Builds `collection[index]`.
pub(super) fn index(collection: Expr, index: Expr, span: Span) -> Result<Expr> {
    let hint = match (collection.ty.as_map(), collection.ty.as_list()) {
        (Some((key, value)), _) if index.ty == *key || index.ty == Type::Null => {
            let (index, ty) = (index.cast(key), value.clone());
            return Ok(BoundFunction::built_in("map[key]", Plain(lists::value_of_key))
                .called_with(vec![collection, index], ty));
        }
        (_, Some(element)) if index.ty == Type::Int => {
            let ty = element.clone();
            return Ok(Expr::new(ExprKind::Index, vec![collection, index], ty));
        }
        (Some((key, _)), _) => format!("this map's keys are of the type {key}"),
        _ if collection.ty.as_record().is_some() => "read a record's field as `record.name`".into(),
        _ => "`list[1]` is the first element of a list".into(),
    };
    Err(span.error(format!("cannot index {} by {}", collection.ty, index.ty), hint))
}

/// Binds a call of one of [`MAP_FUNCTIONS`].
pub(super) fn map_function(name: &str, args: Vec<Expr>, span: Span) -> Result<Expr> {
    let only_type = if let [only] = &args[..] { &only.ty } else { &Type::Null };
    let bound = match (name, only_type.as_map(), only_type.as_list().and_then(Type::as_record)) {
        ("map_keys", Some((key, _)), _) => Some((BoundFunction::built_in(name, EntryPart(0)), list_of(key.clone()))),
        ("map_values", Some((_, value)), _) => {
            Some((BoundFunction::built_in(name, EntryPart(1)), list_of(value.clone())))
        }
        ("map_from_entries", _, Some([key, value])) if key.ty.is_map_key() => {
            let ty = Type::map(key.ty.clone(), value.ty.clone());
            Some((BoundFunction::built_in(name, MapFromEntries(ty.clone())), ty))
        }
        _ => None,
    };
    let Some((function, ty)) = bound else {
        let hint = match name {
            "map_from_entries" => "give it a list of records { key: …, value: … }, whose keys are strings or ints",
            _ => "give it a map; JSON text becomes one with `cast(text as map(string, string))`",
        };
        return Err(super::functions::wrong_types_error(name, &args, span, hint));
    };
    Ok(function.called_with(args, ty))
}

impl Binder<'_> {
    /// Builds `value in (list)`, for a list that is not written out.
    pub(super) fn is_in_list(&self, value: Expr, list: Expr, span: Span) -> Result<Expr> {
        let args = self.with_one_element_type("in", vec![value, list], &[Takes::Element, Takes::List], span)?;
        if args[0].ty == Type::Null {
            return Ok(Expr::null(&Type::Bool));
        }
        Ok(BoundFunction::built_in("in list", Plain(lists::is_in)).called_with(args, Type::Bool))
    }

    /// Binds a call of a function for which [`is_list_function`] holds.
    pub(super) fn bind_list_function(&self, udf: &Arc<ScalarUDF>, mut args: Vec<Expr>, span: Span) -> Result<Expr> {
        let name = udf.name();
        if name == "array_length" && args.first().is_some_and(|only| only.ty.as_map().is_some()) {
            args = vec![map_function("map_keys", args, span)?];
        }
        let takes = LIST_FUNCTIONS.iter().find(|(known, _)| *known == name).map_or(&[][..], |(_, takes)| takes);
        let mut args = self.with_one_element_type(name, args, takes, span)?;
        let element = args.first().and_then(|first| first.ty.as_list()).cloned().unwrap_or(Type::Null);

        match (name, element.digits()) {
            _ if args.is_empty() => return Err(span.error(format!("`{name}` needs a list"), "give it one first")),
            // DataFusion would sum ints and decimals as floats.
            ("array_sum" | "array_avg", Some((whole_digits, scale))) if args.len() == 1 => {
                let decimals = args.remove(0).cast(&list_of(Type::decimal(whole_digits, scale)));
                let sum = BoundFunction::built_in("array_sum", Plain(lists::exact_sum))
                    .called_with(vec![self.clone_within_budget(&decimals, span)?], Type::Decimal(38, scale));
                if name == "array_sum" {
                    return Ok(if element == Type::Int { sum.cast(&Type::Int) } else { sum });
                }
                let values = self.call_by_name("array_compact", vec![decimals], span)?;
                let count = self.call_by_name("array_length", vec![values], span)?;
                return operators::arithmetic(Arithmetic::Divide, sum, count, span);
            }
            ("array_sum" | "array_avg", None) if !matches!(element, Type::Float | Type::Null) => {
                return Err(super::functions::wrong_types_error(name, &args, span, "give it a list of numbers"));
            }
            // DataFusion cannot compare all nested values, and orders the nulls within them in another way.
            ("array_max" | "array_min", _) if args.len() == 1 && element != Type::Null => {
                let extreme = Extreme(if name == "array_max" { Ordering::Greater } else { Ordering::Less });
                return Ok(BoundFunction::built_in(name, extreme).called_with(args, element));
            }
            ("array_remove_all", _) if args.len() == 2 && element != Type::Null => {
                return Ok(BoundFunction::built_in(name, Plain(lists::remove_all)).called_with(args, list_of(element)));
            }
            ("array_position", _) if matches!(args.len(), 2 | 3) && element != Type::Null => {
                args.resize(3, Expr::int(1));
                if args[2].ty != Type::Int {
                    return Err(super::functions::wrong_types_error(name, &args, span, "it starts from an int"));
                }
                return Ok(BoundFunction::built_in(name, Plain(lists::position)).called_with(args, Type::Int));
            }
            // An element has the same text here as everywhere else.
            ("array_to_string", _) => {
                let texts = args.remove(0).cast(&list_of(Type::String));
                args.insert(0, texts);
            }
            _ => {}
        }
        self.bind_udf_call(udf, args, span)
    }

    /// Casts the lists and the elements among `args` so that all have the same element type.
    fn with_one_element_type(&self, name: &str, args: Vec<Expr>, takes: &[Takes], span: Span) -> Result<Vec<Expr>> {
        let roles = || takes.iter().chain(takes.last().into_iter().cycle());
        let mut common = Type::Null;
        for (arg, role) in args.iter().zip(roles()) {
            let element = match (role, arg.ty.as_list()) {
                (Takes::Other, _) if !arg.ty.is_nested() => continue,
                (Takes::List, Some(element)) => element,
                (Takes::Element, _) => &arg.ty,
                _ if arg.ty == Type::Null => continue,
                _ => {
                    let hint = match arg.ty {
                        Type::String => "make a list with `string_to_array(text, \",\")`, or `cast(json as [string])`",
                        _ if arg.ty.as_map().is_some() => "make a list with `map_keys` or `map_values`",
                        _ => "it works on a list; docs/language.md has its arguments",
                    };
                    return Err(super::functions::wrong_types_error(name, &args, span, hint));
                }
            };
            common = super::common_type(&common, element, span)?;
        }

        self.constants.budget.spend(args.len() * crate::budget::PlanSize::plan_size(&common), span)?;
        let convert = |(arg, role): (Expr, &Takes)| match role {
            Takes::List => arg.cast(&list_of(common.clone())),
            Takes::Element => arg.cast(&common),
            Takes::Other => arg,
        };
        Ok(args.into_iter().zip(roles()).map(convert).collect())
    }
}
