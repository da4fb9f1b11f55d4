//! Parses the text of a table's sorting key, as `system.tables` shows it.
//!
//! A `ReplacingMergeTree` keeps one row for each value of its sorting key. A column that appears there only inside an
//! expression, as in `toDate(ts)`, therefore does not keep rows apart.

/// The columns that are elements of the sorting key by themselves.
pub(crate) fn plain_columns(sorting_key: &str) -> Vec<String> {
    split_elements(sorting_key).into_iter().filter_map(column_name).collect()
}

/// Splits at the commas that are in neither brackets nor quotes.
fn split_elements(list: &str) -> Vec<&str> {
    let mut elements = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    let mut open_quote = None;
    let mut letters = list.char_indices();
    while let Some((offset, letter)) = letters.next() {
        match (open_quote, letter) {
            (Some(_), '\\') => _ = letters.next(),
            (Some(quote), _) if quote == letter => open_quote = None,
            (None, '`' | '\'') => open_quote = Some(letter),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth -= 1,
            (None, ',') if depth == 0 => {
                elements.push(&list[start..offset]);
                start = offset + 1;
            }
            _ => {}
        }
    }
    elements.push(&list[start..]);
    elements
}

/// Returns the name of the column that `element` is, without its quotes, or `None` if it is an expression.
fn column_name(element: &str) -> Option<String> {
    let element = element.trim().trim_end_matches(" DESC").trim_start_matches('(').trim_end_matches(')');
    let Some(quoted) = element.strip_prefix('`') else {
        let is_name = !element.is_empty() && element.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        return is_name.then(|| element.to_string());
    };
    let mut name = String::new();
    let mut letters = quoted.chars();
    loop {
        name.push(match letters.next()? {
            '`' => return letters.as_str().is_empty().then_some(name),
            '\\' => unescaped(letters.next()?),
            letter => letter,
        });
    }
}

/// The character that a backslash followed by `letter` stands for.
fn unescaped(letter: char) -> char {
    match letter {
        '0' => '\0',
        'b' => '\u{8}',
        'f' => '\u{C}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_columns_count() {
        assert_eq!(plain_columns("a, toDate(ts), (b), c DESC, d + e, f(g, h, i), [j, k, l]"), ["a", "b", "c"]);
        assert_eq!(plain_columns(r"concat(a, ',b,`'), `x, \`y\n(z)`, `u` % `v`"), ["x, `y\n(z)"]);
        assert!(plain_columns("").is_empty());
    }
}
