//! A value from `env` appears in nothing that the library gives out.
//!
//! This file must have one test only, since that test changes the process's environment.

use std::fs;

use weir::{ErrorKind, Flow};

const SECRET: &str = "hunter22";

fn assert_redacted(text: &str) {
    assert!(!text.contains(SECRET) && text.contains("TEST_SECRET"), "{text}");
}

#[test]
fn errors_and_warnings_hide_what_env_gave() {
    // SAFETY: this is the program's only test and has started no thread yet, so nothing else reads the environment.
    unsafe { std::env::set_var("TEST_SECRET", SECRET) };
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("secret.flow");
    let text = r#"
        source file(concat(env("TEST_SECRET"), ".csv")) { ts: timestamp, n: int }
        | watermark ts
        | window tumble(ts, 1m)
        | reduce rows = count()
        | sink discard()
    "#;
    fs::write(&file, text).unwrap();

    let wrong_zone = "set timezone = env(\"TEST_SECRET\")\nsource generate(sales, rows: 1) | sink discard()";
    let wrong_flow = Flow::from_text(wrong_zone).run(|_| {}).unwrap_err();
    assert_eq!(wrong_flow.kind(), ErrorKind::WrongFlow);
    assert_redacted(&format!("{wrong_flow} {wrong_flow:?}"));

    let missing_input = Flow::from_file(&file).run(|_| {}).unwrap_err();
    assert_eq!(missing_input.kind(), ErrorKind::RunFailed);
    assert_redacted(&format!("{missing_input} {missing_input:?}"));

    // The second row is late, and the warning about it names its file.
    let rows = "ts,n\n2024-01-01T01:00:00Z,1\n2024-01-01T00:00:00Z,1\n";
    fs::write(folder.path().join(format!("{SECRET}.csv")), rows).unwrap();
    let mut warnings = String::new();
    let summary = Flow::from_file(&file).run(|warning| warnings.push_str(warning)).unwrap();
    assert_eq!(summary.late_rows(), 1);
    assert_redacted(&warnings);

    assert!(!format!("{:?}", Flow::from_text(SECRET).param("password", SECRET)).contains(SECRET));
}
