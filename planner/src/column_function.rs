//! Scalar functions that are not DataFusion's: weir's own, and those that a user writes in Python.
//!
//! Unlike DataFusion's, such a function says which rows it has failed for, and can end the run. A released
//! [`Function`] must hold a DataFusion function, so it is wrapped in one, from which the engine takes it out again.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use datafusion_common::exec_err;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::{Expr, ExprKind, Function, Type};

/// A pure function of whole columns. Several threads may call it at once.
pub trait ColumnFunction: Debug + Send + Sync {
    /// Computes `rows` results, where `rows` is at least 1. Each argument has that many values, which may be null.
    fn call(&self, args: &[ArrayRef], rows: usize) -> Result<ColumnResults, FunctionFault>;
}

pub struct ColumnResults {
    /// The results, in the Arrow type of the call's type. That of a row which has failed is null.
    pub values: ArrayRef,
    /// The index of each row that has failed, with the cause.
    pub failures: Vec<(usize, String)>,
}

impl From<ArrayRef> for ColumnResults {
    fn from(values: ArrayRef) -> Self {
        ColumnResults { values, failures: Vec::new() }
    }
}

/// A failure for which no row is to blame. It ends the run.
#[derive(Clone, Debug)]
pub struct FunctionFault {
    pub message: String,
    pub hint: String,
}

impl From<arrow::error::ArrowError> for FunctionFault {
    fn from(error: arrow::error::ArrowError) -> Self {
        let hint = "if rows are very large, lower `batch.rows`".into();
        FunctionFault { message: format!("a function's results could not be built: {error}"), hint }
    }
}

/// What a call of a [`ColumnFunction`] needs beside its arguments.
#[derive(Clone, Debug)]
pub struct BoundFunction {
    /// What messages call the function.
    pub name: String,
    /// What stands for the function in fingerprints. It covers all that the results depend on, but the arguments.
    pub identity: String,
    pub implementation: Arc<dyn ColumnFunction>,
}

impl BoundFunction {
    /// A function that is built into weir, and so is known by its name.
    pub(crate) fn built_in(name: &str, implementation: impl ColumnFunction + 'static) -> Self {
        BoundFunction { name: name.into(), identity: name.into(), implementation: Arc::new(implementation) }
    }

    /// Makes a call whose result has the type `ty`.
    pub(crate) fn called_with(self, args: Vec<Expr>, ty: Type) -> Expr {
        let field = |ty: &Type| Arc::new(Field::new("", ty.arrow(), true));
        let signature = Signature::variadic_any(Volatility::Immutable);
        let function = Function {
            udf: Arc::new(ScalarUDF::new_from_impl(Wrapper { function: self, signature, result: ty.arrow() })),
            parameters: args.iter().map(|arg| field(&arg.ty)).collect(),
            result: field(&ty),
            config: Arc::default(),
        };
        Expr::new(ExprKind::Call(Arc::new(function)), args, ty)
    }
}

impl Function {
    /// The function, if it is not one of DataFusion's.
    #[doc(hidden)]
    pub fn bound(&self) -> Option<&BoundFunction> {
        self.udf.inner().downcast_ref::<Wrapper>().map(|wrapper| &wrapper.function)
    }
}

#[derive(Debug)]
struct Wrapper {
    function: BoundFunction,
    signature: Signature,
    result: DataType,
}

impl PartialEq for Wrapper {
    fn eq(&self, other: &Self) -> bool {
        self.function.identity == other.function.identity && self.result == other.result
    }
}

impl Eq for Wrapper {}

impl Hash for Wrapper {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.identity.hash(state);
    }
}

impl ScalarUDFImpl for Wrapper {
    /// Code that knows DataFusion's functions by name must not take a user's function of the same name for one.
    fn name(&self) -> &str {
        self.function.identity.as_str()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion_common::Result<DataType> {
        Ok(self.result.clone())
    }

    /// The engine does not come this way. It serves a caller that evaluates a released plan's expressions itself.
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion_common::Result<ColumnarValue> {
        let args: Vec<ArrayRef> =
            call.args.iter().map(|arg| arg.to_array(call.number_rows)).collect::<Result<_, _>>()?;
        match self.function.implementation.call(&args, call.number_rows) {
            Ok(ColumnResults { values, failures }) => match failures.first() {
                Some((_, cause)) => exec_err!("{cause}"),
                None => Ok(ColumnarValue::Array(values)),
            },
            Err(fault) => exec_err!("{}", fault.message),
        }
    }
}
