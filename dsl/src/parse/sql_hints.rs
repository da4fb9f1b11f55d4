//! Recognises SQL in a flow, and says what to write in its place.
//!
//! These functions are called only for text that has already failed to parse. A wrong guess therefore gives a poor
//! hint, and never refuses a valid flow.

const WHOLE_QUERY_HINT: &str =
    r#"a flow starts with its source, and stages follow: source file("sales.csv") | select user"#;

const SORT_HINT: &str =
    "`sort by total` puts the largest first, unless a term says `asc`; `topN 10 by total` keeps a live ranking";
const CASE_HINT: &str =
    "choose with `if`: if amount > 100 then \"large\" else if amount > 10 then \"medium\" else null";
const OVER_HINT: &str = "`running` is SQL's `OVER`: | keyBy user | running mean = avg(amount) with (rows: 10)";

/// The phrases with which SQL starts a clause, and the hint for each group of them.
const CLAUSE_HINTS: [(&[&str], &str); 12] = [
    (&["where", "having"], "keep rows with a stage: | filter amount > 0"),
    (&["group by", "groupby"], "group with two stages: | keyBy user | reduce n = count()"),
    (&["order by", "orderby", "sortby"], SORT_HINT),
    (&["partition by"], "set the key with a stage: | keyBy user"),
    (&["union all"], "`union` keeps every row, as `union all` does: | union refunds"),
    (&["explode", "flatten", "cross join unnest"], "give each element a row with a stage: | unnest tags"),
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

fn has_word(text: &str, word: &str) -> bool {
    text.split(|c| !super::is_word_char(c)).any(|found| found == word)
}

fn opens_bracket(text: &str) -> bool {
    text.trim_start().starts_with('(')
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
        ["select", "*", ..] => Some("all columns go on without a `select`; add one with `derive`, or `drop` one"),
        ["select", "distinct", _, ..] => for_clause("distinct x"),
        ["sort" | "topn", .., "nulls", "first" | "last"] => {
            Some("nulls come last; to put them first, start with a term for that: sort by x is null, x")
        }
        ["join", _, "outer", ..] => Some("leave out `outer`: | join left users on user == users.id"),
        ["join", "asof" | "latest", "left" | "semi" | "anti", ..] => {
            Some("`left`, `semi` and `anti` come first: | join left asof rates as r on currency == r.currency")
        }
        _ if has_word(&whole, "case") && has_word(&whole, "when") => Some(CASE_HINT),
        _ if without_spaces.ends_with(')') && strip_keyword(rest, "over").is_some() => Some(OVER_HINT),
        _ if without_spaces.ends_with(')') && strip_keyword(rest, "filter").is_some_and(opens_bracket) => {
            Some("`where` follows an aggregate without `filter` and brackets: sum(amount) where ok")
        }
        _ if without_spaces.ends_with("interval") => Some("a duration is a number and its unit: ts + 5m, or ts - 1d"),
        _ if without_spaces.contains("extract(") && strip_keyword(rest, "from").is_some() => {
            Some(r#"take a part of a time with a function: date_part("hour", ts)"#)
        }
        _ if rest.starts_with("::") => Some("convert a value with `cast(x as int)`"),
        _ if rest.starts_with('>') && parsed.ends_with('<') => Some("write `!=` for values that differ"),
        _ if rest.starts_with('>') && parsed.ends_with('-') => {
            Some(r#"read JSON in a string with `json_get(text, "a.b")`, and a record's field with `record.field`"#)
        }
        _ if without_spaces.ends_with("count(") && rest.starts_with('*') => Some("`count()` counts rows, with no `*`"),
        _ if without_spaces.ends_with("count(distinct") => Some("count different values with `count_distinct(x)`"),
        _ => for_clause(rest).or_else(|| for_clause(&whole)),
    }
}
