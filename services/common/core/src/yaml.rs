//! YAML as kubectl reads it.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::Options;

use crate::{Refusal, json::Json};

/// The most that is read of any input, in bytes. The API server takes no larger request.
pub const MAX_BYTES: usize = 3 << 20;
/// Keys and values, counting each use of an anchor.
const MAX_NODES: usize = 200_000;
const MAX_DEPTH: usize = 48;

/// The text of a file, in UTF-8 or the encoding that its byte order mark names.
pub fn decode(bytes: &[u8]) -> Result<String, Refusal> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Refusal::new("the input is not text: save it as UTF-8, or as UTF-16 with a byte order mark")),
    }
}

/// The objects in YAML or JSON documents, with lists flattened and null fields left out.
pub fn read(text: &str) -> Result<Vec<Value>, Refusal> {
    // kubectl prints several objects as JSON with nothing between them.
    let text: Cow<'_, str> = match bounded(text)?.starts_with('{') {
        true => text.replace("\r\n", "\n").replace("}\n{", "}\n---\n{").into(),
        false => text.into(),
    };
    let documents: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(&text, options()).map_err(|error| refusal(&text, &error))?;
    let mut objects = Vec::new();
    for (index, mut document) in documents.into_iter().enumerate().filter(|(_, document)| !document.is_null()) {
        drop_nulls(&mut document);
        flatten(document, index + 1, &mut objects)?;
    }
    Ok(objects)
}

/// One document of a format of our own.
pub fn read_as<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    serde_saphyr::from_str_with_options(bounded(text)?, options()).map_err(|error| Refusal::new(error.to_string()))
}

/// The objects as YAML documents.
pub fn write<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    let mut text = String::new();
    for object in objects {
        if !text.is_empty() {
            text.push_str("---\n");
        }
        let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, min_fold_chars: usize::MAX };
        serde_saphyr::to_fmt_writer_with_options(&mut text, object, options).expect("JSON values have a YAML form");
    }
    text
}

fn bounded(text: &str) -> Result<&str, Refusal> {
    if text.len() > MAX_BYTES {
        return Err(Refusal::new(format!("the input is larger than {} MiB", MAX_BYTES >> 20)));
    }
    Ok(text)
}

fn options() -> Options {
    serde_saphyr::options! {
        legacy_octal_numbers: true,
        // A snippet could show a credential.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: 2 * MAX_BYTES,
        },
    }
}

fn refusal(text: &str, error: &serde_saphyr::Error) -> Refusal {
    let line = error.location().and_then(|place| text.lines().nth((place.line() as usize).saturating_sub(1)));
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    Refusal::new(match error {
        serde_saphyr::Error::Budget { .. } => {
            format!(
                "the input is past the limit of {MAX_NODES} YAML nodes, {MAX_DEPTH} deep, with anchors expanded: {message}"
            )
        }
        _ if line.is_some_and(|line| line.contains("{{") || line.contains("{%")) || text.contains("{{-") => {
            format!("the input is an unrendered template, so render it first, as with `helm template`: {message}")
        }
        _ => format!("the input is not valid YAML: {message}"),
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn flatten(mut object: Value, document: usize, objects: &mut Vec<Value>) -> Result<(), Refusal> {
    if object["kind"].text().ends_with("List") {
        let items = std::mem::take(object.slot("items").list());
        return items.into_iter().try_for_each(|item| flatten(item, document, objects));
    }
    if let Some(missing) = ["kind", "apiVersion"].into_iter().find(|key| object[key].text().is_empty()) {
        return Err(Refusal::new(format!("document {document} is not a Kubernetes object: it has no `{missing}`")));
    }
    objects.push(object);
    Ok(())
}
