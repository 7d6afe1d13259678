//! The adapter around brush-parser: bounded input, and spans that are checked before they are trusted.

use std::ops::Range;

use brush_parser::{ParserOptions, SourceSpan, Token, ast};

use crate::{Error, limits::Budget, text::TextId};

/// A script, in tokens.
pub(crate) struct Script {
    pub id: TextId,
    pub text: String,
    tokens: Vec<Token>,
}

impl Script {
    pub fn tokenize(id: TextId, text: &str, budget: &mut Budget) -> Result<Self, Error> {
        budget.admit_script(text)?;
        if may_have_empty_delimiter(text) {
            return Err(Error::Syntax("a here-document has no plain delimiter".to_owned()));
        }
        let options = ParserOptions::default().tokenizer_options();
        // A here-document may end at the end of the input, which the tokenizer accepts only after a newline.
        let tokens = guarded(|| brush_parser::uncached_tokenize_str(&format!("{text}\n"), &options))?;
        Ok(Self { id, text: text.to_owned(), tokens })
    }

    pub fn parse(&self, budget: &mut Budget) -> Result<ast::Program, Error> {
        budget.admit_tokens(&self.tokens)?;
        guarded(|| brush_parser::parse_tokens(&self.tokens, &ParserOptions::default()))
    }

    /// Where each word is written, with no regard to grammar.
    pub fn words(&self) -> Option<Vec<Range<usize>>> {
        let words = self.tokens.iter().filter(|token| matches!(token, Token::Word(..)));
        words.map(|token| self.locate(&ast::Word::from(token))).collect()
    }

    pub fn range(&self, span: &SourceSpan) -> Range<usize> {
        let start = self.text.floor_char_boundary(span.start.byte_offset);
        start..self.text.floor_char_boundary(span.end.byte_offset).max(start)
    }

    /// Where a word is written, if the text there really is the word.
    pub fn locate(&self, word: &ast::Word) -> Option<Range<usize>> {
        let range = self.range(word.loc.as_ref()?);
        let start = range.end - skip_blanks(&self.text[range.clone()]).len();
        let mut written = &self.text[start..range.end];
        while let Some(shorter) = written.strip_suffix("\\\n") {
            written = shorter;
        }
        let same = written == word.value || written.replace("\\\n", "") == word.value.replace("\\\n", "");
        same.then(|| start..start + written.len())
    }

    /// Where a here-document's body is written, unless its tabs were stripped.
    pub fn locate_body(&self, document: &ast::IoHereDocument) -> Option<Range<usize>> {
        let after = self.range(document.here_end.loc.as_ref()?).start;
        let start = after + self.text[after..].find('\n')? + 1;
        self.text[start..].starts_with(&document.doc.value).then(|| start..start + document.doc.value.len())
    }

    /// A redirection to a file, from its operator to the end of its target.
    pub fn locate_redirection(&self, target: &ast::Word, descriptor: Option<i32>) -> Option<Range<usize>> {
        let target = self.locate(target)?;
        let before = trim_blanks(&self.text[..target.start]);
        let before = ["&>>", "&>", ">>", ">|", ">&", ">"].iter().find_map(|operator| before.strip_suffix(operator))?;
        let before = descriptor.map_or(Some(before), |number| before.strip_suffix(&number.to_string()))?;
        Some(before.len()..target.end)
    }
}

/// The tokenizer never returns from some here-documents whose delimiter is empty.
fn may_have_empty_delimiter(text: &str) -> bool {
    text.replace("\\\n", "").replace("<<<", "here").split("<<").skip(1).any(|rest| {
        let rest = rest.trim_prefix('-');
        let delimiter = rest.trim_prefix(' ').trim_start_matches(['\'', '"', '\\']);
        !delimiter.starts_with(|c: char| c.is_alphanumeric() || "_!=+.".contains(c))
            && !delimiter.strip_prefix(['$', '(']).is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
    })
}

/// Calls the parser, which is known to panic on some malformed input.
pub(crate) fn guarded<T, E: ToString>(
    parse: impl FnOnce() -> Result<T, E> + std::panic::UnwindSafe,
) -> Result<T, Error> {
    let parsed = std::panic::catch_unwind(parse).map_err(|_| Error::Syntax("the parser gave up".to_owned()))?;
    parsed.map_err(|error| Error::Syntax(error.to_string()))
}

/// A span can start anywhere in the blanks before its word, even between a backslash and its newline.
fn skip_blanks(mut text: &str) -> &str {
    while let Some(rest) = text.strip_prefix([' ', '\t', '\n']).or_else(|| text.strip_prefix("\\\n")) {
        text = rest;
    }
    text
}

/// The text without the blanks and line continuations at its end.
pub(crate) fn trim_blanks(mut text: &str) -> &str {
    let escaped = |rest: &str| (rest.len() - rest.trim_end_matches('\\').len()) % 2 == 1;
    while let Some(rest) =
        text.strip_suffix([' ', '\t']).or_else(|| text.strip_suffix("\\\n")).filter(|rest| !escaped(rest))
    {
        text = rest;
    }
    text
}
