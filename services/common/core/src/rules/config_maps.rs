//! The source's ConfigMaps do not exist in the test namespace, so a preflight brings its own copies.

use serde_json::{Value, json};

use crate::{
    Source, changes::Notes, command::EditedFiles, json::Json, kinds::Role, source::CONFIG_MAP_REFERENCES, stop::Stop,
    template::NAME,
};

/// A ConfigMap of the source, as the preflight has it.
pub(super) struct Copy {
    /// Its name in the source.
    pub original: String,
    pub name: String,
    /// `data` and `binaryData`.
    pub contents: Value,
}

pub(super) fn copy(
    source: &Source,
    roles: &mut [Role],
    edited: &EditedFiles,
    notes: &mut Notes,
) -> Result<Vec<Copy>, Stop> {
    let (mut copies, mut missing) = (Vec::<Copy>::new(), None);
    for role in roles {
        role.template.walk_mut(&role.path, &mut |path, reference| {
            let is_reference =
                CONFIG_MAP_REFERENCES.iter().any(|key| path.strip_suffix(key).is_some_and(|rest| rest.ends_with('.')));
            let Some(original) = reference["name"].as_str().filter(|_| is_reference).map(str::to_owned) else { return };
            let index = copies.iter().position(|copy| copy.original == original).unwrap_or_else(|| {
                let mut contents = source.find("ConfigMap", &original).cloned().unwrap_or_else(|| {
                    missing.get_or_insert(original.clone());
                    json!({})
                });
                for ((_, key), text) in edited.iter().filter(|((map, _), _)| *map == original) {
                    *contents.slot("data").slot(key) = text.as_str().into();
                }
                let kept = contents.entries().filter(|(key, _)| matches!(key.as_str(), "data" | "binaryData"));
                let contents = Value::Object(kept.map(|(key, value)| (key.clone(), value.clone())).collect());
                copies.push(Copy { original, name: format!("{NAME}-{}", copies.len() + 1), contents });
                copies.len() - 1
            });
            notes.set(reference, path, "name", copies[index].name.as_str(), "the preflight brings its own copy");
        });
    }
    // Even an optional one may exist in production, and change what runs.
    match missing {
        Some(name) => Err(Stop::declined(
            format!("it uses the ConfigMap {name}, which is not in the input"),
            "Add the ConfigMap to the file as another document, or name the workload in a cluster as KIND/NAME.",
        )),
        None => Ok(copies),
    }
}
