//! Bounds that are checked before parsing, since the parser recurses and backtracks on nested constructs.

use brush_parser::Token;

use crate::Error;

/// Linux refuses to start a process with a longer argument, so no longer `bash -c` script can run.
const MAX_SCRIPT_BYTES: usize = 128 << 10;
/// Substitutions that may hold others, in a script. Bounds the tokenizer's recursion.
const MAX_OPEN_SUBSTITUTIONS: usize = 100;
/// Compound commands within one another.
const MAX_DEPTH: u32 = 10;
/// Parsing steps in one trace. A token costs twice as much for each construct that it lies in.
const MAX_WORK: u64 = 2_000_000;

/// The parsing that one trace may still do.
#[derive(Debug)]
pub(crate) struct Budget(u64);

impl Default for Budget {
    fn default() -> Self {
        Self(MAX_WORK)
    }
}

impl Budget {
    pub fn admit_script(&mut self, script: &str) -> Result<(), Error> {
        if script.len() > MAX_SCRIPT_BYTES {
            return Err(Error::Limit(format!("is longer than {} KiB", MAX_SCRIPT_BYTES >> 10)));
        }
        if open_substitutions(script).count() > MAX_OPEN_SUBSTITUTIONS {
            return Err(Error::Limit(format!("has more than {MAX_OPEN_SUBSTITUTIONS} nested substitutions")));
        }
        self.spend(script.len() as u64)
    }

    pub fn admit_tokens(&mut self, tokens: &[Token]) -> Result<(), Error> {
        let mut open: Vec<&str> = Vec::new();
        let mut starts_command = true;
        let mut negations = 0;
        for token in tokens {
            let text = token.to_str();
            let operator = matches!(token, Token::Operator(..));
            match text {
                "(" if operator => open.push(")"),
                "{" if starts_command => open.push("}"),
                "[[" if starts_command => open.push("]]"),
                "if" if starts_command => open.push("fi"),
                "case" if starts_command => open.push("esac"),
                "for" | "while" | "until" if starts_command => open.push("done"),
                _ if open.last() == Some(&text) && (starts_command || operator || text == "]]") => drop(open.pop()),
                _ => {}
            }
            negations = if matches!(text, "!" | "coproc") { negations + 1 } else { 0 };
            let depth = open.len() as u32 + negations;
            if depth > MAX_DEPTH {
                return Err(Error::Limit(format!("nests commands more than {MAX_DEPTH} deep")));
            }
            self.spend(1 << depth)?;
            // The parser tries every word as an assignment, and reads what may be an array's index in full.
            if let Some((name, index)) = text.split_once('[')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && !self.admits_brackets(index, index.len() << depth)
            {
                return Err(Error::Limit(format!("has an index with more than {MAX_DEPTH} brackets")));
            }
            starts_command = operator || !starts_ordinary_command(text, starts_command);
        }
        Ok(())
    }

    /// Whether a word is simple enough to be taken apart. One that is not has an unknown value.
    pub fn admits_word(&mut self, word: &str) -> bool {
        let nested = open_substitutions(word).next().map_or("", |first| &word[first..]);
        self.admits_brackets(nested, word.len())
    }

    /// Each bracket may triple the work of reading so many bytes.
    fn admits_brackets(&mut self, text: &str, bytes: usize) -> bool {
        let depth = text.matches(['(', '{', '[']).count();
        depth <= MAX_DEPTH as usize && self.spend(3u64.pow(depth as u32) * bytes as u64 / 8).is_ok()
    }

    pub fn spend(&mut self, work: u64) -> Result<(), Error> {
        self.0 = self.0.checked_sub(work).ok_or(Error::Limit("is too long for how deeply it nests".to_owned()))?;
        Ok(())
    }
}

/// Whether the words after this one are arguments, among which none is reserved.
fn starts_ordinary_command(word: &str, starts_command: bool) -> bool {
    const RESERVED: [&str; 17] = [
        "!", "{", "}", "coproc", "do", "done", "elif", "else", "esac", "fi", "function", "if", "then", "time", "until",
        "while", "]]",
    ];
    !(RESERVED.contains(&word) && (starts_command || word == "{"))
}

/// The offsets of each `$(`, `${` and `$[` that does not plainly end before another begins. Quotes can hide a closing
/// bracket, so counting these bounds the nesting where counting brackets would not.
fn open_substitutions(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices('$').map(|(at, _)| at).filter(|&at| {
        let close = match text.as_bytes().get(at + 1) {
            Some(b'(') => ')',
            Some(b'{') => '}',
            Some(b'[') => ']',
            _ => return false,
        };
        let inside = &text[at + 2..];
        let stop = inside.find([close, '(', '{', '\'', '"', '`', '\\', '#', '<']);
        !stop.is_some_and(|stop| inside[stop..].starts_with(close))
            || inside[..stop.unwrap_or(0)].matches('[').count() > 1
    })
}
