//! Walks a script's syntax tree, keeping track of what is certain at each command.

mod simple;

use std::collections::{HashMap, HashSet};

use brush_parser::ast::{self, CompoundCommand};

use crate::{
    Assignment, Call, EnvValue, Error, Field, Loop, Process, Trace, UNKNOWN,
    call::Site,
    expand::{Variable, Variables},
    kubernetes,
    limits::Budget,
    syntax::Script,
    text::{Root, TextId, Texts},
};

/// Shells, `eval`s and substitutions within one another.
const MAX_NESTED_SCRIPTS: usize = 8;

impl Trace {
    /// Follows a process as far as its manifest shows.
    pub fn of(process: Process) -> Result<Self, Error> {
        let mut tracer = Tracer::default();
        let texts = &mut tracer.texts;
        let mut environment = HashMap::new();
        for (index, (name, value)) in process.env.iter().enumerate() {
            let value = match value {
                EnvValue::Literal(text) => {
                    let root = texts.root(Root::Variable(index), text.clone())?;
                    Some(kubernetes::expand(texts, root, &environment)?)
                }
                EnvValue::Fixed(text) => Some(texts.detached(text)?),
                EnvValue::Unknown => None,
            };
            let text = value.map_or_else(|| texts.detached(&UNKNOWN.to_string()), Ok)?;
            tracer.variables.set(name, Variable::Text(text));
            environment.insert(name.clone(), value);
        }
        for (index, (path, text)) in process.files.iter().enumerate() {
            tracer.files.insert(path.clone(), Some(texts.root(Root::File(index), text.as_str())?));
        }
        let mut words = Vec::new();
        for (index, argument) in process.argv.iter().enumerate() {
            let root = texts.root(Root::Argument(index), argument.as_str())?;
            let id = kubernetes::expand(texts, root, &environment)?;
            words.push(Field { value: texts.get(id).to_owned(), site: Some(Site::Item(index)), text: Some(id) });
        }
        tracer.here.directory.clone_from(&process.directory);
        let end = words.last().and_then(|word| word.site.clone());
        tracer.run(words, end, None)?;
        let Tracer { calls, assignments, texts, files, .. } = tracer;
        Ok(Self { calls, assignments, process, texts, environment, files })
    }
}

#[derive(Default)]
struct Tracer {
    texts: Texts,
    budget: Budget,
    variables: Variables,
    /// `None` for a file that is written more than once, or with text that is not known.
    files: HashMap<String, Option<TextId>>,
    calls: Vec<Call>,
    assignments: Vec<Assignment>,
    /// The circumstances of a call made at this point.
    here: Call,
    /// What the last command wrote to its standard output, where that is known.
    printed: Option<TextId>,
    /// The functions defined so far. Their bodies are traced where they are defined, not where they are called.
    functions: HashSet<String>,
    pipelines: usize,
    depth: usize,
}

impl Tracer {
    fn script(&mut self, id: TextId) -> Result<(), Error> {
        if self.depth == MAX_NESTED_SCRIPTS {
            return Err(Error::Limit(format!("nests shells more than {MAX_NESTED_SCRIPTS} deep")));
        }
        let script = Script::tokenize(id, self.texts.get(id), &mut self.budget)?;
        self.depth += 1;
        self.here.in_shell = true;
        script.parse(&mut self.budget)?.complete_commands.iter().try_for_each(|list| self.list(&script, list))?;
        self.depth -= 1;
        Ok(())
    }

    /// Runs `body` as in a subshell: nothing that it sets outlives it.
    fn apart(&mut self, body: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<Vec<String>, Error> {
        self.budget.spend(self.here.weight())?;
        let (mark, here) = (self.variables.mark(), self.here.clone());
        body(self)?;
        self.here = here;
        Ok(self.variables.restore(mark))
    }

    /// Runs `body` as in a branch: whatever it sets is unknown afterwards.
    fn perhaps(&mut self, body: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        for name in self.apart(body)? {
            self.variables.set(&name, Variable::Unknown);
        }
        Ok(())
    }

    /// A mark to which the redirections in force can be taken back.
    fn streams(&self) -> (usize, usize) {
        (self.here.outputs.len(), self.here.pipes.len())
    }

    fn end_redirections(&mut self, (outputs, pipes): (usize, usize)) {
        self.here.outputs.truncate(outputs);
        self.here.pipes.truncate(pipes);
    }

    fn list(&mut self, script: &Script, list: &ast::CompoundList) -> Result<(), Error> {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            match separator {
                ast::SeparatorOperator::Sequence => self.chain(script, chain)?,
                ast::SeparatorOperator::Async => drop(self.apart(|tracer| {
                    tracer.here.background = true;
                    tracer.chain(script, chain)
                })?),
            }
        }
        Ok(())
    }

    /// `a && b` is taken to run both, as a job that works does, unless `a` is a test.
    fn chain(&mut self, script: &Script, chain: &ast::AndOrList) -> Result<(), Error> {
        let mut rest = chain.additional.iter().peekable();
        let mut last = &chain.first;
        self.pipeline(script, last)?;
        while let Some(ast::AndOr::And(next)) =
            rest.next_if(|next| matches!(next, ast::AndOr::And(_)) && !is_test(last))
        {
            last = next;
            self.pipeline(script, next)?;
        }
        if rest.peek().is_none() {
            return Ok(());
        }
        self.perhaps(|tracer| {
            rest.try_for_each(|next| match next {
                ast::AndOr::And(next) => tracer.pipeline(script, next),
                ast::AndOr::Or(next) => tracer.perhaps(|tracer| tracer.pipeline(script, next)),
            })
        })
    }

