//! Compares a candidate with what the rules make of its source.

use std::{collections::HashSet, ops::RangeInclusive, sync::Arc};

use serde_json::Value;

use super::violation;
use crate::{
    canonical,
    changes::{Notes, brief},
    glob,
    json::{Json, field, item},
    launcher::{GUARD_FILE, HARNESS_FILE, LAUNCHER_FILE, PLAN_FILE},
    mask::mask_object,
    quantity,
    rules::{Built, MAX_GRACE_SECONDS},
    settings::Timeouts,
    source::title,
    template::NAME,
    verdict::Finding,
};

/// The longest deadline or TTL that is accepted, unless a longer one was asked for. Each run gets its own anyway.
const MAX_SECONDS: u64 = 24 * 3600;

const EMPTY_BY_DEFAULT: [&str; 6] = ["status", "env", "resources", "securityContext", "args", "tolerations"];
/// Node labels that choose among kinds of hardware, of which the job might get a lesser one.
const CHOOSING_HARDWARE: &[&str] =
    &["*gpu*", "*tpu*", "*accelerator*", "*instance-*", "*machine-*", "*compute-class", "*nvidia.com/*", "*/arch"];

/// Finding codes, by a part of the path that differs. The first that fits applies.
const CODES: &[(&[&str], &str)] = &[
    (&[LAUNCHER_FILE.0, GUARD_FILE.0, PLAN_FILE, HARNESS_FILE, "[preflight"], "LAUNCHER_CHANGED"),
    (&[".image"], "IMAGE_CHANGED"),
    (&[".command", ".args", ".entrypoint", ".workingDir", ".lifecycle", ".env", ".data"], "COMMAND_CHANGED"),
    (
        &[".resources", ".nodeSelector", ".affinity", ".parallelism", ".completion", "eplicas", ".numOfHosts"],
        "SHAPE_CHANGED",
    ),
    (&[".securityContext", ".host", ".priority", ".tolerations", ".runtimeClass"], "MORE_PRIVILEGE"),
    (&["erviceAccount", ".namespace"], "WRONG_IDENTITY"),
    (&[".volume"], "STORAGE_SURVIVES"),
    (&[".backoffLimit", ".restartPolicy", "ailurePolicy", ".successPolicy", ".maxFailedIndexes"], "RETRIES"),
    (&["Seconds", ".suspend"], "UNBOUNDED"),
];

/// Returns the differences that are not harmless, and takes those that are into the preflight.
pub(super) fn reconcile(built: &mut Built, mut candidate: Vec<Value>, name: &str, timeouts: Timeouts) -> Vec<Finding> {
    let mut expected = built.template.render(name, timeouts);
    candidate.iter_mut().chain([&mut expected.workload]).for_each(canonical::omit_defaults);
    let mut read_fields = HashSet::new();
    expected.workload.each(&mut |value| read_fields.extend(value.at("fieldPath").as_str().map(str::to_owned)));
    let not_covered = &mut built.expectation.not_covered;
    let mut comparison = Comparison { findings: Vec::new(), notes: &mut built.notes, not_covered, read_fields };
    let mut unclaimed: Vec<&Value> = candidate.iter().collect();
    let template = Arc::make_mut(&mut built.template);
    let templates = template.dependents.iter_mut().chain([&mut template.workload]);
    for (expected, template) in expected.all().zip(templates) {
        match unclaimed.iter().position(|object| title(object) == title(expected)) {
            Some(index) => {
                let root = if expected["spec"]["clusterIP"].is_null() && expected["data"].is_null() {
                    String::new()
                } else {
                    title(expected)
                };
                comparison.compare(&root, expected, unclaimed.swap_remove(index), template);
            }
            None => {
                comparison.findings.push(violation("MISSING_OBJECT", &title(expected), "the candidate must have it"))
            }
        }
    }
    let extra = unclaimed
        .iter()
        .map(|object| violation("UNEXPECTED_OBJECT", &title(object), "the source does not call for it"));
    comparison.findings.into_iter().chain(extra).collect()
}

struct Comparison<'a> {
    findings: Vec<Finding>,
    notes: &'a mut Notes,
    not_covered: &'a mut Vec<String>,
    /// What pods read of themselves through the downward API.
    read_fields: HashSet<String>,
}

