//! Docker's ignore rules. They are not Git's: every pattern is anchored at the root, and `[!a]` negates nothing.

use std::{iter::Peekable, str::Chars};

use regex::Regex;

const SPECIAL: [char; 5] = ['*', '?', '[', ']', '\\'];
const BAD_CLASS: &str = "a [...] class is malformed";

#[derive(Debug, Default)]
pub struct Rules(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    /// It began with `!`.
    keeps: bool,
    pattern: String,
    regex: Regex,
}

/// What the rules say of one path, and hand down to whatever is below it.
#[derive(Debug, Default)]
pub struct Matches {
    pub ignored: bool,
    by_rule: Vec<bool>,
}

impl Rules {
    /// A bad pattern gives its line's number and the reason.
    pub fn parse(text: &str) -> Result<Self, (usize, &'static str)> {
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        let patterns = lines.filter(|(line, _)| !line.starts_with('#') && !line.trim().is_empty());
        let rules = patterns.map(|(line, number)| Rule::parse(line.trim()).map_err(|reason| (number, reason)));
        rules.collect::<Result<_, _>>().map(Self)
    }

    /// The last rule that matches the path, or matched a directory above it, decides.
    ///
    /// As in Docker, a rule that could not change the answer is not tried, and so is not handed down.
    pub fn check(&self, path: &str, parent: &Matches) -> Matches {
        let mut matches = Matches::default();
        for (index, rule) in self.0.iter().enumerate() {
            let inherited = parent.by_rule.get(index) == Some(&true);
            let matched = inherited || (rule.keeps == matches.ignored && rule.regex.is_match(path));
            if matched {
                matches.ignored = !rule.keeps;
            }
            matches.by_rule.push(matched);
        }
        matches
    }

    /// Whether an ignored directory has to be read, because a `!` rule could match inside it.
    pub fn may_keep_below(&self, directory: &str) -> bool {
        let directory = format!("{directory}/");
        self.0.iter().filter(|rule| rule.keeps).any(|rule| match rule.pattern.split_once(SPECIAL) {
            Some((fixed, _)) => fixed.starts_with(&directory) || directory.starts_with(fixed),
            None => rule.pattern.starts_with(&directory),
        })
    }
}

impl Rule {
    fn parse(line: &str) -> Result<Self, &'static str> {
        // Docker cleans a pattern without its `!`, then again with it, and only then looks for the `!`.
        let (mark, pattern) = line.strip_prefix('!').map_or(("", line), |rest| ("!", rest.trim()));
        let first = if pattern.is_empty() { String::new() } else { clean(pattern) };
        let second = clean(format!("{mark}{first}").trim());
        let (keeps, pattern) = match second.strip_prefix('!') {
            Some("") => return Err("a ! needs a pattern after it"),
            Some(_) if mark.is_empty() => return Err(r"Docker would take this name's ! for an exception; write \!"),
            Some(pattern) => (true, pattern.into()),
            None => (false, second),
        };
        let regex = Regex::new(&format!("(?s)^{}$", translate(&pattern)?)).map_err(|_| BAD_CLASS)?;
        Ok(Self { keeps, pattern, regex })
    }
}

/// Resolves `.` and `..` by text alone, and drops leading, trailing and doubled slashes.
fn clean(pattern: &str) -> String {
    let mut names = Vec::new();
    for name in pattern.split('/').filter(|name| !matches!(*name, "" | ".")) {
        match (name, names.last()) {
            ("..", Some(&last)) if last != ".." => drop(names.pop()),
            ("..", None) if pattern.starts_with('/') => {}
            _ => names.push(name),
        }
    }
    match names[..] {
        [] if pattern.starts_with('/') => "/".into(),
        [] => ".".into(),
        _ => names.join("/"),
    }
}

fn translate(pattern: &str) -> Result<String, &'static str> {
    // Docker compares the simplest patterns as text, so `**.log` matches the end of any name.
    let plain = |text: &&str| !text.contains(SPECIAL);
    if plain(&pattern) {
        return Ok(regex::escape(pattern));
    } else if let Some(start) = pattern.strip_suffix("**").filter(plain) {
        return Ok(format!("{}.*", regex::escape(start)));
    } else if let Some(end) = pattern.strip_prefix("**").filter(plain) {
        let (before, end) = end.strip_prefix('/').map_or((".*", end), |name| ("(.*/)?", name));
        return Ok(format!("{before}{}", regex::escape(end)));
    }

    let (mut regex, mut rest) = (String::new(), pattern.chars().peekable());
    while let Some(next) = rest.next() {
        match next {
            '*' if rest.next_if_eq(&'*').is_some() => {
                rest.next_if_eq(&'/');
                regex += if rest.peek().is_none() { ".*" } else { "(.*/)?" };
            }
            '*' => regex += "[^/]*",
            '?' => regex += "[^/]",
            '[' => regex += &class(&mut rest)?,
            // Docker leaves this one to its regular expression, where it is an anchor.
            '^' => regex.push('^'),
            '\\' => regex += &escaped(&mut rest)?,
            other => regex += &literal(other),
        }
    }
    Ok(regex)
}

/// Reads up to and including the `]`.
fn class(rest: &mut Peekable<Chars>) -> Result<String, &'static str> {
    let member = |rest: &mut Peekable<Chars>| match rest.next() {
        None | Some('-' | ']') => Err(BAD_CLASS),
        Some('*' | '?') => Err("Docker misreads * and ? inside [...]; put a backslash before them"),
        Some('\\') => escaped(rest),
        Some(other) => Ok(literal(other)),
    };
    let mut regex = String::from(if rest.next_if_eq(&'^').is_some() { "[^" } else { "[" });
    loop {
        regex += &member(rest)?;
        if rest.next_if_eq(&'-').is_some() {
            regex += &format!("-{}", member(rest)?);
        }
        if rest.next_if_eq(&']').is_some() {
            return Ok(regex + "]");
        }
    }
}

/// Docker reads `keys\dev` as "keys", a digit and "ev". Refusing it beats uploading what it was meant to hide.
fn escaped(rest: &mut Peekable<Chars>) -> Result<String, &'static str> {
    let next = rest.next().filter(|next| next.is_ascii() && !next.is_ascii_alphanumeric());
    next.map(literal).ok_or("a backslash can only come before punctuation or a space; separate folders with /")
}

fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}