    fn pipeline(&mut self, script: &Script, pipeline: &ast::Pipeline) -> Result<(), Error> {
        self.printed = None;
        if let [only] = pipeline.seq.as_slice() {
            return self.command(script, only);
        }
        self.pipelines += 1;
        let id = self.pipelines;
        for (stage, command) in pipeline.seq.iter().enumerate() {
            self.apart(|tracer| {
                tracer.here.pipes.push((id, stage));
                tracer.command(script, command)
            })?;
        }
        Ok(())
    }

    fn command(&mut self, script: &Script, command: &ast::Command) -> Result<(), Error> {
        match command {
            ast::Command::Simple(simple) => return self.simple(script, simple),
            ast::Command::Compound(compound, redirects) => {
                let streams = self.streams();
                for redirect in redirects.iter().flat_map(|list| &list.0) {
                    self.redirect(script, redirect)?;
                }
                self.compound(script, compound)?;
                if redirects.is_some() {
                    self.end_redirections(streams);
                }
            }
            ast::Command::Function(function) => self.perhaps(|tracer| {
                tracer.here.deferred = true;
                let positional = tracer.variables.mark();
                tracer.variables.set(Variables::POSITIONAL, Variable::Unknown);
                tracer.compound(script, &function.body.0)?;
                for name in tracer.variables.restore(positional).iter().filter(|name| *name != Variables::POSITIONAL) {
                    tracer.variables.set(name, Variable::Unknown);
                }
                tracer.functions.insert(function.fname.value.clone());
                Ok(())
            })?,
        }
        self.printed = None;
        Ok(())
    }

    fn compound(&mut self, script: &Script, compound: &CompoundCommand) -> Result<(), Error> {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(script, &group.list),
            CompoundCommand::Subshell(subshell) => self.apart(|tracer| tracer.list(script, &subshell.list)).map(drop),
            CompoundCommand::IfClause(clause) => {
                self.list(script, &clause.condition)?;
                self.perhaps(|tracer| tracer.list(script, &clause.then))?;
                clause.elses.iter().flatten().try_for_each(|other| {
                    let mut lists = other.condition.iter().chain([&other.body]);
                    self.perhaps(|tracer| lists.try_for_each(|list| tracer.list(script, list)))
                })
            }
            CompoundCommand::CaseClause(clause) => (clause.cases.iter().filter_map(|case| case.cmd.as_ref()))
                .try_for_each(|list| self.perhaps(|tracer| tracer.list(script, list))),
            CompoundCommand::ForClause(clause) => {
                for word in clause.values.iter().flatten() {
                    self.fields(script, word)?;
                }
                self.variables.set(&clause.variable_name, Variable::Unknown);
                self.repeat(script, Loop::Conditional, &[&clause.body.list])
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                self.repeat(script, Loop::Conditional, &[&clause.body.list])
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                let endless = matches!(clause.0.0.as_slice(), [ast::CompoundListItem(chain, _)]
                    if chain.additional.is_empty() && matches!(first_word(&chain.first), Some("true" | ":" | "false")));
                let kind = if endless { Loop::Endless } else { Loop::Conditional };
                self.repeat(script, kind, &[&clause.0, &clause.1.list])
            }
            CompoundCommand::Arithmetic(command) => self.arithmetic(script, command),
            CompoundCommand::ExtendedTest(_) => Ok(()),
            CompoundCommand::Coprocess(_) => Err(Error::Syntax("coprocesses are not followed".to_owned())),
        }
    }

    fn repeat(&mut self, script: &Script, kind: Loop, lists: &[&ast::CompoundList]) -> Result<(), Error> {
        self.perhaps(|tracer| {
            tracer.here.repeats = Some(kind);
            lists.iter().try_for_each(|list| tracer.list(script, list))
        })
    }

    /// The parser takes `( ( command ) )` for arithmetic, which bash does only with the brackets side by side.
    fn arithmetic(&mut self, script: &Script, command: &ast::ArithmeticCommand) -> Result<(), Error> {
        let range = script.range(&command.loc);
        let written = &script.text[range.clone()];
        let (Some(open), Some(close)) = (written.find('('), written.rfind(')')) else {
            return Err(Error::Syntax("a command in double brackets cannot be found".to_owned()));
        };
        if written[open..].starts_with("((") && written[..=close].ends_with("))") {
            let names = command.expr.value.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            if command.expr.value.contains(['=', '+', '-']) {
                names.for_each(|name| self.variables.set(name, Variable::Unknown));
            }
            return Ok(());
        }
        let inside = self.texts.slice(script.id, range.start + open + 1..range.start + close.max(open + 1))?;
        self.apart(|tracer| tracer.script(inside)).map(drop)
    }
}

fn first_word(pipeline: &ast::Pipeline) -> Option<&str> {
    match pipeline.seq.last()? {
        ast::Command::Simple(simple) => Some(&simple.word_or_name.as_ref()?.value),
        _ => None,
    }
}

fn is_test(pipeline: &ast::Pipeline) -> bool {
    pipeline.bang
        || matches!(first_word(pipeline), Some("[" | "test" | "grep" | "which" | "command" | "false"))
        || matches!(
            pipeline.seq.last(),
            Some(ast::Command::Compound(CompoundCommand::ExtendedTest(_) | CompoundCommand::Arithmetic(_), _))
        )
}
