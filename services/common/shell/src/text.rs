//! Text that remembers where each of its parts was written.

use std::{ops::Range, sync::Arc};

use crate::Error;

/// The most text that one trace may build. `A=$A$A`, repeated, would otherwise fill the memory.
const MAX_TOTAL_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TextId(usize);

/// A string of the [`Process`](crate::Process) itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Root {
    Argument(usize),
    Variable(usize),
    File(usize),
}

/// How text must be written to come through one layer unchanged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quoting {
    Bare,
    Single,
    Double,
    HereDocument,
    Kubernetes,
    Verbatim,
}

impl Quoting {
    pub fn escape(self, text: &str) -> String {
        let backslashed = |special: &str| {
            text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
        };
        match self {
            Self::Bare if text.is_empty() => String::new(),
            Self::Bare => quote(text),
            Self::Single => text.replace('\'', r"'\''"),
            Self::Double => backslashed("\\\"$`"),
            Self::HereDocument => backslashed("\\$`"),
            Self::Kubernetes => text.replace('$', "$$"),
            Self::Verbatim => text.to_owned(),
        }
    }

    fn delimiter(self) -> &'static str {
        match self {
            Self::Single => "'",
            Self::Double => "\"",
            _ => "",
        }
    }
}

/// The value as one shell word.
pub fn quote(value: &str) -> String {
    if is_plain(value) { value.to_owned() } else { format!("'{}'", Quoting::Single.escape(value)) }
}

/// Whether the value is a word that means the same in every layer.
pub(crate) fn is_plain(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=./:,@%".contains(c))
}

/// Where one stretch of a text came from.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    pub value: Range<usize>,
    /// The text in the parent that gave rise to it.
    pub source: Range<usize>,
    pub quoting: Quoting,
    pub kind: RunKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunKind {
    /// The same bytes as in the parent.
    Copied,
    /// An escape or an expansion, which can be replaced only whole.
    Opaque,
    /// A variable's whole value, which is written elsewhere.
    Alias(TextId),
}

/// A text being put together from parts of a parent.
#[derive(Debug, Default)]
pub(crate) struct Builder {
    pub value: String,
    pub runs: Vec<Run>,
}

impl Builder {
    pub fn push(&mut self, value: &str, source: Range<usize>, quoting: Quoting, kind: RunKind) -> Result<(), Error> {
        check_size(self.value.len() + value.len())?;
        if !value.is_empty() {
            let start = self.value.len();
            self.value.push_str(value);
            self.runs.push(Run { value: start..self.value.len(), source, quoting, kind });
        }
        Ok(())
    }
}

#[derive(Debug)]
enum Origin {
    Root(Root),
    Derived(TextId, Vec<Run>),
    Detached,
}

/// One replacement in a text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Splice {
    pub range: Range<usize>,
    pub text: String,
    /// An insertion belongs with the text after it, and not with that before it.
    pub leads: bool,
}

/// Every text of one trace.
#[derive(Debug, Default)]
pub(crate) struct Texts {
    texts: Vec<(Arc<str>, Origin)>,
    bytes: usize,
}

impl Texts {
    pub fn get(&self, id: TextId) -> &str {
        &self.texts[id.0].0
    }

    pub fn root(&mut self, root: Root, value: impl Into<Arc<str>>) -> Result<TextId, Error> {
        self.add(value.into(), Origin::Root(root))
    }

    pub fn derived(&mut self, parent: TextId, builder: Builder) -> Result<TextId, Error> {
        self.add(builder.value.into(), Origin::Derived(parent, builder.runs))
    }

    /// A text that comes through a layer as it is.
    pub fn unchanged(&mut self, parent: TextId, quoting: Quoting) -> Result<TextId, Error> {
        let value = Arc::clone(&self.texts[parent.0].0);
        let run = Run { value: 0..value.len(), source: 0..value.len(), quoting, kind: RunKind::Copied };
        self.add(value, Origin::Derived(parent, Vec::from_iter((!run.value.is_empty()).then_some(run))))
    }

    /// A text that can be read but not edited.
    pub fn detached(&mut self, value: &str) -> Result<TextId, Error> {
        self.add(value.into(), Origin::Detached)
    }

