//! The `generate` source, which makes up sales for trials and benchmarks.
//!
//! A row depends only on its number and the options. Products are skewed towards low numbers, and `hot:` gives one user
//! a share of all rows, to test a hot key.

use weir_exec::column::Builder;
use weir_planner::{DataLocation, OptionSpec, Options, Type, Value};

use crate::descriptor::{Checked, Connector, Dataset, KEY, SourceDescriptor};
use crate::input::synthetic::{
    FIRST_TIME_MILLIS, MAX_ROWS, SeededRandom, SyntheticRows, SyntheticSource, read_whole_number, write_label,
};

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "generate",
    title: "generate",
    location: DataLocation::Local,
    dataset: Dataset::internal,
    source: Some(SourceDescriptor::new::<SyntheticSource<Sales>>("generate(sales, rows: 1000000, keys: 1000)")),
    sink: None,
    service: None,
}];

/// The data set `sales`.
#[derive(Clone, Copy)]
pub(crate) struct Sales {
    /// How many users there are, beside the hot one.
    keys: u64,
    /// The share of rows that go to the hot user, `u0`.
    hot: f64,
    random: SeededRandom,
}

/// What a random number is for. A variant's number goes into the hash, so reordering them changes the rows.
enum SalesDraw {
    Hot,
    User,
    Product,
    Amount,
    Jitter,
}

impl SyntheticRows for Sales {
    const NAME: &'static str = "generate";
    const COUNT: &'static str = "rows";
    const OPTIONS: &'static [OptionSpec] = &[
        OptionSpec::harmless("rows"),
        OptionSpec::target("keys"),
        OptionSpec::target("hot"),
        OptionSpec::harmless("rate"),
        OptionSpec::target("seed"),
        KEY,
    ];
    const COLUMNS: &'static [(&'static str, Type)] = &[
        ("user_id", Type::String),
        ("category", Type::String),
        ("product", Type::String),
        ("amount", Type::Decimal(12, 2)),
        ("ts", Type::Timestamp),
    ];
    const ROW_BYTES: usize = 72;

    fn read(options: &Options) -> Checked<Sales> {
        options.positional[0].one_of("data set", &[("sales", ())])?;
        Ok(Sales {
            keys: read_whole_number(options, "keys", 1, MAX_ROWS)?.unwrap_or(1000),
            hot: options.read("hot", Value::share)?.unwrap_or(0.0),
            random: SeededRandom::read(options)?,
        })
    }

    #[inline]
    fn push(&self, column_index: usize, row: u64, builder: &mut Builder) {
        match column_index {
            0 => builder.push_written(|out| write_label(out, b"u", self.user(row))),
            1 => builder.push_written(|out| write_label(out, b"cat", self.product(row) % 50)),
            2 => builder.push_written(|out| write_label(out, b"sku", self.product(row))),
            3 => builder.push_decimal((1 + self.random(row, SalesDraw::Amount) % 99_999).into()),
            // Rows are 4 ms apart, and each has up to 3 s added, so they come a little out of order.
            _ => builder
                .push_int((FIRST_TIME_MILLIS + row * 4 + self.random(row, SalesDraw::Jitter) % 3000) as i64 * 1000),
        }
    }
}

impl Sales {
    #[inline]
    fn random(&self, row: u64, draw: SalesDraw) -> u64 {
        self.random.next_u64_for(row, draw as u64)
    }

    fn user(&self, row: u64) -> u64 {
        let is_hot = self.random.fraction(row, SalesDraw::Hot as u64) < self.hot;
        if is_hot { 0 } else { 1 + self.random(row, SalesDraw::User) % self.keys }
    }

    /// Picks one of 20,000 products. Cubing the fraction makes the low numbers the most popular.
    fn product(&self, row: u64) -> u64 {
        let fraction = self.random.fraction(row, SalesDraw::Product as u64);
        (fraction * fraction * fraction * 20_000.0) as u64
    }
}
