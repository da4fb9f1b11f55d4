//! Finds a source's columns in the server's catalog. Each gets a type that holds its values without loss.

use weir_exec::{Opening, Result};
use weir_planner::{Field, Options, Type};
use weir_values::MAX_PRECISION;

use crate::connector::sql::endpoint::{LazyConnection, SqlEndpoint};
use crate::connector::sql::table::{TableColumn, TableDefinition, TypeClass};
use crate::descriptor::{Sample, into_runtime_error};
use crate::net::Failure;

pub(super) fn sample(options: &Options, opening: &Opening) -> Result<Sample> {
    let endpoint = SqlEndpoint::new(options).map_err(into_runtime_error)?;
    let retrier = endpoint.retrier(opening);
    let mut connection = LazyConnection::new(&endpoint);
    let table = retrier.connect(|| {
        let table = connection.with(|server| TableDefinition::describe(server, endpoint.dialect, &endpoint.table))?;
        table.ok_or_else(|| {
            Failure::permanent("the table does not exist", "check `table:`, the URL's database, and the user's rights")
        })
    })?;
    let time = Sample::time_format(opening);
    Ok(Sample::of(table.columns.iter().map(|column| Field::plain(&column.name, type_of(column), &time)).collect()))
}

fn type_of(column: &TableColumn) -> Type {
    let declared = column.declared_type.as_str();
    match column.class {
        TypeClass::Bool => Type::Bool,
        TypeClass::Bits if declared == "bit(1)" => Type::Bool,
        TypeClass::Bits if declared == "bit(64)" => Type::Decimal(20, 0),
        TypeClass::Int if column.type_name == "bigint" && declared.contains("unsigned") => Type::Decimal(20, 0),
        TypeClass::Bits | TypeClass::Int => Type::Int,
        TypeClass::Float => Type::Float,
        TypeClass::Decimal => decimal_type(column).unwrap_or(Type::String),
        TypeClass::Bytes => Type::bytes(),
        TypeClass::Date => Type::Date,
        TypeClass::LocalDateTime | TypeClass::Instant => Type::Timestamp,
        TypeClass::Other => element_type(&column.type_name).map_or(Type::String, |element| Type::List(element.into())),
        TypeClass::Text | TypeClass::Json => Type::String,
    }
}

/// Returns None for a number whose digits are not limited, or are more than a decimal has.
fn decimal_type(column: &TableColumn) -> Option<Type> {
    let scale = column.scale?;
    // The name of a domain does not show the precision.
    let stated = column.declared_type.split(['(', ',', ')']).nth(1);
    let precision = stated.map_or(Some(MAX_PRECISION), |digits| digits.trim().parse().ok())?;
    (scale <= precision && precision <= MAX_PRECISION).then_some(Type::Decimal(precision, scale))
}

/// The type of the elements of a PostgreSQL array, whose type's name is that of its elements after an underscore.
fn element_type(type_name: &str) -> Option<Type> {
    Some(match type_name.strip_prefix('_')? {
        "bool" => Type::Bool,
        "int2" | "int4" | "int8" => Type::Int,
        "float4" | "float8" => Type::Float,
        "date" => Type::Date,
        "timestamp" | "timestamptz" => Type::Timestamp,
        _ => Type::String,
    })
}
