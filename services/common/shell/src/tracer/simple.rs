//! Simple commands: their words, assignments and redirections, and the builtins that change what is known.

use std::{ops::Range, rc::Rc};

use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect,
};

use super::Tracer;
use crate::{
    Assignment, Call, Error, Field, Output, UNKNOWN,
    call::{Site, join},
    expand::{Expander, Variable, Variables},
    syntax::Script,
    text::{Quoting, TextId},
    wrappers::{self, ShellScript},
};

/// What a redirection means for the command's own input and output.
pub(super) enum Stream {
    Reads(TextId),
    Writes { path: String, appends: bool },
    Other,
}

impl Tracer {
    pub(super) fn simple(&mut self, script: &Script, command: &ast::SimpleCommand) -> Result<(), Error> {
        let mut input = self.printed.take();
        let name = command.word_or_name.as_ref();
        let declares =
            name.is_some_and(|name| matches!(&*name.value, "export" | "declare" | "readonly" | "local" | "typeset"));
        let site = |word| script.locate(word).map(|range| Site::Word(script.id, range));
        let mut words = name.map(|name| self.fields(script, name)).transpose()?.unwrap_or_default();
        let mut end = name.and_then(site);
        let (mut prefix, mut written, streams) = (Vec::new(), None, self.streams());

        let before = command.prefix.iter().flat_map(|items| &items.0).map(|item| (item, true));
        for (item, leads) in before.chain(command.suffix.iter().flat_map(|items| &items.0).map(|item| (item, false))) {
            match item {
                Item::AssignmentWord(assignment, word) if leads && name.is_some() => prefix.push((assignment, word)),
                Item::AssignmentWord(assignment, word) if leads || declares => self.assign(script, assignment, word)?,
                Item::AssignmentWord(_, word) | Item::Word(word) => {
                    words.extend(self.fields(script, word)?);
                    end = site(word);
                }
                Item::ProcessSubstitution(_, subshell) => {
                    self.substitute(|tracer| tracer.list(script, &subshell.list))?;
                    words.push(Field { value: UNKNOWN.into(), ..Field::default() });
                    end = None;
                }
                Item::IoRedirect(redirect) => match self.redirect(script, redirect)? {
                    Stream::Reads(text) => input = Some(text),
                    Stream::Writes { path, appends } => written = Some((path, appends)),
                    Stream::Other => {}
                },
            }
        }

        let printed = match words.as_slice() {
            [cat] if cat.value == "cat" => input,
            [echo, text] if echo.value == "echo" => text.text,
            _ => None,
        };
        let redirects_shell = matches!(words.as_slice(), [exec] if exec.value == "exec");
        if !declares && !redirects_shell {
            let mark = self.variables.mark();
            for (assignment, word) in &prefix {
                self.assign(script, assignment, word)?;
            }
            self.run(words, end, input)?;
            if !prefix.is_empty() {
                self.variables.restore(mark);
            }
        }
        if !redirects_shell {
            self.end_redirections(streams);
        }
        self.printed = printed.filter(|_| written.is_none());
        if let Some((path, appends)) = written {
            self.write(&path, printed.filter(|_| !appends));
        }
        Ok(())
    }

    fn write(&mut self, path: &str, text: Option<TextId>) {
        self.files.entry(join(&self.here.directory, path)).and_modify(|known| *known = None).or_insert(text);
    }

    /// Follows a command into the script that it runs, or else records it.
    pub(super) fn run(&mut self, mut words: Vec<Field>, end: Option<Site>, input: Option<TextId>) -> Result<(), Error> {
        let wrappers: Vec<Field> = words.drain(..wrappers::count(&words)).collect();
        if words.first().is_none_or(|name| self.functions.contains(&name.value)) {
            return Ok(());
        }
        let mark = self.variables.mark();
        for word in wrappers.iter().filter(|word| !word.value.starts_with('-')) {
            if let Some((name, value)) = word.value.split_once('=') {
                let id = self.texts.detached(value)?;
                self.record(name, Variable::Text(id), word.site.clone());
            }
        }
        let outer = self.here.wrappers.len();
        self.here.wrappers.extend(wrappers);
        if !self.follow(&words, input)? {
            self.builtin(&words, input);
            self.budget.spend(self.here.weight())?;
            let input = input.map(|id| self.texts.get(id).to_owned());
            self.calls.push(Call { words, input, end, own_wrappers: outer, ..self.here.clone() });
        }
        if self.here.wrappers.len() > outer {
            self.here.wrappers.truncate(outer);
            self.variables.restore(mark);
        }
        Ok(())
    }

