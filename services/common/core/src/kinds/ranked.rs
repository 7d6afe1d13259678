//! What PyTorchJob, Volcano's Job and LeaderWorkerSet share: pods in a few roles, numbered in one sequence.

use serde_json::{Value, json};

use super::{Frame, Injection, Reader, Rename, Role, Slice, jobset::LABELS, measure::measure};
use crate::{Refusal, json::Json, pod, shape::Shape, source, stop::Stop, template::NAME};

const JOB_INDEX: &str = "JOB_COMPLETION_INDEX";

/// A gang that becomes one Indexed Job if its roles' pods are alike, and else a JobSet with a Job for each pod.
pub(super) struct Ranked {
    pub shape: Shape,
    pub roles: Vec<Role>,
    /// The source's roles, by name and size, in the order of their ranks.
    parts: Vec<(String, u32)>,
}

impl Ranked {
    /// Each role has one group. With `apart`, roles that are alike are not merged.
    pub fn new(mut roles: Vec<Role>, apart: bool, reader: &mut Reader<'_>) -> Result<Self, Refusal> {
        roles.retain(|role| role.size > 0);
        let parts = roles.iter().map(|role| (role.name.clone(), role.size)).collect();
        let essence = |role: &Role| {
            let mut spec = role.template["spec"].clone();
            spec.remove("restartPolicy");
            spec.items_under("containers")
                .iter_mut()
                .for_each(|container| drop((container.remove("name"), container.remove("ports"))));
            (spec, role.template["metadata"]["annotations"].clone())
        };
        if !apart && roles.len() > 1 && roles.iter().all(|role| essence(role) == essence(&roles[0])) {
            for role in roles.split_off(1) {
                reader.notes.change(
                    &role.path,
                    role.size,
                    Value::Null,
                    "its pods are like the first role's, and join them in one Job",
                );
                roles[0].size += role.size;
            }
        }
        if roles.len() > 1 {
            roles.iter_mut().for_each(|role| (role.groups, role.size) = (role.size, 1));
        }
        let shape = measure(&mut roles, reader)?;
        Ok(Self { shape, roles, parts })
    }

    fn merged(&self) -> bool {
        self.roles.len() == 1
    }

    pub fn size(&self) -> u32 {
        self.roles.iter().map(Role::pods).sum()
    }

    /// The setting of a variable that holds a pod's place in the whole gang.
    pub fn rank(&self) -> Value {
        if self.merged() { pod::completion_index() } else { pod::annotation(&format!("{LABELS}job-global-index")) }
    }

    /// The same for its place in its role, where roles are kept apart.
    pub fn index(&self) -> Value {
        if self.merged() { pod::completion_index() } else { pod::annotation(&format!("{LABELS}job-index")) }
    }

    /// The address of a pod, by its role's place among the source's and its own place in the role.
    pub fn host(&self, part: usize, index: u32) -> String {
        if self.merged() {
            format!("{NAME}-{}.{NAME}", self.parts[..part].iter().map(|(_, size)| size).sum::<u32>() + index)
        } else {
            format!("{NAME}-{}-{index}-0.{NAME}", self.parts[part].0)
        }
    }

    /// The names of the source's roles, each with its pods' addresses.
    pub fn hosts(&self) -> impl Iterator<Item = (&str, Vec<String>)> {
        let addresses = |part, size| (0..size).map(|index| self.host(part, index)).collect();
        self.parts.iter().enumerate().map(move |(part, (name, size))| (name.as_str(), addresses(part, *size)))
    }

    /// Gives every pod variables of the controller's.
    pub fn supply(&mut self, variables: &[(String, Value)], how: Injection, reader: &mut Reader<'_>) {
        self.roles.iter_mut().for_each(|role| role.supply(&mut reader.notes, variables, how));
    }

    /// Declines a script that takes its rank from its host's name, unless the names keep their numbers. Those of a
    /// source's roles each start at 0, unless they are `in_sequence`.
    pub fn check_host_numbers(&self, in_sequence: bool, reader: &mut Reader<'_>) {
        // As part of a longer word, it only names a file.
        let is_read =
            || ['=', ' ', '"', '(', '+'].iter().any(|before| reader.mentions(&format!("{before}${{HOSTNAME##*-}}")));
        if self.parts.len() > 1 && !(in_sequence && self.merged()) && is_read() {
            reader.stop(Stop::declined(
                "it takes a number from its hosts' names, and a preflight's are numbered differently",
                "Use the variable in which the job's controller gives each pod its rank.",
            ));
        }
    }

    /// `hosts` are pods' names in the source, each with its address.
    pub fn finish(mut self, hosts: &[(String, String)], reader: &mut Reader<'_>) -> Slice {
        // Production's pods are no Job's, and so lack what a Job would fill in.
        // To Python, though, empty is not the same as unset.
        let is_spelled = |forms: &[&str]| forms.iter().any(|form| reader.mentions(&form.replace('@', JOB_INDEX)));
        if is_spelled(&["$@", "${@}", "${@:", "$(@)"]) && !is_spelled(&["'@'", "\"@\""]) {
            for role in &mut self.roles {
                pod::each_container(&mut role.template, &role.path, |path, container| {
                    if container["env"].named(JOB_INDEX).is_none() {
                        pod::set_env(container, JOB_INDEX, &pod::literal(""));
                        let reason = "the source's controller does not set it";
                        reader.notes.change(&format!("{path}.env[{JOB_INDEX}]"), Value::Null, "", reason);
                    }
                });
            }
        }
        let service = regex::escape(source::name(reader.workload));
        let rename = |(name, address): &(String, String)| Rename {
            hint: name.clone(),
            pattern: format!(
                r"(^|[^A-Za-z0-9-]){}(?:\.{service})?(?:\.[a-z0-9-]+\.svc(?:\.cluster\.local)?)?(?-u:\b)",
                regex::escape(name)
            ),
            replacement: format!("${{1}}{address}"),
        };
        let frame = if self.merged() { Frame::Job(NAME.to_owned()) } else { Frame::JobSet(json!({})) };
        Slice { shape: self.shape, frame, roles: self.roles, renames: hosts.iter().map(rename).collect() }
    }
}

/// A list of variables, from names and settings.
pub(super) fn variables<const N: usize>(pairs: [(&str, Value); N]) -> Vec<(String, Value)> {
    pairs.into_iter().map(|(name, setting)| (name.to_owned(), setting)).collect()
}
