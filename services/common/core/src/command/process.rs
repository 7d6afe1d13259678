//! A container as the process that it starts, and back.

use std::collections::BTreeMap;

use preflight_shell::{EnvValue, Process, join};
use serde_json::Value;

use crate::{Source, json::Json, kinds::Role, pod, stop::Stop};

/// Variables that the Job controller and GKE add, which a command may name as `$(NAME)`.
const INJECTED: [&str; 3] = ["JOB_COMPLETION_INDEX", "TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES"];

/// The edited files of ConfigMaps, by the map's name and the file's key.
pub(crate) type EditedFiles = BTreeMap<(String, String), String>;

/// A container's process, with the origin of each part.
pub(crate) struct Started {
    pub process: Process,
    /// Where in `process.env` the container's own `env` begins.
    first_own: usize,
    /// The ConfigMap and key of each of `process.files`.
    origins: Vec<(String, String)>,
}

impl Started {
    pub fn of(container: &Value, role: &Role, source: &Source) -> Self {
        let data = |reference: &Value| {
            source.find("ConfigMap", reference["name"].text()).map_or(&Value::Null, |map| &map["data"])
        };
        let mut env: Vec<_> = INJECTED.iter().map(|name| ((*name).to_owned(), EnvValue::Unknown)).collect();
        for from in container["envFrom"].items() {
            let entries = data(&from["configMapRef"]).entries();
            env.extend(
                entries.map(|(key, value)| {
                    (format!("{}{key}", from["prefix"].text()), EnvValue::Fixed(value.text().into()))
                }),
            );
        }
        let first_own = env.len();
        for variable in container["env"].items() {
            let mapped = &variable.at("valueFrom")["configMapKeyRef"];
            let supplied = pod::referenced_key(variable).and_then(|key| role.supplied.get(key)?.production.as_deref());
            let value = match data(mapped)[mapped["key"].text()].as_str().or(supplied) {
                Some(known) => EnvValue::Fixed(known.into()),
                None if variable.at("valueFrom").is_object() => EnvValue::Unknown,
                None => EnvValue::Literal(variable.at("value").text().into()),
            };
            env.push((variable.at("name").text().to_owned(), value));
        }

        let (mut files, mut origins) = (Vec::new(), Vec::new());
        for mount in container["volumeMounts"].items() {
            let Some(map) =
                role.template["spec"]["volumes"].named(mount["name"].text()).map(|volume| &volume["configMap"])
            else {
                continue;
            };
            for (key, text) in data(map).entries() {
                let Some(path) = mounted_at(key, map, mount) else { continue };
                files.push((path, text.text().to_owned()));
                origins.push((map["name"].text().to_owned(), key.clone()));
            }
        }
        let argv = container["command"].texts().chain(container["args"].texts()).map(str::to_owned).collect();
        Self {
            process: Process { argv, env, files, directory: container["workingDir"].text().to_owned() },
            first_own,
            origins,
        }
    }

    /// Writes an edited process's variables and files back. Its arguments are left to [`set_command`].
    pub fn write_back(&self, edited: &Process, container: &mut Value, files: &mut EditedFiles) -> Result<(), Stop> {
        for (variable, (_, value)) in container.items_under("env").iter_mut().zip(&edited.env[self.first_own..]) {
            if let EnvValue::Literal(text) = value
                && variable.at("value").text() != &**text
            {
                *variable.slot("value") = Value::from(&**text);
            }
        }
        let changed =
            self.origins.iter().zip(&self.process.files).zip(&edited.files).filter(|((_, old), new)| old != new);
        for ((origin, _), (path, text)) in changed {
            if files.insert(origin.clone(), text.clone()).is_some_and(|other| other != *text) {
                let message = format!("two containers run {path} in ways that need different edits");
                return Err(Stop::declined(message, "Give each container a script of its own."));
            }
        }
        Ok(())
    }
}

/// The variables that read a number of replicas, where the preflight has fewer.
pub(crate) fn relabelled(container: &Value, role: &Role) -> Vec<String> {
    let differs = |variable: &&Value| {
        let label = pod::referenced_key(variable).and_then(|key| role.supplied.get(key));
        label.is_some_and(|label| label.production.as_ref().is_some_and(|count| *count != role.groups.to_string()))
    };
    container["env"].items().iter().filter(differs).map(|variable| variable["name"].text().to_owned()).collect()
}

fn mounted_at(key: &str, map: &Value, mount: &Value) -> Option<String> {
    let name = match map["items"].items() {
        [] => key,
        items => items.iter().find(|item| item["key"] == key)?["path"].text(),
    };
    match mount["subPath"].text() {
        "" => Some(join(mount["mountPath"].text(), name)),
        part => (part == name).then(|| join("", mount["mountPath"].text())),
    }
}

/// Gives a container its edited argument list, behind `prefix`, parted between `command` and `args` as it was.
pub(crate) fn set_command(container: &mut Value, prefix: &[&str], mut argv: Vec<String>) {
    let (command, args) = (container["command"].items().len(), container["args"].items().len());
    let length = prefix.len() + if args == 0 { argv.len() } else { command.min(argv.len()) };
    argv.splice(..0, prefix.iter().map(|word| (*word).to_owned()));
    // With no `command`, the image's entry point must still come first.
    let args = argv.split_off(if command == 0 { 0 } else { length });
    if command > 0 {
        *container.slot("command") = argv.into();
    }
    if args.is_empty() {
        container.remove("args");
    } else {
        *container.slot("args") = args.into();
    }
}
