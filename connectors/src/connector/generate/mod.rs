//! Made-up sales, with an optional hot user.

use weir_exec::column::Builder;
use weir_planner::{DataLocation, OptionSpec, Options, Type, Value};

use crate::descriptor::{Checked, Connector, Dataset, KEY, SourceDescriptor};
use crate::input::synthetic::{DataSet, Dice, FIRST_TIME, MOST_ROWS, SyntheticSource, whole, write_label};

pub const CONNECTORS: &[Connector] = &[Connector {
    name: "generate",
    title: "generate",
    location: DataLocation::Local,
    dataset: Dataset::internal,
    source: Some(SourceDescriptor::new::<SyntheticSource<Sales>>("generate(sales, rows: 1000000, keys: 1000)")),
    sink: None,
}];

#[derive(Clone, Copy)]
pub struct Sales {
    keys: u64,
    hot: f64,
    dice: Dice,
}

enum Draw {
    Hot,
    User,
    Product,
    Amount,
    Jitter,
}

impl DataSet for Sales {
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
            keys: whole(options, "keys", 1, MOST_ROWS)?.unwrap_or(1000),
            hot: options.read("hot", Value::share)?.unwrap_or(0.0),
            dice: Dice::read(options)?,
        })
    }

    #[inline]
    fn push(&self, place: usize, row: u64, builder: &mut Builder) {
        match place {
            0 => builder.push_written(|out| write_label(out, b"u", self.user(row))),
            1 => builder.push_written(|out| write_label(out, b"cat", self.product(row) % 50)),
            2 => builder.push_written(|out| write_label(out, b"sku", self.product(row))),
            3 => builder.push_decimal((1 + self.roll(row, Draw::Amount) % 99_999).into()),
            _ => builder.push_int((FIRST_TIME + row * 4 + self.roll(row, Draw::Jitter) % 3000) as i64 * 1000),
        }
    }
}

impl Sales {
    #[inline]
    fn roll(&self, row: u64, draw: Draw) -> u64 {
        self.dice.roll(row, draw as u64)
    }

    fn user(&self, row: u64) -> u64 {
        let is_hot = self.dice.fraction(row, Draw::Hot as u64) < self.hot;
        if is_hot { 0 } else { 1 + self.roll(row, Draw::User) % self.keys }
    }

    fn product(&self, row: u64) -> u64 {
        let fraction = self.dice.fraction(row, Draw::Product as u64);
        (fraction * fraction * fraction * 20_000.0) as u64
    }
}