impl Comparison<'_> {
    /// `template` is `expected` with its placeholders still open.
    fn compare(&mut self, path: &str, expected: &Value, given: &Value, template: &mut Value) {
        match (expected, given) {
            _ if expected == given || is_equivalent(path, expected, given) => {}
            (Value::Object(_), Value::Object(_)) => {
                for (key, value) in expected.entries() {
                    self.compare(&field(path, key), value, &given[key], template.slot(key));
                }
                for (key, value) in given.entries().filter(|(key, _)| expected.get(key).is_none()) {
                    self.addition(path, key, value, template);
                }
            }
            (Value::Array(wanted), Value::Array(items)) if wanted.len() == items.len() => {
                for (index, ((wanted, given), template)) in wanted.iter().zip(items).zip(template.list()).enumerate() {
                    self.compare(&item(path, index, wanted), wanted, given, template);
                }
            }
            (Value::Array(wanted), Value::Array(items)) => {
                let same = wanted.iter().zip(items).take_while(|(wanted, given)| wanted == given).count();
                let longer = if items.len() > wanted.len() { items } else { wanted };
                let (place, odd) = (item(path, same, &longer[same]), &longer[same]);
                let (wanted, given) =
                    if items.len() > wanted.len() { (&Value::Null, odd) } else { (odd, &Value::Null) };
                self.differs(&place, wanted, given);
            }
            _ => self.differs(path, expected, given),
        }
    }

    fn addition(&mut self, path: &str, key: &str, value: &Value, template: &mut Value) {
        let place = field(path, key);
        let is_empty =
            value.as_object().is_some_and(serde_json::Map::is_empty) || value.as_array().is_some_and(Vec::is_empty);
        let is_default = is_empty && EMPTY_BY_DEFAULT.contains(&key) || key == "suspend" && *value == false;
        let text = value.as_str().filter(|text| !text.contains(NAME));
        let is_label = text.is_some_and(is_label_value);
        if value.is_object() && (place.ends_with("metadata.annotations") || place.ends_with("spec.nodeSelector")) {
            value.entries().for_each(|(inner, value)| self.addition(&place, inner, value, template.slot(key)));
        } else if path.ends_with("spec.nodeSelector") && is_label && !glob::any(CHOOSING_HARDWARE, key) {
            self.notes.set(template, path, key, value.clone(), "the candidate's author narrowed where it runs");
            self.not_covered.push(format!("nodes without the label {key}={}, which the job may use too", value.text()));
        } else if (path.ends_with("metadata.labels") && is_label
            || path.ends_with("metadata.annotations") && text.is_some())
            && self.only_describes(path, key)
        {
            let reason = "the candidate's author added it, and it changes nothing that runs";
            self.notes.set(template, path, key, value.clone(), reason);
        } else if !is_default {
            self.differs(&place, &Value::Null, value);
        }
    }

    /// A prefix marks a key that some controller acts on. Any key counts if a pod reads it.
    fn only_describes(&self, path: &str, key: &str) -> bool {
        let is_plain =
            !key.contains('/') && key != "job-name" && key != "controller-uid" || key.starts_with("app.kubernetes.io/");
        let all = format!("metadata.{}", path.rsplit('.').next().unwrap_or_default());
        is_plain && !self.read_fields.contains(&all) && !self.read_fields.contains(&format!("{all}['{key}']"))
    }

    fn differs(&mut self, path: &str, expected: &Value, given: &Value) {
        let code = CODES
            .iter()
            .find(|(parts, _)| parts.iter().any(|part| path.contains(part)))
            .map_or("UNEXPLAINED_CHANGE", |(_, code)| code);
        let mut masked = given.clone();
        mask_object(&mut masked);
        let given = if path.ends_with(".value") && !given.is_null() { &Value::from("another value") } else { &masked };
        let what = match (expected, given) {
            (Value::Null, _) => format!("`{}` is not in the source", brief(given)),
            (_, Value::Null) => format!("`{}` is missing", brief(expected)),
            (Value::String(expected), Value::String(given))
                if expected.split_whitespace().eq(given.split_whitespace()) =>
            {
                "its blanks or line ends differ".to_owned()
            }
            (Value::String(expected), Value::String(given)) => {
                let (expected, given) = (where_it_parts(expected, given), where_it_parts(given, expected));
                format!("it has `{}` where `{}` belongs", brief(&given.into()), brief(&expected.into()))
            }
            _ if let Some(range) = allowed_seconds(path, expected) => {
                format!("it is `{}`, and must be from {} to {}", brief(given), range.start(), range.end())
            }
            _ => format!("it is `{}`, and must be `{}`", brief(given), brief(expected)),
        };
        self.findings.push(violation(code, path, what));
    }
}

/// Whether two values differ in nothing that a run would show. The expected one is what runs.
fn is_equivalent(path: &str, expected: &Value, given: &Value) -> bool {
    let is_amount = [".resources.limits", ".resources.requests", ".sizeLimit"].iter().any(|part| path.contains(part));
    match allowed_seconds(path, expected) {
        Some(range) => given.as_u64().is_some_and(|seconds| range.contains(&seconds)),
        None if is_amount => quantity::billionths(expected).is_some_and(|it| quantity::billionths(given) == Some(it)),
        None => given.is_null() && path.ends_with("metadata.namespace"),
    }
}

/// What a deadline, a TTL or a grace period may be.
fn allowed_seconds(path: &str, expected: &Value) -> Option<RangeInclusive<u64>> {
    let (least, most) = match path.rsplit('.').next()? {
        "activeDeadlineSeconds" => (1, MAX_SECONDS),
        "ttlSecondsAfterFinished" => (0, MAX_SECONDS),
        "terminationGracePeriodSeconds" => (0, MAX_GRACE_SECONDS),
        _ => return None,
    };
    Some(least..=most.max(expected.as_u64()?))
}

fn is_label_value(text: &str) -> bool {
    let inner = ['-', '_', '.'];
    text.len() <= 63
        && text.trim_matches(inner) == text
        && text.chars().all(|c| c.is_ascii_alphanumeric() || inner.contains(&c))
}

/// The words of a text from where it first differs from another to where it last does.
fn where_it_parts<'a>(text: &'a str, other: &str) -> &'a str {
    let words = |text: &'a str| text.split_inclusive(char::is_whitespace);
    let same = |(ours, theirs): &(&str, &str)| ours == theirs;
    let start: usize =
        words(text).zip(other.split_inclusive(char::is_whitespace)).take_while(same).map(|(word, _)| word.len()).sum();
    let ends = words(&text[start..]).rev().zip(other[start..].split_inclusive(char::is_whitespace).rev());
    &text[start..text.len() - ends.take_while(same).map(|(word, _)| word.len()).sum::<usize>()]
}
