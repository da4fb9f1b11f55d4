//! The data set `people`. The lists of names and places are Nexmark's, since its queries filter on them.

use weir_exec::column::Builder;
use weir_planner::Type;

use super::site::{Event, EventRows, FIRST_ID};
use super::text::{DRAWS_PER_TEXT, padding_length, take_digit, write_letters, write_words};
use crate::input::synthetic::SeededRandom;

const FIRST_NAMES: &[&str] =
    &["Peter", "Paul", "Luke", "John", "Saul", "Vicky", "Kate", "Julie", "Sarah", "Deiter", "Walter"];
const LAST_NAMES: &[&str] = &["Shultz", "Abrams", "Spencer", "White", "Bartels", "Walton", "Smith", "Jones", "Noris"];
const CITIES: &[&str] =
    &["Phoenix", "Los Angeles", "San Francisco", "Boise", "Portland", "Bend", "Redmond", "Seattle", "Kent", "Cheyenne"];
const STATES: &[&str] = &["AZ", "CA", "ID", "OR", "WA", "WY"];
/// The mean size of a person, which `extra` makes up.
const MEAN_BYTES: u64 = 200;
/// The bytes that count towards that size in every row: the id, the space in the name, the `@` and the `.com` of the
/// address, the card and the state.
const FIXED_BYTES: u64 = 8 + 1 + 5 + 19 + 2;
/// The draws of people start here, so that a person does not share random numbers with an auction or a bid.
const FIRST_DRAW: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct People {
    random: SeededRandom,
}

/// What a random number is for. A variant's number goes into the hash, so reordering them changes the rows.
enum PersonDraw {
    FirstName,
    LastName,
    MailboxLength,
    Mailbox,
    DomainLength,
    Domain,
    CreditCard,
    City,
    State,
    ExtraLength,
    Extra,
}

impl PersonDraw {
    #[inline]
    fn number(self) -> u64 {
        FIRST_DRAW + self as u64 * DRAWS_PER_TEXT
    }
}

impl EventRows for People {
    const COLUMNS: &'static [(&'static str, Type)] = &[
        ("id", Type::Int),
        ("name", Type::String),
        ("email_address", Type::String),
        ("credit_card", Type::String),
        ("city", Type::String),
        ("state", Type::String),
        ("date_time", Type::Timestamp),
        ("extra", Type::String),
    ];
    const ROW_BYTES: usize = 350;

    fn new(random: SeededRandom) -> People {
        People { random }
    }

    #[inline]
    fn push(&self, column_index: usize, row: u64, builder: &mut Builder) {
        match column_index {
            0 => builder.push_int((FIRST_ID + row) as i64),
            1 => builder.push_written(|out| self.write_name(out, row)),
            2 => builder.push_written(|out| self.write_email_address(out, row)),
            3 => builder.push_written(|out| self.write_credit_card(out, row)),
            4 => builder.push_text(self.choose(row, PersonDraw::City, CITIES)),
            5 => builder.push_text(self.choose(row, PersonDraw::State, STATES)),
            6 => builder.push_int(Event::Person(row).timestamp()),
            _ => builder.push_written(|out| self.write_extra(out, row)),
        }
    }
}

impl People {
    #[inline]
    fn draw(&self, row: u64, draw: PersonDraw) -> u64 {
        self.random.next_u64_for(row, draw.number())
    }

    #[inline]
    fn choose(&self, row: u64, draw: PersonDraw, choices: &[&'static str]) -> &'static [u8] {
        let choice: &'static str = choices[(self.draw(row, draw) % choices.len() as u64) as usize];
        choice.as_bytes()
    }

    fn write_name(&self, out: &mut Vec<u8>, row: u64) {
        out.extend_from_slice(self.choose(row, PersonDraw::FirstName, FIRST_NAMES));
        out.push(b' ');
        out.extend_from_slice(self.choose(row, PersonDraw::LastName, LAST_NAMES));
    }

    fn mailbox_length(&self, row: u64) -> u64 {
        3 + self.draw(row, PersonDraw::MailboxLength) % 4
    }

    fn domain_length(&self, row: u64) -> u64 {
        3 + self.draw(row, PersonDraw::DomainLength) % 2
    }

    fn write_email_address(&self, out: &mut Vec<u8>, row: u64) {
        write_words(out, self.random, row, PersonDraw::Mailbox.number(), self.mailbox_length(row));
        out.push(b'@');
        write_words(out, self.random, row, PersonDraw::Domain.number(), self.domain_length(row));
        out.extend_from_slice(b".com");
    }

    /// Appends four groups of four digits.
    fn write_credit_card(&self, out: &mut Vec<u8>, row: u64) {
        let mut digits = self.draw(row, PersonDraw::CreditCard);
        for group in 0..4 {
            if group > 0 {
                out.push(b' ');
            }
            out.extend((0..4).map(|_| b'0' + take_digit(&mut digits, 10) as u8));
        }
    }

    /// Appends the padding. It needs only the lengths of the other columns, so they are not made.
    fn write_extra(&self, out: &mut Vec<u8>, row: u64) {
        let chosen_bytes = self.choose(row, PersonDraw::FirstName, FIRST_NAMES).len()
            + self.choose(row, PersonDraw::LastName, LAST_NAMES).len()
            + self.choose(row, PersonDraw::City, CITIES).len();
        let bytes = FIXED_BYTES + chosen_bytes as u64 + self.mailbox_length(row) + self.domain_length(row);
        let length = padding_length(MEAN_BYTES - bytes, self.draw(row, PersonDraw::ExtraLength));
        write_letters(out, self.random, row, PersonDraw::Extra.number(), length);
    }
}
