//! Word expansion: quotes, variables and field splitting, as far as they can be known without running anything.

use std::{collections::HashMap, ops::Range, rc::Rc};

use brush_parser::{
    ParserOptions,
    word::{self, Parameter, ParameterExpr, ParameterTestType, SpecialParameter, WordPiece, WordPieceWithSource},
};

use crate::{
    ANYTHING, Error, Field, UNKNOWN,
    call::Site,
    limits::Budget,
    syntax::guarded,
    text::{Builder, Quoting, RunKind, TextId, Texts, is_plain},
};

const BLANKS: [char; 3] = [' ', '\t', '\n'];

#[derive(Debug, Clone)]
pub(crate) enum Variable {
    Text(TextId),
    List(Rc<Vec<Field>>),
    Unknown,
}

/// The variables of one shell. Changes are logged, so that a subshell's or a branch's can be taken back cheaply.
#[derive(Debug, Default)]
pub(crate) struct Variables {
    values: HashMap<String, Variable>,
    log: Vec<(String, Option<Variable>)>,
}

impl Variables {
    /// The name under which `$0` and the positional parameters are kept.
    pub const POSITIONAL: &str = "@";

    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.values.get(name)
    }

    pub fn set(&mut self, name: &str, value: Variable) {
        self.log.push((name.to_owned(), self.values.insert(name.to_owned(), value)));
    }

    pub fn mark(&self) -> usize {
        self.log.len()
    }

    /// Takes back the changes since a mark, and returns the names that had changed.
    pub fn restore(&mut self, mark: usize) -> Vec<String> {
        let mut names = Vec::new();
        for (name, before) in self.log.drain(mark..).rev() {
            match before {
                Some(value) => self.values.insert(name.clone(), value),
                None => self.values.remove(&name),
            };
            names.push(name);
        }
        names
    }
}

/// Expands the words of one script.
pub(crate) struct Expander<'a> {
    pub texts: &'a mut Texts,
    pub budget: &'a mut Budget,
    pub variables: &'a Variables,
    /// Gains the script of each command substitution.
    pub substitutions: &'a mut Vec<TextId>,
}

/// What one word is expanded from.
struct Written<'a> {
    script: TextId,
    start: usize,
    text: &'a str,
}

