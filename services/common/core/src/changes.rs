//! The record of how a preflight differs from its source.

use serde_json::Value;

use crate::{
    expectation::Removal,
    json::{Json, field},
    stop::shown,
    verdict::Finding,
};

/// The most of a value that a change quotes, in bytes.
const MAX_QUOTED: usize = 240;

/// One difference between a source and its preflight.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Change {
    /// The place in the source.
    pub path: String,
    /// Empty for an addition. Credentials are masked.
    pub from: String,
    /// Empty for a removal.
    pub to: String,
    /// Why a preflight needs the change.
    pub reason: String,
}

/// Everything that the rules have to say about what they did.
#[derive(Debug, Clone, Default)]
pub(crate) struct Notes {
    pub changes: Vec<Change>,
    pub removals: Vec<Removal>,
    pub not_covered: Vec<String>,
    pub warnings: Vec<Finding>,
    /// Why what runs may change with no change to the manifest.
    pub volatile: Option<String>,
}

impl Notes {
    pub fn change(&mut self, path: &str, from: impl Into<Value>, to: impl Into<Value>, reason: &str) {
        let (from, to) = (from.into(), to.into());
        if from != to {
            let (from, to) = (brief(&from), brief(&to));
            self.changes.push(Change { path: path.to_owned(), from, to, reason: reason.to_owned() });
        }
    }

    /// Sets a field of the object at `path`.
    pub fn set(&mut self, object: &mut Value, path: &str, key: &str, value: impl Into<Value>, reason: &str) {
        let value = value.into();
        let before = std::mem::replace(object.slot(key), value.clone());
        self.change(&field(path, key), before, value, reason);
    }

    /// Removes fields of the object at `path`.
    pub fn remove(&mut self, object: &mut Value, path: &str, keys: &[&str], reason: &str) {
        for key in keys {
            self.change(&field(path, key), object.remove(key), Value::Null, reason);
        }
    }

    /// Notes fields of the source's object at `path` that are not carried over.
    pub fn leave_out(&mut self, object: &Value, path: &str, keys: &[&str], reason: &str) {
        for key in keys {
            self.change(&field(path, key), object[key].clone(), Value::Null, reason);
        }
    }

    /// Removes the entries or items under a key for which there is a reason to.
    pub fn remove_where<'a>(
        &mut self,
        object: &mut Value,
        path: &str,
        key: &str,
        reason: impl Fn(&str, &Value) -> Option<&'a str>,
    ) {
        let path = field(path, key);
        object.retain_under(key, |name, value| {
            let Some(reason) = reason(name, value) else { return true };
            let place = if name.is_empty() { path.clone() } else { format!("{path}[{name}]") };
            self.change(&place, value.take(), Value::Null, reason);
            false
        });
    }

    /// The names of the credentials that have been emptied so far.
    pub fn lost_credentials(&self) -> impl Iterator<Item = &str> {
        self.removals
            .iter()
            .filter_map(|removal| if let Removal::Credential(name) = removal { Some(&**name) } else { None })
    }

    pub fn does_not_cover(&mut self, what: impl Into<String>) {
        self.not_covered.push(shown(what));
    }

    pub fn may_vary(&mut self, why: impl Into<String>) {
        self.volatile.get_or_insert_with(|| shown(why));
    }
}

/// A value on one line, cut short if it is long.
pub(crate) fn brief(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) if text.is_empty() => "\"\"".to_owned(),
        Value::String(text) => shown(text.trim().replace('\n', " ")),
        other => other.to_string(),
    };
    match text.floor_char_boundary(MAX_QUOTED) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text,
    }
}

/// The items in their order, each once.
pub(crate) fn distinct<T: Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    Vec::from_iter(indexmap::IndexSet::<T>::from_iter(items))
}
