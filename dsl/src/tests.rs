//! Property tests of the parser and the formatter.
//!
//! For any text, parsing must give a tree or an error that can be shown, and formatting must change only the layout.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::characters::is_invisible;
use crate::parse::tokens::Tokens;
use crate::{Diagnostic, closest, format, parse};

/// A valid flow that uses most of the syntax. Spaces separate all of its tokens, so that the tests can split it.
const FLOW: &str = r#"# é
param n = 3
set batch.rows = 1_000
let a = source file ( "é.csv" , null: '\N' ) { k : string not null , `v w` : [ { x : decimal ( 9 , 2 ) } ] }
| watermark ts - 5s with ( idle : 1m ) # why
a | filter not k in ( "a" , $n ) and - v [ 1 ] . x between 1 and 2.5e0 or k is not null
| derive y = if true then cast ( k as int ) else null ,
  z = { p : [ ] }
| join left a on k == a . k | keyBy k | window hop ( ts , 1h , every : 1m )
| reduce c = count ( ) where y >= 1 | topN $n by c asc
| fold { s : 0 } ( s , r ) => { s : s . s % 2 } | sink stdout ( )
test "t" { given a = [ { k : "a" } ] restart expect a = [ ] }
"#;
/// Whitespace, quotes and look-alike characters that are likely to confuse the parser.
const UNUSUAL_TOKENS: [&str; 20] = [
    "", "\n", "\r\n", "\r", "\t", "\n\n", "# c\r\n", "\u{feff}", "\u{a0}", "\u{3000}", "\u{2028}", "\u{1b}",
    "\u{202e}", "\"", "'", "`", "\\", "”", "，", "１",
];

fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn token() -> impl Strategy<Value = &'static str> {
    prop_oneof![select(FLOW.split(' ').collect::<Vec<_>>()), select(UNUSUAL_TOKENS.to_vec())]
}

fn assert_can_be_shown(error: &Diagnostic, text: &str) {
    assert!(error.span.is_none_or(|span| text.get(span.start..span.end).is_some()), "{error:?}");
    let shown = error.render("error", "a.flow", text);
    assert!(!shown.contains(|c: char| is_invisible(c) && !matches!(c, '\n' | '\t')), "{shown:?}");
}

fn assert_parses_or_fails_cleanly(text: &str) {
    if let Err(error) = parse(text) {
        return assert_can_be_shown(&error, text);
    }
    let formatted = format(text).unwrap();
    assert!(Tokens::parse(&formatted).unwrap().is_equivalent_to(&Tokens::parse(text).unwrap()));
    assert_eq!(format(&formatted).unwrap(), formatted);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text(chars in prop::collection::vec(any::<char>(), 0..30)) {
        assert_parses_or_fails_cleanly(&chars.into_iter().collect::<String>());
    }

    #[test]
    fn tokens_in_any_order(tokens in prop::collection::vec(token(), 0..10), gap in select(vec!["", " "])) {
        assert_parses_or_fails_cleanly(&format!("a | {}", tokens.join(gap)));
    }

    #[test]
    fn a_flow_with_typos(typos in prop::collection::vec((any::<Index>(), 0..2usize, token()), 1..3)) {
        let mut tokens: Vec<&str> = FLOW.split(' ').collect();
        for (index, replaced, token) in typos {
            let at = index.index(tokens.len());
            tokens.drain(at..at + replaced);
            tokens.insert(at, token);
        }
        assert_parses_or_fails_cleanly(&tokens.join(" "));
    }
}

#[test]
fn the_way_a_flow_is_saved_does_not_show_once_it_is_formatted() {
    let saved = format!("\u{feff}{}", FLOW.trim_end().replace('\n', "\r\n"));
    assert_eq!(format(&saved).unwrap(), format(FLOW).unwrap());
}

#[test]
fn a_name_in_full_width_letters_is_close_to_the_plain_one() {
    assert_eq!(closest("ｓｕｍ", ["min", "sum"]), Some("sum"));
}