impl Expander<'_> {
    /// A word's value, unsplit, as in an assignment.
    pub fn value(&mut self, script: TextId, range: Range<usize>, quoting: Quoting) -> Result<TextId, Error> {
        let text = self.texts.get(script)[range.clone()].to_owned();
        let pieces = self.pieces(&text, quoting);
        let builder = self.build(&Written { script, start: range.start, text: &text }, pieces.as_deref(), quoting)?;
        self.texts.derived(script, builder)
    }

    /// The arguments that a word stands for.
    pub fn fields(&mut self, script: TextId, range: Range<usize>) -> Result<Vec<Field>, Error> {
        let text = self.texts.get(script)[range.clone()].to_owned();
        let pieces = self.pieces(&text, Quoting::Bare);
        if let Some(list) = pieces.as_deref().and_then(|pieces| self.list(pieces)) {
            self.budget.spend(list.iter().map(|field| field.value.len() as u64 / 8 + 8).sum())?;
            return Ok(list);
        }
        let written = Written { script, start: range.start, text: &text };
        let builder = self.build(&written, pieces.as_deref(), Quoting::Bare)?;
        let parts = split(&builder);
        self.budget.spend(parts.len() as u64 * 8)?;
        let value = builder.value.clone();
        let id = self.texts.derived(script, builder)?;
        let whole = match parts.as_slice() {
            [] => value.is_empty() && text.contains(['"', '\'']),
            [only] => only.len() == value.len(),
            _ => false,
        };
        if whole {
            return Ok(vec![Field { value, site: Some(Site::Word(script, range)), text: Some(id) }]);
        }
        let part = |part: Range<usize>| Field {
            value: value[part.clone()].to_owned(),
            site: Some(Site::Split(id, part)),
            text: None,
        };
        Ok(parts.into_iter().map(part).collect())
    }

    fn pieces(&mut self, text: &str, quoting: Quoting) -> Option<Vec<WordPieceWithSource>> {
        let whole = |piece| Some(vec![WordPieceWithSource { piece, start_index: 0, end_index: text.len() }]);
        let single = text.strip_circumfix('\'', '\'').filter(|t| !t.contains('\''));
        let options = ParserOptions::default();
        match (quoting, single) {
            _ if text.is_empty() || is_plain(text) => whole(WordPiece::Text(text.to_owned())),
            (Quoting::Bare, Some(inside)) => whole(WordPiece::SingleQuotedText(inside.to_owned())),
            _ if !self.budget.admits_word(text) => None,
            (Quoting::HereDocument, _) => guarded(|| word::parse_heredoc(text, &options)).ok(),
            _ => guarded(|| word::parse(text, &options)).ok(),
        }
    }

    /// The elements of `"$@"` or `"${NAME[@]}"`, if the word is just that.
    fn list(&self, pieces: &[WordPieceWithSource]) -> Option<Vec<Field>> {
        let (piece, quoted) = match pieces {
            [WordPieceWithSource { piece: WordPiece::DoubleQuotedSequence(inner), .. }] if inner.len() == 1 => {
                (&inner[0].piece, true)
            }
            [only] => (&only.piece, false),
            _ => return None,
        };
        let (parameter, skip) = match piece {
            WordPiece::ParameterExpansion(ParameterExpr::Parameter { parameter, indirect: false }) => (parameter, None),
            WordPiece::ParameterExpansion(ParameterExpr::Substring {
                parameter,
                indirect: false,
                offset,
                length: None,
            }) => (parameter, Some(offset.value.trim().parse().ok()?)),
            _ => return None,
        };
        let (name, concatenate, first) = match parameter {
            Parameter::Special(SpecialParameter::AllPositionalParameters { concatenate }) => {
                (Variables::POSITIONAL, *concatenate, 1)
            }
            Parameter::NamedWithAllIndices { name, concatenate } => (name.as_str(), *concatenate, 0),
            _ => return None,
        };
        let Variable::List(fields) = self.variables.get(name)? else { return None };
        let fields = fields.get(skip.unwrap_or(first)..).unwrap_or_default();
        if quoted {
            (!concatenate).then(|| fields.to_vec())
        } else {
            Some(fields.iter().flat_map(split_again).collect())
        }
    }

    fn build(
        &mut self,
        written: &Written<'_>,
        pieces: Option<&[WordPieceWithSource]>,
        quoting: Quoting,
    ) -> Result<Builder, Error> {
        let mut builder = Builder::default();
        match pieces {
            Some(pieces) => self.append(&mut builder, written, pieces, quoting)?,
            None => {
                let source = written.start..written.start + written.text.len();
                builder.push(ANYTHING, source, quoting, RunKind::Opaque)?;
            }
        }
        Ok(builder)
    }

    fn append(
        &mut self,
        builder: &mut Builder,
        written: &Written<'_>,
        pieces: &[WordPieceWithSource],
        quoting: Quoting,
    ) -> Result<(), Error> {
        for piece in pieces {
            let raw = written.text.get(piece.start_index..piece.end_index).unwrap_or_default();
            let source = written.start + piece.start_index..written.start + piece.end_index;
            match &piece.piece {
                WordPiece::DoubleQuotedSequence(inner) => self.append(builder, written, inner, Quoting::Double)?,
                WordPiece::SingleQuotedText(text) => {
                    builder.push(text, source.start + 1..source.end - 1, Quoting::Single, RunKind::Copied)?;
                }
                WordPiece::Text(_) | WordPiece::TildeExpansion(_) => {
                    let mut start = source.start;
                    for line in raw.split("\\\n") {
                        builder.push(line, start..start + line.len(), quoting, RunKind::Copied)?;
                        start += line.len() + 2;
                    }
                }
                WordPiece::EscapeSequence(_) => {
                    let value = if raw == "\\\n" { "" } else { raw.get(1..).unwrap_or_default() };
                    builder.push(value, source, quoting, RunKind::Opaque)?;
                }
                WordPiece::ParameterExpansion(expression) => match self.parameter(expression)? {
                    Some(value) => builder.push(self.texts.get(value), source, quoting, RunKind::Alias(value))?,
                    None => builder.push(ANYTHING, source, quoting, RunKind::Opaque)?,
                },
                WordPiece::ArithmeticExpression(_) | WordPiece::AnsiCQuotedText(_) => {
                    builder.push(&UNKNOWN.to_string(), source, quoting, RunKind::Opaque)?
                }
                other => {
                    if let WordPiece::CommandSubstitution(script) | WordPiece::BackquotedCommandSubstitution(script) =
                        other
                    {
                        let id = match raw.find(script.as_str()).map(|at| source.start + at) {
                            Some(start) => self.texts.slice(written.script, start..start + script.len())?,
                            None => self.texts.detached(script)?,
                        };
                        self.substitutions.push(id);
                    }
                    builder.push(ANYTHING, source, quoting, RunKind::Opaque)?;
                }
            }
        }
        Ok(())
    }

    fn parameter(&mut self, expression: &ParameterExpr) -> Result<Option<TextId>, Error> {
        Ok(match expression {
            ParameterExpr::Parameter { parameter, indirect: false }
            | ParameterExpr::IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => {
                self.lookup(parameter).flatten()
            }
            ParameterExpr::UseDefaultValues { parameter, indirect: false, test_type, default_value } => {
                let null_counts = matches!(test_type, ParameterTestType::UnsetOrNull);
                match self.lookup(parameter) {
                    Some(Some(value)) if !(null_counts && self.texts.get(value).is_empty()) => Some(value),
                    Some(None) => None,
                    _ => match default_value.as_deref().unwrap_or_default() {
                        default if default.contains(['$', '`', '\\', '"', '\'']) => None,
                        default => Some(self.texts.detached(default)?),
                    },
                }
            }
            _ => None,
        })
    }

    /// `None` if nothing in sight sets the parameter, and `Some(None)` if it is set to something unknown.
    fn lookup(&self, parameter: &Parameter) -> Option<Option<TextId>> {
        let index = match parameter {
            Parameter::Named(name) => {
                return self.variables.get(name).map(|variable| match variable {
                    Variable::Text(id) => Some(*id),
                    _ => None,
                });
            }
            Parameter::Positional(index) => *index as usize,
            Parameter::Special(SpecialParameter::ShellName) => 0,
            _ => return Some(None),
        };
        match self.variables.get(Variables::POSITIONAL) {
            Some(Variable::List(fields)) => fields.get(index).map(|field| field.text),
            _ => Some(None),
        }
    }
}

