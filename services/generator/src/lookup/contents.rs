//! What two preflights' manifests differ in, in the terms in which people write jobs.

use std::collections::{BTreeMap, BTreeSet};

use preflight_core::{
    json::Json,
    labels,
    launcher::{GUARD_FILE, LAUNCHER_FILE, PLAN_FILE},
    mask::mask_object,
    yaml,
};
use preflight_proto::v1::Preflight;
use serde_json::Value;

/// Where a fact is found, in the order in which differences are told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Setting,
    Word,
    Variable,
    File,
    Resource,
    NodeSelector,
    Launcher,
}

/// By place and name, the values that a manifest gives, in any of its containers.
#[derive(Debug, Default)]
pub(super) struct Contents(BTreeMap<(Place, String), BTreeSet<String>>);

/// One thing that differs.
pub(super) enum Difference {
    Value { what: String, theirs: String, ours: String },
    Other(String),
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Contents {
    pub(super) fn of(preflight: &Preflight) -> Self {
        let mut contents = Self::default();
        let mut objects = yaml::read(&preflight.manifest).unwrap_or_default();
        // The library may have given the preflight another name than its objects have.
        let own_name = objects.last().map_or_default(|workload| text(&workload["metadata"]["name"]));
        for object in &mut objects {
            let files = object.as_object_mut().and_then(|object| object.remove("data")).unwrap_or_default();
            // The plan follows from the rest of the manifest.
            for (name, file) in files.entries().filter(|(name, _)| *name != PLAN_FILE) {
                match [LAUNCHER_FILE.0, GUARD_FILE.0].contains(&name.as_str()) {
                    true => contents.add(Place::Launcher, "", text(file)),
                    false => contents.add(Place::File, name, text(file)),
                }
            }
            mask_object(object);
            contents.visit(object, &own_name);
        }
        contents
    }

    fn add(&mut self, place: Place, name: &str, value: String) {
        self.0.entry((place, name.to_owned())).or_default().insert(value);
    }

    fn visit(&mut self, value: &Value, own_name: &str) {
        let plain = |value: &Value| text(value).replace(own_name, "NAME");
        let is_shape =
            |key: &str| [labels::TPU_ACCELERATOR, labels::TPU_TOPOLOGY, labels::GPU_ACCELERATOR].contains(&key);
        for (key, label) in value["nodeSelector"].entries().filter(|(key, _)| !is_shape(key)) {
            self.add(Place::NodeSelector, key, text(label));
        }
        for container in value["initContainers"].items().iter().chain(value["containers"].items()) {
            let command: Vec<_> =
                container["command"].items().iter().chain(container["args"].items()).map(plain).collect();
            self.read_command(&command.join(" "));
            for variable in container["env"].items() {
                let given = variable.get("value").or(variable.get("valueFrom")).map(plain);
                self.add(Place::Variable, &text(&variable["name"]), given.unwrap_or_default());
            }
            let amounts = container["resources"].entries().flat_map(|(_, amounts)| amounts.entries());
            for (resource, amount) in
                amounts.filter(|(it, _)| ![labels::TPU_RESOURCE, labels::GPU_RESOURCE].contains(&it.as_str()))
            {
                self.add(Place::Resource, resource, text(amount));
            }
        }
        value
            .items()
            .iter()
            .chain(value.entries().map(|(_, field)| field))
            .for_each(|inner| self.visit(inner, own_name));
    }

    /// By words alone: this only describes, and decides nothing.
    fn read_command(&mut self, command: &str) {
        let mut words = command.split_whitespace().filter(|word| *word != "\\").peekable();
        while let Some(word) = words.next() {
            let is_value = |next: &&str| word.starts_with("--") && !next.starts_with(['-', '|', '&', '>', ';']);
            match word.split_once('=').or_else(|| Some((word, words.next_if(is_value)?))) {
                Some((name, value)) => self.add(Place::Setting, name, value.to_owned()),
                None => self.add(Place::Word, "", word.to_owned()),
            }
        }
    }

    /// How a stored preflight differs from this, the job's own.
    pub(super) fn differences(&self, stored: &Self) -> Vec<Difference> {
        let none = BTreeSet::new();
        let keys: BTreeSet<_> = self.0.keys().chain(stored.0.keys()).collect();
        let describe = |key @ (place, name): &(Place, String)| {
            let [theirs, ours] = [stored, self].map(|contents| contents.0.get(key).unwrap_or(&none));
            let only = |these: &BTreeSet<String>, those| these.difference(those).cloned().collect::<Vec<_>>().join(" ");
            let value = |what| Difference::Value { what, theirs: only(theirs, ours), ours: only(ours, theirs) };
            (theirs != ours).then(|| match place {
                Place::Setting => value(name.clone()),
                Place::Word => value("the rest of the command".to_owned()),
                Place::Variable => value(format!("variable {name}")),
                Place::Resource => value(format!("resource {name}")),
                Place::NodeSelector => value(format!("node selector {name}")),
                Place::File => Difference::Other(format!("mounted file {name} differs")),
                Place::Launcher => Difference::Other("another version of Preflight made it".to_owned()),
            })
        };
        keys.into_iter().filter_map(describe).collect()
    }
}
