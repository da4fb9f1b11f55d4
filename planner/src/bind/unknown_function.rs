//! Says what to write in place of a function that flows do not have.

use weir_dsl::Diagnostic;
use weir_dsl::ast::Name;

/// Functions of SQL and of other tools, in lower case, with what a flow says for each group of them.
const FOREIGN_FUNCTIONS: &[(&[&str], &str)] = &[
    (&["lead"], "a stream cannot see later rows: take `lag(x)` in the later row, or find both with `match`"),
    (&["row_number"], "number a key's rows with `running n = count()`, or rank them with `topN`"),
    (&["rank", "dense_rank", "ntile"], "`topN 10 by total` adds a column `rank`"),
    (&["first_value", "any_value", "arbitrary"], "write `first(x)`"),
    (&["last_value"], "write `last(x)`"),
    (&["arg_max", "argmax"], "write `max_by(x, by)`"),
    (&["arg_min", "argmin"], "write `min_by(x, by)`"),
    (&["mean", "average"], "write `avg(x)`, or `array_avg(list)`"),
    (&["var", "var_samp", "var_pop", "varsamp"], "`variance(x)` gives the sample's variance"),
    (&["std", "stdev", "stddev_samp", "stddev_pop"], "`stddev(x)` gives the sample's standard deviation"),
    (&["correlation"], "write `corr(x, y)`"),
    (&["quantile", "quantile_cont", "percentile_cont", "percentile_disc"], "write `percentile(x, 0.9)`"),
    (&["count_if", "countif", "sum_if", "sumif"], "put `where` after the aggregate: count() where ok"),
    (&["uniq", "approx_count_distinct"], "write `approx_distinct(x)`, or `count_distinct(x)`"),
    (&["every", "all"], "write `bool_and(condition)`"),
    (&["any", "some"], "write `bool_or(condition)`"),
    (&["array_agg", "list", "collect_list", "grouparray"], "write `collect(x)`"),
    (&["collect_set"], "write `array_distinct(collect(x))`"),
    (&["listagg", "group_concat"], r#"write `string_agg(x, ",")`"#),
    (&["iif", "iff", "case", "when"], "write `if condition then a else b`"),
    (&["isnull", "is_null"], "write `x is null`, or `coalesce(x, fallback)`"),
    (&["len", "size", "cardinality", "array_size", "list_length"], "write `array_length(list)`, or `length(text)`"),
    (&["split", "string_split", "str_split"], r#"write `string_to_array(text, ",")`, or `split_part`"#),
    (&["join", "array_join"], r#"write `array_to_string(list, ",")`"#),
    (&["array_contains", "list_contains"], "write `x in (list)`"),
    (&["array_mean"], "write `array_avg(list)`"),
    (&["array_remove"], "write `array_remove_all(list, x)`"),
    (&["array", "make_array"], "write a list in brackets: [a, b]"),
    (&["element_at", "array_element", "map_extract"], r#"write `list[1]`, `list[-1]` or `map["key"]`"#),
    (&["keys", "json_keys", "json_object_keys"], "write `map_keys(cast(text as map(string, string)))`"),
    (&["map"], r#"write `map_from_entries([{ key: "a", value: 1 }])`"#),
    (&["explode", "unnest", "flatten"], "give each element a row with a stage: | unnest tags"),
    (
        &["json_value", "json_query", "json_extract", "json_extract_string", "json_extract_scalar", "get_json_object"],
        r#"write `json_get(text, "a.b[0]")`"#,
    ),
    (&["from_json", "parse_json", "json_parse"], "write `cast(text as { name: type, … })`"),
    (&["to_json", "json_string", "to_string", "str"], "write `cast(x as string)`"),
    (&["regexp_extract", "regexp_substr"], r"write `regexp_groups(text, '(?<id>\d+)').id`, or `regexp_extract_all`"),
    (&["rlike", "regexp_matches"], "write `regexp_like(text, pattern)`"),
    (&["base64", "to_base64", "base64_encode"], r#"write `encode(x, "base64")`"#),
    (&["unbase64", "from_base64", "base64_decode"], r#"write `cast(decode(text, "base64") as string)`"#),
    (&["hex", "unhex"], r#"write `encode(x, "hex")` or `decode(text, "hex")`, or `to_hex(number)`"#),
    (&["sha", "sha1", "sha2", "digest", "hash"], r#"write `md5(x)`, or `encode(sha256(x), "hex")`"#),
    (
        &["url_parse", "url_extract_host", "url_extract_path", "url_extract_parameter"],
        r#"write `parse_url(url, "host")`"#,
    ),
    (&["year", "month", "day", "hour", "minute", "second", "extract"], r#"write `date_part("hour", ts)`"#),
    (&["datediff", "date_diff", "timestampdiff"], "subtract the times, and divide by a unit: (b - a) / 1d"),
    (&["dateadd", "date_add", "date_sub", "timestampadd"], "add or subtract a duration: ts + 1d"),
    (&["strftime"], r#"write `to_char(ts, "%Y-%m-%d")`"#),
    (&["mod"], "write `a % b`"),
    (&["python"], r#"declare it first: fn risk(amount: float) -> float = python("model.py", "risk")"#),
];

/// Whether `name` is likely a misspelling of `known`. So many functions have short names that any short word is within
/// one changed letter of some, so there a letter may only be missing, added or out of place.
fn is_likely_meant(name: &str, known: &str) -> bool {
    let sorted = |text: &str| {
        let mut letters: Vec<char> = text.chars().collect();
        letters.sort_unstable();
        letters
    };
    match (name.chars().count(), strsim::damerau_levenshtein(name, known)) {
        (_, 0) => true,
        (0..=2, _) => false,
        (3..=4, 1) => name.len() != known.len() || sorted(name) == sorted(known),
        (5.., 1) | (9.., 2) => true,
        _ => false,
    }
}

/// There are too many functions to list in a hint, so without a better guess the hint points to the manual.
pub(super) fn unknown_function_error<'a>(name: &Name, known: impl Iterator<Item = &'a str>) -> Diagnostic {
    let lower = name.text.to_lowercase();
    let foreign = FOREIGN_FUNCTIONS.iter().find(|(names, _)| names.contains(&lower.as_str()));
    let as_array_function = lower.strip_prefix("list_").map(|rest| format!("array_{rest}"));
    let meant = as_array_function.as_ref().unwrap_or(&lower);
    let likely =
        known.filter(|known| known.len().abs_diff(meant.len()) <= 2 && is_likely_meant(meant, &known.to_lowercase()));
    let hint = match (foreign, likely.min_by_key(|known| strsim::damerau_levenshtein(meant, known))) {
        (Some((_, hint)), _) => hint.to_string(),
        (None, Some(near)) => format!("did you mean `{near}`?"),
        (None, None) => "docs/language.md lists the functions, and `fn` defines your own".into(),
    };
    name.span.error(format!("unknown function `{}`", name.text), hint)
}