    /// Traces the script that a command runs, if it runs one that can be seen.
    fn follow(&mut self, words: &[Field], input: Option<TextId>) -> Result<bool, Error> {
        let file =
            |tracer: &Self, word: &Field| tracer.files.get(&join(&tracer.here.directory, &word.value)).copied()?;
        let (script, positional) = match (words[0].value.as_str(), &words[1..], wrappers::shell_script(words)) {
            (_, _, Some(ShellScript::Word(at))) => (words[at].text, &words[at + 1..]),
            (_, _, Some(ShellScript::File(at))) => (file(self, &words[at]), &words[at..]),
            (_, _, Some(ShellScript::Input)) => (input, &words[..1]),
            ("source" | ".", [path], _) => {
                return file(self, path).map_or(Ok(false), |id| self.script(id).map(|()| true));
            }
            ("eval", arguments, _) => return joined(arguments).map_or(Ok(false), |id| self.script(id).map(|()| true)),
            ("trap", [Field { text: Some(handler), value, .. }, _, ..], _) if !value.starts_with('-') => {
                self.perhaps(|tracer| {
                    tracer.here.deferred = true;
                    tracer.script(*handler)
                })?;
                return Ok(true);
            }
            (path, _, _) if path.contains('/') => {
                let is_shell = |id: &TextId| {
                    let first = self.texts.get(*id).lines().next().unwrap_or_default();
                    !first.starts_with("#!") || first.split([' ', '/']).any(|word| matches!(word, "bash" | "sh"))
                };
                (file(self, &words[0]).filter(is_shell), words)
            }
            _ => return Ok(false),
        };
        let Some(script) = script else { return Ok(false) };
        self.apart(|tracer| {
            tracer.variables.set(Variables::POSITIONAL, Variable::List(Rc::new(positional.to_vec())));
            tracer.script(script)
        })?;
        Ok(true)
    }

    fn builtin(&mut self, words: &[Field], input: Option<TextId>) {
        let mut operands = words[1..].iter().map(|word| word.value.as_str()).filter(|word| !word.starts_with('-'));
        let has = |option: &str| words.iter().any(|word| word.value == option);
        match words[0].value.as_str() {
            "cd" | "pushd" => self.here.directory = join(&self.here.directory, operands.next().unwrap_or("/~")),
            "popd" => self.here.directory = format!("/{UNKNOWN}"),
            "tee" => operands.for_each(|path| self.write(path, input.filter(|_| !has("-a")))),
            "read" | "unset" | "mapfile" | "readarray" | "getopts" | "let" => {
                operands.for_each(|name| self.variables.set(name.split('=').next().unwrap_or(name), Variable::Unknown));
            }
            "printf" if has("-v") => self.variables.set(operands.next().unwrap_or_default(), Variable::Unknown),
            "shift" => self.variables.set(Variables::POSITIONAL, Variable::Unknown),
            "set" if has("--") => self.variables.set(Variables::POSITIONAL, Variable::Unknown),
            _ => {}
        }
    }

    fn assign(&mut self, script: &Script, assignment: &ast::Assignment, word: &ast::Word) -> Result<(), Error> {
        let (ast::AssignmentName::VariableName(name) | ast::AssignmentName::ArrayElementName(name, _)) =
            &assignment.name;
        let whole = matches!(assignment.name, ast::AssignmentName::VariableName(_));
        let range = script.locate(word);
        let value = match (&assignment.value, self.variables.get(name).cloned()) {
            (ast::AssignmentValue::Scalar(_), before) => {
                let (text, range) = self.place(script, word)?;
                let equals = self.texts.get(text)[range.clone()].find('=').map_or(range.end, |at| range.start + at + 1);
                let value = self.expanding(|expander| expander.value(text, equals..range.end, Quoting::Bare))?;
                match before {
                    _ if !assignment.append => Variable::Text(value),
                    Some(Variable::Text(before)) => Variable::Text(self.texts.concatenate(before, value)?),
                    _ => Variable::Unknown,
                }
            }
            (ast::AssignmentValue::Array(_), before) => match (self.elements(script, word)?, before) {
                (Some(fields), _) if !assignment.append => Variable::List(Rc::new(fields)),
                (Some(fields), Some(Variable::List(before))) => {
                    self.budget.spend(before.len() as u64 * 8)?;
                    Variable::List(Rc::new([before.as_slice(), &fields].concat()))
                }
                _ => Variable::Unknown,
            },
        };
        let value = if whole { value } else { Variable::Unknown };
        self.record(name, value, range.map(|range| Site::Word(script.id, range)));
        Ok(())
    }

    /// The elements of `NAME=( ... )`. The parser gives them no places, so they are read again.
    fn elements(&mut self, script: &Script, word: &ast::Word) -> Result<Option<Vec<Field>>, Error> {
        let Some(range) = word.loc.as_ref().map(|span| script.range(span)) else { return Ok(None) };
        let written = &script.text[range.clone()];
        let (Some(open), Some(close)) = (written.find("=("), written.rfind(')')) else { return Ok(None) };
        let inside = self.texts.slice(script.id, range.start + open + 2..range.start + close.max(open + 2))?;
        let mut fields = Vec::new();
        let Some(words) = Script::tokenize(inside, self.texts.get(inside), &mut self.budget)?.words() else {
            return Ok(None);
        };
        for range in words {
            fields.extend(self.expanding(|expander| expander.fields(inside, range))?);
        }
        Ok(Some(fields))
    }

