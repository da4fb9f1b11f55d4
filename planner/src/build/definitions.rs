//! Gathers the functions that a flow defines and imports. Those with a body are inlined, and those in Python declared.
//!
//! A diagnostic can point only into the flow's own text, so all spans of an imported function are moved to its
//! `import`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use weir_dsl::ast::{Name, TypeExpr};
use weir_dsl::syntax::{FunctionDefinition, Statement};
use weir_dsl::{Diagnostic, Span, line_and_column};

use super::Invocation;
use crate::bind::{Declarations, PythonFunction, declared_type};
use crate::options::ConstantEvaluator;
use crate::{Catalog, Column, PythonDeclaration, Result, Settings};

/// The limit on the files that a flow imports, with those that they import.
const MAX_IMPORTS: usize = 100;

/// A flow's statements with all calls of its own functions inlined, and the definitions of those functions.
pub(super) struct Program<'a> {
    pub statements: Vec<Statement>,
    functions: Vec<FunctionDefinition>,
    /// For each function, the folder of the file that defines it.
    folders: Vec<PathBuf>,
    imported: BTreeSet<PathBuf>,
    declarations: Declarations<'a>,
}

fn is_definition(statement: &Statement) -> bool {
    matches!(statement, Statement::Function(_) | Statement::Import(_))
}

/// Moves an error in the imported file `path`, which has this `text`, to the `import` that names the file.
fn blame_import(error: Diagnostic, path: &Name, text: &str) -> Diagnostic {
    let (line, column) = line_and_column(text, error.span.map_or(0, |span| span.start));
    path.span.error(format!("{}:{line}:{column}: {}", path.text, error.message), error.hint)
}

impl<'a> Program<'a> {
    pub(super) fn read(invocation: &Invocation, catalog: &'a dyn Catalog) -> Result<Self> {
        let (definitions, statements) = weir_dsl::parse_syntax(invocation.text)?.into_iter().partition(is_definition);
        let mut program = Program {
            statements,
            functions: Vec::new(),
            folders: Vec::new(),
            imported: BTreeSet::new(),
            declarations: Declarations {
                extensions: catalog.extensions(),
                names: Vec::new(),
                python: Default::default(),
            },
        };
        program.add_definitions(definitions, invocation.folder)?;
        weir_dsl::inline_functions(&mut program.statements, &program.functions)?;
        Ok(program)
    }

    /// Adds the functions among `statements`, which are those of a file in `folder`, and passes over the rest.
    fn add_definitions(&mut self, statements: Vec<Statement>, folder: &Path) -> Result<()> {
        let mut names: BTreeSet<String> = self.functions.iter().map(|known| known.name.text.clone()).collect();
        for statement in statements {
            match statement {
                Statement::Function(function) => {
                    let Name { text, span } = &function.name;
                    if !names.insert(text.clone()) {
                        return Err(span.error(format!("there already is a function `{text}`"), "choose another name"));
                    }
                    self.functions.push(function);
                    self.folders.push(folder.to_path_buf());
                }
                Statement::Import(path) => {
                    let first = self.functions.len();
                    self.import(&path, folder)?;
                    names.extend(self.functions[first..].iter().map(|imported| imported.name.text.clone()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A file that has been imported already adds nothing, so files may import each other.
    fn import(&mut self, path: &Name, folder: &Path) -> Result<()> {
        let unreadable = |error| {
            path.span.error(format!("cannot read {}: {error}", path.text), "the path starts at this file's folder")
        };
        let extensions = self.declarations.extensions("an `import`", path.span)?;
        let (file, text) = extensions.read_import(&folder.join(&path.text)).map_err(unreadable)?;
        if !self.imported.insert(file.clone()) {
            return Ok(());
        }
        if self.imported.len() > MAX_IMPORTS {
            let message = format!("this flow imports more than {MAX_IMPORTS} files");
            return Err(path.span.error(message, "put their functions in fewer"));
        }

        let first = self.functions.len();
        let statements = weir_dsl::parse_syntax(&text).map_err(|error| blame_import(error, path, &text))?;
        for statement in &statements {
            if let Statement::Function(function) = statement {
                function.check().map_err(|error| blame_import(error, path, &text))?;
            }
        }
        self.add_definitions(statements, file.parent().unwrap_or(folder))
            .map_err(|error| blame_import(error, path, &text))?;
        for function in &mut self.functions[first..] {
            function.move_to(path.span);
        }
        Ok(())
    }

    /// Checks the Python functions, and gives all that the flow's expressions can call.
    pub(super) fn declare(
        &self,
        constants: &ConstantEvaluator,
        settings: &Settings,
        interpreter: Option<&Path>,
    ) -> Result<Declarations<'a>> {
        let names = self.functions.iter().map(|function| function.name.text.clone()).collect();
        let mut declarations = Declarations { names, python: Default::default(), ..self.declarations };
        for (definition, folder) in self.functions.iter().zip(&self.folders) {
            let Some(call) = definition.python_call() else { continue };
            let required_type = |ty: &Option<TypeExpr>, span: Span| match ty {
                Some(ty) => declared_type(ty, constants, settings),
                None => Err(span.error(
                    "a Python function declares the types of its parameters and of its result",
                    r#"for example: fn risk(amount: float) -> float = python("model.py", "risk")"#,
                )),
            };
            let mut parameters = Vec::new();
            for parameter in &definition.parameters {
                parameters.push(Column::new(&parameter.name.text, required_type(&parameter.ty, parameter.name.span)?));
            }
            let Name { text: name, span } = &definition.name;
            let result = required_type(&definition.result, *span)?;

            let mut options = constants.call(call)?;
            // A path from the command line starts at the current folder, and any other at the defining file's.
            for path in options.positional.iter_mut().filter(|path| path.folder == constants.folder) {
                path.folder.clone_from(folder);
            }
            let declaration =
                PythonDeclaration { name, parameters: &parameters, result: &result, options: &options, interpreter };
            let function = declarations.extensions("a Python function", *span)?.python_function(&declaration)?;
            let python = PythonFunction { definition: definition.clone(), parameters, result, function };
            declarations.python.insert(name.clone(), python);
        }
        Ok(declarations)
    }
}
