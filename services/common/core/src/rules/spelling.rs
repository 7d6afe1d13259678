//! What the source spells out in any of its strings: buckets, its hosts' names, and the labels of its controller.

use regex::Regex;
use serde_json::Value;

use super::{config_maps::Copy, demands};
use crate::{
    Source,
    changes::{Notes, distinct},
    command::live_lines,
    expectation::Removal,
    json::Json,
    kinds::{Frame, NAMESPACE, Rename, Role},
    mask::REDACTED,
    pod,
    settings::Operator,
    stop::Stop,
    storage::{BUCKET, BUCKET_STAND_IN},
    template::NAME,
};

/// Variables that get the preflight's name where they hold the job's, or its Service's.
pub(super) const NAMING_THE_JOB: [&str; 4] = ["JOBSET_NAME", "*SERVICE_NAME", "*SUBDOMAIN", "HEADLESS_*"];

pub(super) fn rewrite(
    frame: &mut Frame,
    roles: &mut [Role],
    maps: &mut [Copy],
    renames: &[Rename],
    source: &Source,
    operator: &Operator,
    notes: &mut Notes,
) -> Result<(), Stop> {
    let mut astray = None;
    let mut hosts: Vec<(&Rename, Option<Regex>)> = renames.iter().map(|rename| (rename, None)).collect();
    let mut respell = |path: &str, value: &mut Value| {
        let Value::String(text) = value else { return };
        if path.ends_with(".image") || path.ends_with(".name") {
            return;
        }
        // By now the words of a command have other places than in the source.
        let in_command =
            path.rsplit_once('[').and_then(|(list, _)| list.strip_suffix(".command").or(list.strip_suffix(".args")));
        let command = in_command.map(|container| format!("{container}.command"));
        let path = command.as_deref().unwrap_or(path);
        if text.contains("://") && BUCKET.is_match(text) {
            replace(text, &BUCKET, BUCKET_STAND_IN, path, "production storage is neither read nor written", notes);
            notes.removals.push(Removal::Directory(BUCKET_STAND_IN.trim_end_matches('/').to_owned()));
        }
        for (rename, compiled) in &mut hosts {
            if text.contains(&rename.hint) {
                *compiled = compiled.take().or_else(|| Regex::new(&rename.pattern).ok());
                let replacement = rename.replacement.replace(NAMESPACE, &operator.namespace);
                compiled.iter().for_each(|host| {
                    astray = astray.take().or_else(|| in_another_namespace(text, host, source));
                    replace(text, host, &replacement, path, "the preflight's hosts have names of their own", notes)
                });
            }
        }
        demands::relax(text, path, notes);
        if text.contains(REDACTED) {
            notes.change(path, "a credential", REDACTED, "no credential goes into a preflight");
            notes.removals.push(Removal::Credential(REDACTED.to_owned()));
        }
    };
    for role in roles.iter_mut() {
        role.template.walk_mut(&role.path, &mut respell);
        role.fields.walk_mut(role.path.trim_end_matches(".template"), &mut respell);
    }
    for map in maps {
        map.contents.walk_mut(&format!("ConfigMap[{}]", map.original), &mut respell);
    }
    if let Frame::JobSet(spec) | Frame::Ray(spec) | Frame::Mpi(spec) = frame {
        spec.walk_mut("spec", &mut respell);
    }
    roles.iter_mut().for_each(|role| fill_in(role, source, notes));
    astray.map_or(Ok(()), Err)
}

/// Renaming would mend such an address, which in production reaches none of the job's pods.
fn in_another_namespace(text: &str, host: &Regex, source: &Source) -> Option<Stop> {
    let own = source.namespace()?;
    let live = live_lines(text).flat_map(|line| host.find_iter(line));
    let mut namespaces = live.filter_map(|found| found.as_str().rsplit_once(".svc")?.0.rsplit('.').next());
    let other = namespaces.find(|namespace| *namespace != own)?;
    Some(Stop::declined(
        format!("it names its hosts as if they were in the namespace {other}, but the job is in {own}"),
        "Correct the address, or leave its namespace out.",
    ))
}

fn replace(text: &mut String, pattern: &Regex, replacement: &str, path: &str, reason: &str, notes: &mut Notes) {
    for found in distinct(pattern.find_iter(text).map(|found| found.as_str())) {
        notes.change(path, found, pattern.replace(found, replacement).as_ref(), reason);
    }
    *text = pattern.replace_all(text, replacement).into_owned();
}

/// Variables that read a label of the source's controller, or that just hold the name of the job or its Service.
fn fill_in(role: &mut Role, source: &Source, notes: &mut Notes) {
    let subdomain = role.template["spec"]["subdomain"].clone();
    let supplied = &role.supplied;
    pod::each_container(&mut role.template, &role.path, |path, container| {
        let may_change = |variable: &&Value| {
            let value = variable.at("value");
            !value.is_string() || *value == subdomain || value == source.name()
        };
        for variable in container["env"].items().iter().filter(may_change).cloned().collect::<Vec<_>>() {
            let (name, value) = (variable["name"].text(), &variable["value"]);
            let names_job = crate::glob::any(&NAMING_THE_JOB, name)
                && value.is_string()
                && (*value == subdomain || value == source.name());
            let (setting, from, reason) =
                match pod::referenced_key(&variable).and_then(|key| Some((key, supplied.get(key)?.setting.clone()?))) {
                    Some((key, setting)) => (setting, key, "the source's controller supplied this label"),
                    None if names_job => {
                        (pod::literal(NAME), value.text(), "the preflight's hosts have names of their own")
                    }
                    None => continue,
                };
            pod::set_env(container, name, &setting);
            notes.change(
                &format!("{path}.env[{name}]"),
                from,
                pod::referenced_key(&setting).unwrap_or(setting["value"].text()),
                reason,
            );
        }
    });
}
