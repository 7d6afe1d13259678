//! A container's process, and the `$(VAR)` expansion that the kubelet does before any shell runs.

use std::{collections::HashMap, sync::Arc};

use crate::{
    Error, UNKNOWN,
    text::{Builder, Quoting, RunKind, TextId, Texts},
};

/// What a container starts, as its manifest gives it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Process {
    /// `command`, then `args`.
    pub argv: Vec<String>,
    /// The environment, in order.
    pub env: Vec<(String, EnvValue)>,
    /// Mounted files whose text is known, by absolute path.
    pub files: Vec<(String, String)>,
    /// `workingDir`. Empty if it is left to the image.
    pub directory: String,
}

/// The value of an environment variable. These can be most of a manifest, so traces and edits share them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EnvValue {
    /// Written in the container, where it can be edited and `$(VAR)` is expanded.
    Literal(Arc<str>),
    /// Known, but written elsewhere.
    Fixed(Arc<str>),
    /// Known only at run time.
    Unknown,
}

/// Expands `$(NAME)` where the name is defined, and turns `$$` into `$`. All else is left for the shell.
pub(crate) fn expand(texts: &mut Texts, root: TextId, env: &HashMap<String, Option<TextId>>) -> Result<TextId, Error> {
    let source = texts.get(root);
    if !source.contains('$') {
        return texts.unchanged(root, Quoting::Kubernetes);
    }
    let last_close = source.rfind(')').unwrap_or(0);
    let mut builder = Builder::default();
    let (mut copied, mut at) = (0, 0);
    while let Some(found) = source[at..].find('$') {
        let start = at + found;
        let rest = &source[start + 1..];
        let (end, value, kind) = if rest.starts_with('$') {
            (start + 2, "$".to_owned(), RunKind::Opaque)
        } else if start < last_close
            && let Some((name, _)) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')'))
        {
            let end = start + name.len() + 3;
            match env.get(name) {
                Some(Some(value)) => (end, texts.get(*value).to_owned(), RunKind::Alias(*value)),
                Some(None) => (end, UNKNOWN.to_string(), RunKind::Opaque),
                None => {
                    at = end;
                    continue;
                }
            }
        } else {
            at = start + 1;
            continue;
        };
        builder.push(&source[copied..start], copied..start, Quoting::Kubernetes, RunKind::Copied)?;
        builder.push(&value, start..end, Quoting::Kubernetes, kind)?;
        (copied, at) = (end, end);
    }
    builder.push(&source[copied..], copied..source.len(), Quoting::Kubernetes, RunKind::Copied)?;
    texts.derived(root, builder)
}
