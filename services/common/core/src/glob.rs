//! Names with `*` in them.

/// Whether the whole of `name` fits the pattern, in which `*` stands for any text.
pub(crate) fn fits(pattern: &str, name: &str) -> bool {
    // Most patterns of a list are ruled out by their first letter.
    if pattern.bytes().next().is_some_and(|first| first != b'*' && Some(first) != name.bytes().next()) {
        return false;
    }
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_circumfix(head, tail);
    between.and_then(|name| middle.split('*').try_fold(name, |name, part| Some(name.split_once(part)?.1))).is_some()
}

/// Whether any pattern fits.
pub(crate) fn any<S: AsRef<str>>(patterns: &[S], name: &str) -> bool {
    patterns.iter().any(|pattern| fits(pattern.as_ref(), name))
}

#[test]
fn a_star_stands_for_any_text_and_the_rest_must_fit_whole() {
    for (pattern, name) in
        [("a", "a"), ("*", ""), ("dcn_*_size", "dcn_data_size"), ("*batch*", "batch"), ("a*b*c", "abbc")]
    {
        assert!(fits(pattern, name), "{pattern} {name}");
    }
    for (pattern, name) in [("a", "ab"), ("ab*ba", "aba"), ("a*b*c", "ac"), ("*_size", "x_sizes")] {
        assert!(!fits(pattern, name), "{pattern} {name}");
    }
}
