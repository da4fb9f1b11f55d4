//! Recognises SQL in a flow, and says what to write in its place.
//!
//! These functions are called only for text that has already failed to parse. A wrong guess therefore gives a poor
//! hint, and never refuses a valid flow.

const WHOLE_QUERY_HINT: &str =
    r#"a flow starts with its source, and stages follow: source file("sales.csv") | select user"#;

/// The phrases with which SQL starts a clause, and the hint for each group of them.
const CLAUSE_HINTS: [(&[&str], &str); 9] = [
    (&["where", "having"], "keep rows with a stage: | filter amount > 0"),
    (&["group by", "groupby"], "group with two stages: | keyBy user | reduce n = count()"),
    (
        &["order by", "orderby", "sort", "sortby", "limit"],
        "`topN` sorts, largest first unless a term says `asc`: | topN 10 by total",
    ),
    (&["left join", "left outer join"], "`left` comes after `join`: | join left users on user == users.id"),
    (
        &["right join", "right outer join", "full join", "full outer join", "semi join", "anti join", "asof join"],
        "the kind comes after `join`, without `outer`: | join full users on user == users.id",
    ),
    (&["inner join", "join inner"], "a plain `join` is an inner one: | join users on user == users.id"),
    (&["like", "ilike"], r#"match text with a function: starts_with(name, "a"), `contains` or `regexp_like`"#),
    (&["distinct"], "keep one row for each value: | keyBy user | dedup first"),
    (&["as"], "a name comes before its value: total = sum(amount)"),
];

/// Returns what follows `word`, if `text` starts with that whole word in any case.
fn strip_keyword<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (head, rest) = text.trim_start().split_at_checked(word.len())?;
    (head.eq_ignore_ascii_case(word) && !rest.starts_with(super::is_word_char)).then_some(rest)
}

/// Returns the hint for the SQL clause that `text` starts with, if any.
///
/// An operand must follow the keyword. Without one, the word is more likely part of a name, as in `credit limit`.
pub(super) fn for_clause(text: &str) -> Option<&'static str> {
    let starts_operand = |c: char| super::is_word_char(c) || "\"'`($".contains(c);
    let starts_text = |phrase: &&str| {
        let rest = phrase.split(' ').try_fold(text, strip_keyword);
        rest.is_some_and(|rest| rest.trim_start_matches(' ').starts_with(starts_operand))
    };
    CLAUSE_HINTS.iter().find(|(phrases, _)| phrases.iter().any(starts_text)).map(|(_, hint)| *hint)
}

/// Returns a hint if the text around a syntax error looks like SQL. `parsed` is the part of the stage or statement
/// before the error, and `rest` is all text after it.
pub(super) fn for_syntax_error(parsed: &str, rest: &str) -> Option<&'static str> {
    let whole = format!("{parsed}{}", rest.split('|').next().unwrap_or(rest)).to_lowercase();
    let words: Vec<&str> = whole.split_whitespace().collect();
    let without_spaces = parsed.replace(' ', "").to_lowercase();
    match words[..] {
        ["select", ..] | ["let", _, "=", "select", ..] if words.contains(&"from") => Some(WHOLE_QUERY_HINT),
        ["select", "*", ..] => Some("all columns go on without a `select`; add one with `derive`"),
        ["join", _, "outer", ..] => Some("leave out `outer`: | join left users on user == users.id"),
        ["join", "asof" | "latest", "left" | "semi" | "anti", ..] => {
            Some("`left`, `semi` and `anti` come first: | join left asof rates as r on currency == r.currency")
        }
        _ if without_spaces.ends_with("count(") && rest.starts_with('*') => Some("`count()` counts rows, with no `*`"),
        _ if without_spaces.ends_with("count(distinct") => Some("count different values with `count_distinct(x)`"),
        _ => for_clause(rest).or_else(|| for_clause(&whole)),
    }
}
