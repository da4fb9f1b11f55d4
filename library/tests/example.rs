//! Runs the example, and holds `docs/library.md` to its code and its output.
//!
//! The example's source is compiled into this test, which starts itself again to run it. So it is always the present
//! source that runs, whether or not cargo has built the examples.

use std::process::{Command, ExitCode};

/// The argument that makes this program act as the example.
const AS_EXAMPLE: &str = "--as-example";
const PAGE: &str = include_str!("../../docs/library.md");

mod example {
    include!("../examples/top_categories.rs");

    pub(crate) fn run() -> ExitCode {
        main()
    }
}

/// The text of the page's first fenced block in this language.
fn fenced_block(language: &str) -> &'static str {
    let (_, rest) = PAGE.split_once(&format!("```{language}\n")).unwrap();
    let (block, _) = rest.split_once("```").unwrap();
    block
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument == AS_EXAMPLE) {
        return example::run();
    }

    assert_eq!(fenced_block("rust"), include_str!("../examples/top_categories.rs"), "the page's code is the example");

    let output = Command::new(std::env::current_exe().unwrap()).arg(AS_EXAMPLE).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_eq!(String::from_utf8_lossy(&output.stdout), fenced_block("text"), "the page shows the example's output");
    assert!(output.status.success());

    println!("the example prints what docs/library.md shows");
    ExitCode::SUCCESS
}