    pub fn slice(&mut self, parent: TextId, range: Range<usize>) -> Result<TextId, Error> {
        let mut builder = Builder::default();
        builder.push(&self.get(parent)[range.clone()], range, Quoting::Verbatim, RunKind::Copied)?;
        self.derived(parent, builder)
    }

    /// One text after another, as `NAME+=value` makes.
    pub fn concatenate(&mut self, first: TextId, second: TextId) -> Result<TextId, Error> {
        let mut builder = Builder::default();
        for part in [first, second] {
            builder.push(self.get(part), 0..0, Quoting::Verbatim, RunKind::Alias(part))?;
        }
        let nowhere = self.detached("")?;
        self.derived(nowhere, builder)
    }

    fn add(&mut self, value: Arc<str>, origin: Origin) -> Result<TextId, Error> {
        self.bytes += value.len() + size_of::<(Arc<str>, Origin)>();
        check_size(self.bytes)?;
        self.texts.push((value, origin));
        Ok(TextId(self.texts.len() - 1))
    }

    /// The runs over a part of a text, each with the parent. They are cut to that part, and `value` counts from the
    /// run's own start.
    pub fn runs_over(&self, id: TextId, range: Range<usize>) -> Vec<(TextId, Run)> {
        let Origin::Derived(parent, runs) = &self.texts[id.0].1 else { return Vec::new() };
        let cut = |run: &Run| {
            let (start, end) = (range.start.max(run.value.start), range.end.min(run.value.end));
            let source = run.locate(start).unwrap_or(run.source.start)..run.locate(end).unwrap_or(run.source.end);
            (*parent, Run { value: start - run.value.start..end - run.value.start, source, ..*run })
        };
        let later = &runs[runs.partition_point(|run| run.value.end <= range.start)..];
        later.iter().take_while(|run| run.value.start < range.end).map(cut).collect()
    }

    /// The edit of a root that brings about an edit of `id`, if there is one.
    ///
    /// An insertion beside a variable goes beside the reference to it, since the variable may have other uses. With
    /// `split`, the text is one that the shell splits at blanks, which count only inside the variable.
    pub fn resolve(&self, mut id: TextId, mut splice: Splice, mut split: bool) -> Option<(Root, Splice)> {
        loop {
            let (parent, runs) = match &self.texts[id.0].1 {
                Origin::Root(root) => return Some((*root, splice)),
                Origin::Derived(parent, runs) => (*parent, runs),
                Origin::Detached => return None,
            };
            let Range { start, end } = splice.range;
            let starting = runs.get(runs.partition_point(|run| run.value.end <= start));
            let ending = runs.get(runs.partition_point(|run| run.value.end < end));
            let (first, last) = match (start == end, splice.leads) {
                (false, _) => (starting?, ending?),
                (true, true) => (starting?, starting?),
                (true, false) => (ending?, ending?),
            };
            let beside = first.value == splice.range || start == end && first.locate(start).is_some();
            let only_inside = std::mem::take(&mut split) || matches!(self.texts[parent.0].1, Origin::Detached);
            if let RunKind::Alias(variable) = first.kind
                && end <= first.value.end
                && (only_inside || !beside)
            {
                splice.range = start - first.value.start..end - first.value.start;
                id = variable;
                continue;
            }
            splice.range = first.locate(start)?..last.locate(end)?;
            splice.text = first.quoting.escape(&splice.text);
            if first.quoting != last.quoting {
                splice.text.extend([first.quoting.delimiter(), last.quoting.delimiter()]);
            }
            id = parent;
        }
    }
}

impl Run {
    /// The place in the parent of a place in the value.
    fn locate(&self, offset: usize) -> Option<usize> {
        match self.kind {
            RunKind::Copied => Some(self.source.start + offset - self.value.start),
            _ if offset == self.value.start => Some(self.source.start),
            _ if offset == self.value.end => Some(self.source.end),
            _ => None,
        }
    }
}

fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_TOTAL_BYTES {
        return Err(Error::Limit(format!("expands to more than {} MiB", MAX_TOTAL_BYTES >> 20)));
    }
    Ok(())
}