/// An element of an array that is expanded without quotes.
fn split_again(field: &Field) -> Vec<Field> {
    if !field.value.is_empty() && !field.value.contains(BLANKS) {
        return vec![field.clone()];
    }
    let parts = between(field.value.match_indices(BLANKS).map(|(at, _)| at), field.value.len());
    let part = |part: Range<usize>| Field {
        value: field.value[part.clone()].to_owned(),
        site: field.text.map(|text| Site::Split(text, part)),
        text: None,
    };
    parts.into_iter().map(part).collect()
}

/// The parts of a value between the blanks that unquoted variables brought in.
fn split(builder: &Builder) -> Vec<Range<usize>> {
    let splitting =
        builder.runs.iter().filter(|run| run.quoting == Quoting::Bare && matches!(run.kind, RunKind::Alias(_)));
    let blanks = splitting
        .flat_map(|run| builder.value[run.value.clone()].match_indices(BLANKS).map(|(at, _)| run.value.start + at));
    between(blanks, builder.value.len())
}

fn between(blanks: impl Iterator<Item = usize>, length: usize) -> Vec<Range<usize>> {
    let mut start = 0;
    let parts = blanks.chain([length]).map(|blank| std::mem::replace(&mut start, blank + 1)..blank);
    parts.filter(|part| !part.is_empty()).collect()
}
