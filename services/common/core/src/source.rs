//! A production manifest: one workload, and the objects that it refers to.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Refusal,
    changes::distinct,
    json::Json,
    kinds::{self, Kind},
    labels, mask,
    memo::{Key, Memo},
    unfilled, yaml,
};

/// A production workload, and the objects that came with it. Credentials are masked as it is read, so that nothing
/// made from it can hold one.
#[derive(Debug, Clone)]
pub struct Source {
    pub(crate) kind: &'static Kind,
    pub(crate) workload: Arc<Value>,
    pub(crate) others: Arc<[Value]>,
    /// Stands for the text that it was read from.
    pub(crate) key: Key,
}

/// An object that a workload refers to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    /// Such as `v1`.
    pub api_version: String,
    /// Such as `ConfigMap`.
    pub kind: String,
    /// The object's name.
    pub name: String,
}

impl Reference {
    fn is(&self, object: &Value) -> bool {
        object["kind"] == *self.kind && object["metadata"]["name"] == *self.name
    }
}

/// The objects that the workloads in `objects` refer to and that are not among them: ConfigMaps and training runtimes.
pub fn missing_references(objects: &[Value]) -> Vec<Reference> {
    let mut wanted = distinct(objects.iter().flat_map(references));
    wanted.retain(|reference| !objects.iter().any(|object| reference.is(object)));
    wanted
}

fn references(object: &Value) -> Vec<Reference> {
    let mut found = Vec::from_iter(kinds::runtime_reference(object));
    object["spec"].each(&mut |value| {
        let names = CONFIG_MAP_REFERENCES.iter().filter_map(|key| value.at(key).at("name").as_str());
        found.extend(names.map(|name| Reference {
            api_version: "v1".into(),
            kind: "ConfigMap".into(),
            name: name.into(),
        }));
    });
    found
}

/// The fields of a pod that name a ConfigMap.
pub(crate) const CONFIG_MAP_REFERENCES: [&str; 3] = ["configMap", "configMapRef", "configMapKeyRef"];

impl Source {
    /// Reads a manifest. `workload`, as NAME or KIND/NAME, picks one of several.
    pub fn read(text: &str, workload: Option<&str>) -> Result<Self, Refusal> {
        static READ: Memo<Source> = Memo::new();
        let key = Key::of(text).and(&format!("{workload:?}"));
        READ.get_or_make(key, || Self::parse(text, workload, key))
    }

    fn parse(text: &str, workload: Option<&str>, key: Key) -> Result<Self, Refusal> {
        let mut objects = yaml::read(text)?;
        let (index, kind) = choose(&objects, workload)?;
        let mut workload = objects.swap_remove(index);
        if workload["metadata"]["labels"][labels::RUN].is_string() {
            return Err(Refusal::at(&title(&workload), "this is a preflight already; give the production manifest"));
        }
        // A runtime may itself refer to ConfigMaps.
        let mut others = Vec::new();
        let mut wanted = references(&workload);
        let subdomain = workload["spec"]["template"]["spec"]["subdomain"].as_str();
        wanted.extend(subdomain.map(|name| Reference {
            api_version: "v1".into(),
            kind: "Service".into(),
            name: name.into(),
        }));
        while let Some(reference) = wanted.pop() {
            if let Some(index) = objects.iter().position(|object| reference.is(object)) {
                others.push(objects.swap_remove(index));
                wanted.extend(others.last().map_or_default(references));
            }
        }
        // A Service that was meant for these pods under another name suggests that none has the right one.
        if subdomain.is_some() && !others.iter().any(|other| other["kind"] == "Service") {
            others.extend(
                objects.into_iter().find(|other| other["kind"] == "Service" && kinds::selects(other, &workload)),
            );
        }
        for object in others.iter_mut().chain([&mut workload]) {
            strip_export(object);
            mask::mask_object(object);
        }
        unfilled::check(&workload)?;
        Ok(Self { kind, workload: workload.into(), others: others.into(), key })
    }

    /// The workload, as KIND/NAME.
    pub fn title(&self) -> String {
        title(&self.workload)
    }

    pub(crate) fn name(&self) -> &str {
        name(&self.workload)
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.workload["metadata"]["namespace"].as_str()
    }

    pub(crate) fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        find(&self.others, kind, name)
    }

    /// The workload and what it refers to, as YAML, with credentials masked.
    pub fn manifest(&self) -> String {
        yaml::write([&*self.workload].into_iter().chain(&*self.others))
    }
}

pub(crate) fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
}

pub(crate) fn name(object: &Value) -> &str {
    let metadata = &object["metadata"];
    metadata["name"].as_str().unwrap_or(metadata["generateName"].text().trim_end_matches('-'))
}

pub(crate) fn title(object: &Value) -> String {
    format!("{}/{}", object["kind"].text(), name(object))
}

/// Removes what the API server and kubectl add to a live object. The last applied configuration is a second copy of it.
fn strip_export(object: &mut Value) {
    object.remove("status");
    object.retain_under("metadata", |key, _| {
        matches!(key, "name" | "generateName" | "namespace" | "labels" | "annotations")
    });
    object
        .slot("metadata")
        .retain_under("annotations", |key, _| key != "kubectl.kubernetes.io/last-applied-configuration");
}

pub(crate) fn choose(objects: &[Value], wanted: Option<&str>) -> Result<(usize, &'static Kind), Refusal> {
    let all: Vec<_> =
        objects.iter().enumerate().filter_map(|(index, object)| Some((index, Kind::of(object)?))).collect();
    let titles =
        |some: &[(usize, &Kind)]| some.iter().map(|(index, _)| title(&objects[*index])).collect::<Vec<_>>().join(", ");
    // An export lists a JobSet's Jobs beside it.
    let is_owned = |object: &Value| {
        let owns = |owner: &Value, other: &Value| owner["kind"] == other["kind"] && owner["name"] == name(other);
        object["metadata"]["ownerReferences"]
            .items()
            .iter()
            .any(|owner| all.iter().any(|(at, _)| owns(owner, &objects[*at])))
    };
    let fits = |object: &Value| match wanted {
        Some(wanted) => wanted == name(object) || wanted.eq_ignore_ascii_case(&title(object)),
        None => !is_owned(object),
    };
    let fitting: Vec<_> = all.iter().copied().filter(|(index, _)| fits(&objects[*index])).collect();
    match (fitting.as_slice(), wanted) {
        ([(index, _)], _) if name(&objects[*index]).is_empty() => {
            Err(Refusal::at("metadata.name", "the workload has no name"))
        }
        ([only], _) => Ok(*only),
        _ if all.is_empty() => Err(kinds::why_unsupported(objects)),
        ([], Some(wanted)) => {
            Err(Refusal::new(format!("there is no workload `{wanted}` in the input, which has {}", titles(&all))))
        }
        _ => {
            Err(Refusal::new(format!("the input has several workloads ({}); say which with --workload", titles(&all))))
        }
    }
}
