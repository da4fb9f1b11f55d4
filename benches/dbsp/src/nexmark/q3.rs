//! Local item suggestion: who is selling in category 10 in three states, and in which auctions.

use std::sync::Arc;

use serde_json::json;

use super::CATEGORY;
use crate::row::row;
use crate::sink::Sink;
use crate::source::Lines;
use crate::text::Text;

row! {
    struct Person {
        name: Text,
        city: Text,
        state: Text,
    }
}

pub fn q3(lines: &Lines, sink: &Arc<Sink>) {
    let (auctions, people) = lines.sides(|mut event, _, auctions, people| {
        match &*event.text("kind")? {
            "auction" => {
                let id = event.int("id")?;
                let seller = event.int("seller")?;
                if event.int("category")? == CATEGORY {
                    auctions.push(seller, id);
                }
            }
            "person" => {
                let id = event.int("id")?;
                let name = event.text("name")?;
                let city = event.text("city")?;
                let state = event.text("state")?;
                if matches!(&*state, "OR" | "ID" | "CA") {
                    people.push(id, Person { name: name.into(), city: city.into(), state: state.into() });
                }
            }
            _ => {}
        }
        Ok(())
    });
    let items = auctions.join_index(&people, |_, &id, person| Some((id, person.clone())));
    sink.consume(&items, |id, Person { name, city, state }| {
        json!({ "name": name.as_str(), "city": city.as_str(), "state": state.as_str(), "id": id })
    });
}
