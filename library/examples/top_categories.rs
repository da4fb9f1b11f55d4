// Prints the best-selling categories of 100,000 made-up sales.

use std::process::ExitCode;

const FLOW: &str = "
    param places = 10

    source generate(sales, rows: 100000)
    | keyBy category
    | reduce total = sum(amount)
    | topN $places by total
    | sink stdout(format: csv)
";

fn main() -> ExitCode {
    let flow = weir::Flow::from_text(FLOW).param("places", "3").setting("memory", "256MiB");

    match flow.run(|warning| eprintln!("warning: {warning}")) {
        Ok(summary) => {
            println!("read {} rows, wrote {}", summary.rows_in(), summary.rows_out());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