    fn record(&mut self, name: &str, variable: Variable, site: Option<Site>) {
        let text = if let Variable::Text(id) = variable { Some(id) } else { None };
        let value = text.map_or(UNKNOWN.into(), |id| self.texts.get(id).to_owned());
        self.assignments.push(Assignment { name: name.to_owned(), value, before: self.calls.len(), site, text });
        self.variables.set(name, variable);
    }

    /// Notes a redirection of standard output or error to a file in `self.here`.
    pub(super) fn redirect(&mut self, script: &Script, redirect: &IoRedirect) -> Result<Stream, Error> {
        let (descriptor, target, appends) = match redirect {
            IoRedirect::HereDocument(_, document) => {
                let (text, range) = match script.locate_body(document) {
                    Some(range) => (script.id, range),
                    None => (self.texts.detached(&document.doc.value)?, 0..document.doc.value.len()),
                };
                return Ok(Stream::Reads(match document.requires_expansion {
                    true => self.expanding(|expander| expander.value(text, range, Quoting::HereDocument))?,
                    false => self.texts.slice(text, range)?,
                }));
            }
            IoRedirect::HereString(_, word) => return self.value(script, word).map(Stream::Reads),
            IoRedirect::File(
                _,
                _,
                IoFileRedirectTarget::ProcessSubstitution(ast::ProcessSubstitutionKind::Read, subshell),
            ) => {
                return self.substitute(|tracer| tracer.list(script, &subshell.list)).map(|()| Stream::Other);
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                self.pipelines += 1;
                let pipe = self.pipelines;
                self.apart(|tracer| {
                    tracer.here.pipes.push((pipe, 1));
                    tracer.list(script, &subshell.list)
                })?;
                self.here.pipes.push((pipe, 0));
                return Ok(Stream::Other);
            }
            IoRedirect::OutputAndError(target, appends) => (None, target, *appends),
            IoRedirect::File(
                descriptor @ (None | Some(1 | 2)),
                kind @ (IoFileRedirectKind::Write | IoFileRedirectKind::Append | IoFileRedirectKind::Clobber),
                IoFileRedirectTarget::Filename(target),
            ) => (*descriptor, target, matches!(kind, IoFileRedirectKind::Append)),
            IoRedirect::File(
                descriptor,
                IoFileRedirectKind::DuplicateOutput,
                IoFileRedirectTarget::Duplicate(target),
            ) if target.value.parse::<u8>().is_err() => (*descriptor, target, false),
            IoRedirect::File(..) => return Ok(Stream::Other),
        };
        let value = self.value(script, target)?;
        let path = self.texts.get(value).to_owned();
        if !matches!(path.as_str(), "/dev/stdout" | "/dev/stderr" | "/proc/1/fd/1" | "/proc/1/fd/2") {
            let site = script.locate_redirection(target, descriptor).map(|range| Site::Word(script.id, range));
            self.here.outputs.push(Output { path: path.clone(), site });
        }
        Ok(if descriptor == Some(2) { Stream::Other } else { Stream::Writes { path, appends } })
    }

    pub(super) fn fields(&mut self, script: &Script, word: &ast::Word) -> Result<Vec<Field>, Error> {
        let (text, range) = self.place(script, word)?;
        self.expanding(|expander| expander.fields(text, range))
    }

    fn value(&mut self, script: &Script, word: &ast::Word) -> Result<TextId, Error> {
        let (text, range) = self.place(script, word)?;
        self.expanding(|expander| expander.value(text, range, Quoting::Bare))
    }

    /// Where a word is written. One that cannot be found can still be read.
    fn place(&mut self, script: &Script, word: &ast::Word) -> Result<(TextId, Range<usize>), Error> {
        match script.locate(word) {
            Some(range) => Ok((script.id, range)),
            None => Ok((self.texts.detached(&word.value)?, 0..word.value.len())),
        }
    }

    /// Expands something, then traces the command substitutions in it.
    fn expanding<T>(&mut self, expand: impl FnOnce(&mut Expander<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let mut substitutions = Vec::new();
        let (texts, budget, variables) = (&mut self.texts, &mut self.budget, &self.variables);
        let expanded = expand(&mut Expander { texts, budget, variables, substitutions: &mut substitutions })?;
        for script in substitutions {
            self.substitute(|tracer| tracer.script(script))?;
        }
        Ok(expanded)
    }

    fn substitute(&mut self, body: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        self.apart(|tracer| {
            tracer.here.captured = true;
            tracer.here.outputs.clear();
            tracer.here.pipes.clear();
            body(tracer)
        })?;
        self.printed = None;
        Ok(())
    }
}

/// The script that `eval` gets, if its arguments all come from one word.
fn joined(arguments: &[Field]) -> Option<TextId> {
    let text = |field: &Field| match &field.site {
        Some(Site::Split(text, _)) => Some(*text),
        _ => None,
    };
    match arguments {
        [only] => only.text,
        [first, rest @ ..] => text(first).filter(|id| rest.iter().all(|field| text(field) == Some(*id))),
        [] => None,
    }
}
