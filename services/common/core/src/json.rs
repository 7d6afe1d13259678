//! Reading and editing untyped objects, so that fields we do not know survive.

use serde_json::{Map, Value};

/// Accessors that treat a missing or mistyped value as empty, and never panic.
pub trait Json {
    /// A string.
    fn text(&self) -> &str;
    /// The items of a list.
    fn items(&self) -> &[Value];
    /// The strings of a list.
    fn texts(&self) -> impl Iterator<Item = &str>;
    /// The fields of an object.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Like indexing, but quicker on the small objects that a walk mostly meets, where hashing the key would cost most.
    fn at(&self, key: &str) -> &Value;
    /// The item of a list that has this `name`.
    fn named(&self, name: &str) -> Option<&Value>;
    /// The value under a key, which is made if it is missing.
    fn slot(&mut self, key: &str) -> &mut Value;
    /// This value as a list, which it is made if it is not one.
    fn list(&mut self) -> &mut Vec<Value>;
    /// The items of the list under a key.
    fn items_under(&mut self, key: &str) -> &mut [Value];
    /// Takes a field out, and keeps the order of the rest.
    fn remove(&mut self, key: &str) -> Option<Value>;
    /// A copy of an object, less one field, which is not copied.
    fn without(&self, key: &str) -> Value;
    /// Keeps some of the entries or items under a key, and the key itself only if any are left.
    fn retain_under(&mut self, key: &str, keep: impl FnMut(&str, &mut Value) -> bool);
    /// Visits this value and everything in it.
    fn each(&self, visit: &mut impl FnMut(&Value));
    /// The same, to change them.
    fn each_mut(&mut self, visit: &mut impl FnMut(&mut Value));
    /// The same, each with its path.
    fn walk(&self, path: &str, visit: &mut impl FnMut(&str, &Value));
    /// The same, to change them.
    fn walk_mut(&mut self, path: &str, visit: &mut impl FnMut(&str, &mut Value));
    /// Whether any string in it holds the text.
    fn mentions(&self, text: &str) -> bool;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().map(Json::text)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn at(&self, key: &str) -> &Value {
        match self.as_object().filter(|entries| entries.len() <= 8) {
            Some(entries) => entries.iter().find(|(name, _)| *name == key).map_or(&Value::Null, |(_, value)| value),
            None => &self[key],
        }
    }

    fn named(&self, name: &str) -> Option<&Value> {
        self.items().iter().rfind(|item| item.at("name") == name)
    }

    fn slot(&mut self, key: &str) -> &mut Value {
        if !self.is_object() {
            *self = Map::new().into();
        }
        &mut self[key]
    }

    fn list(&mut self) -> &mut Vec<Value> {
        match self {
            Value::Array(items) => items,
            other => {
                *other = Value::Array(Vec::new());
                other.list()
            }
        }
    }

    fn items_under(&mut self, key: &str) -> &mut [Value] {
        self.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn remove(&mut self, key: &str) -> Option<Value> {
        self.as_object_mut()?.shift_remove(key)
    }

    fn without(&self, key: &str) -> Value {
        self.entries().filter(|(name, _)| *name != key).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    fn retain_under(&mut self, key: &str, mut keep: impl FnMut(&str, &mut Value) -> bool) {
        let empty = match self.get_mut(key) {
            Some(Value::Object(entries)) => {
                entries.retain(|key, value| keep(key, value));
                entries.is_empty()
            }
            Some(Value::Array(items)) => {
                items.retain_mut(|item| keep(item.at("name").clone().text(), item));
                items.is_empty()
            }
            _ => false,
        };
        if empty {
            self.remove(key);
        }
    }

    fn each(&self, visit: &mut impl FnMut(&Value)) {
        visit(self);
        match self {
            Value::Object(entries) => entries.values().for_each(|value| value.each(visit)),
            Value::Array(items) => items.iter().for_each(|value| value.each(visit)),
            _ => {}
        }
    }

    fn each_mut(&mut self, visit: &mut impl FnMut(&mut Value)) {
        visit(self);
        match self {
            Value::Object(entries) => entries.values_mut().for_each(|value| value.each_mut(visit)),
            Value::Array(items) => items.iter_mut().for_each(|value| value.each_mut(visit)),
            _ => {}
        }
    }

    fn walk(&self, path: &str, visit: &mut impl FnMut(&str, &Value)) {
        walk(self, &mut path.to_owned(), visit);
    }

    fn walk_mut(&mut self, path: &str, visit: &mut impl FnMut(&str, &mut Value)) {
        walk_mut(self, &mut path.to_owned(), visit);
    }

    fn mentions(&self, text: &str) -> bool {
        let (finder, mut found) = (memchr::memmem::Finder::new(text), false);
        self.each(&mut |value| found = found || finder.find(value.text().as_bytes()).is_some());
        found
    }
}

/// The longest name that a path spells out. Longer ones would make a walk quadratic.
const MAX_NAME_BYTES: usize = 320;

/// The path of a field.
pub(crate) fn field(path: &str, key: &str) -> String {
    let mut path = path.to_owned();
    push_field(&mut path, key);
    path
}

/// The path of an item: by its name if it has one, which stays the same when others are removed.
pub(crate) fn item(path: &str, index: usize, value: &Value) -> String {
    let mut path = path.to_owned();
    push_item(&mut path, index, value);
    path
}

fn push_field(path: &mut String, key: &str) {
    let key = &key[..key.floor_char_boundary(MAX_NAME_BYTES)];
    match (path.is_empty(), key.bytes().any(|byte| matches!(byte, b'.' | b'/'))) {
        (_, true) => path.extend(["[", key, "]"]),
        (true, false) => path.push_str(key),
        (false, false) => path.extend([".", key]),
    }
}

fn push_item(path: &mut String, index: usize, value: &Value) {
    match value.at("name").as_str().filter(|name| name.len() <= MAX_NAME_BYTES) {
        Some(name) => path.extend(["[", name, "]"]),
        None => path.extend(["[", &index.to_string(), "]"]),
    }
}

fn walk(value: &Value, path: &mut String, visit: &mut impl FnMut(&str, &Value)) {
    visit(path, value);
    let length = path.len();
    for (key, value) in value.entries() {
        push_field(path, key);
        walk(value, path, visit);
        path.truncate(length);
    }
    for (index, value) in value.items().iter().enumerate() {
        push_item(path, index, value);
        walk(value, path, visit);
        path.truncate(length);
    }
}

fn walk_mut(value: &mut Value, path: &mut String, visit: &mut impl FnMut(&str, &mut Value)) {
    visit(path, value);
    let length = path.len();
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        push_field(path, key);
        walk_mut(value, path, visit);
        path.truncate(length);
    }
    for (index, value) in value.as_array_mut().into_iter().flatten().enumerate() {
        push_item(path, index, value);
        walk_mut(value, path, visit);
        path.truncate(length);
    }
}

/// Lays a patch over a value as Kubernetes does: maps by key, lists of named items by name.
pub(crate) fn merge(target: &mut Value, patch: &Value) {
    match patch {
        Value::Object(entries) => entries.iter().for_each(|(key, value)| merge(target.slot(key), value)),
        Value::Array(items) if items.iter().all(|item| item["name"].is_string()) => {
            let list = target.list();
            for item in items {
                match list.iter_mut().find(|existing| existing["name"] == item["name"]) {
                    Some(existing) => merge(existing, item),
                    None => list.push(item.clone()),
                }
            }
        }
        other => *target = other.clone(),
    }
}
