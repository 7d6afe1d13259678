//! How far each stored preflight is from a job's own, and what differs.

use std::{cmp::Reverse, collections::BTreeSet};

use preflight_core::recipe::repository;
use preflight_proto::v1::{Entry, Match, Shape};
use preflight_store::entry;

use super::{
    contents::{Contents, Difference},
    names_model,
};

/// Each detail counts for one, and all of them together for less than another tag.
const MOST_DETAILS: usize = 9;
const MAX_VALUE_BYTES: usize = 200;

/// A stored preflight, compared with the job.
pub(super) struct Near {
    pub entry: Entry,
    exact: bool,
    /// How much less the stored pass says about the job.
    distance: u32,
    differences: Vec<String>,
    /// The pairs of values that have been told.
    told: BTreeSet<(String, String)>,
}

impl Near {
    /// By all that a list of entries shows.
    pub(super) fn new(job: &Entry, stored: Entry) -> Self {
        let exact = job.preflight.is_some() && entry::fingerprint(&stored) == entry::fingerprint(job);
        let mut near =
            Self { entry: Entry::default(), exact, distance: 0, differences: Vec::new(), told: BTreeSet::new() };
        if !exact {
            near.compare_shapes([&stored, job].map(|entry| entry.shape.clone().unwrap_or_default()));
            near.compare_programs(job, &stored);
        }
        Self { entry: stored, ..near }
    }

    fn compare(&mut self, weight: u32, what: &str, theirs: &str, ours: &str) {
        let shown = |value: &str| match value.split_at(value.floor_char_boundary(MAX_VALUE_BYTES)) {
            ("", _) => "none".to_owned(),
            (start, rest) => format!("{start}{}", if rest.is_empty() { "" } else { "…" }),
        };
        if theirs != ours {
            self.distance += weight;
            self.differences.push(format!("{what} is {}; the job has {}", shown(theirs), shown(ours)));
            self.told.insert((theirs.to_owned(), ours.to_owned()));
        }
    }

    fn compare_shapes(&mut self, [theirs, ours]: [Shape; 2]) {
        self.compare(80, "accelerator", &theirs.accelerator, &ours.accelerator);
        let scale = |shape: &Shape| shape.hosts_per_slice.saturating_mul(shape.chips_per_host).max(1).ilog2();
        let weight = 35 + scale(&theirs).abs_diff(scale(&ours));
        if theirs.topology == ours.topology {
            let size = |shape: &Shape| format!("{} hosts of {} chips", shape.hosts_per_slice, shape.chips_per_host);
            self.compare(weight, "slice", &size(&theirs), &size(&ours));
        } else {
            self.compare(weight, "topology", &theirs.topology, &ours.topology);
        }
    }

    /// Of a job with no preflight, at most its image and program are known.
    fn compare_programs(&mut self, job: &Entry, stored: &Entry) {
        let is_whole = job.preflight.is_some();
        if !job.images.is_empty() {
            let alike = stored.images.iter().map(|it| repository(it)).eq(job.images.iter().map(|it| repository(it)));
            self.compare(if alike { 20 } else { 50 }, "image", &stored.images.join(", "), &job.images.join(", "));
        }
        let keys: BTreeSet<_> = stored.features.keys().filter(|_| is_whole).chain(job.features.keys()).collect();
        for key in keys {
            let weight = match key.as_str() {
                "recipe" | "program" => 80,
                key if names_model(key) => 40,
                _ => 10,
            };
            let [theirs, ours] = [stored, job].map(|entry| entry.features.get(key).map_or("", String::as_str));
            self.compare(weight, key, theirs, ours);
        }
        if is_whole {
            self.compare(1, "steps", &stored.steps.to_string(), &job.steps.to_string());
        } else {
            self.differences.push("the job has no preflight of its own, so its settings were not compared".to_owned());
        }
    }

    /// Whether the manifests are worth comparing. Those of two programs differ in everything.
    pub(super) fn wants_details(&self, job: &Entry) -> bool {
        !self.exact && job.preflight.is_some() && self.entry.features.get("program") == job.features.get("program")
    }

    pub(super) fn add_details(&mut self, job: &Contents, stored: &Contents) {
        let mut details = job.differences(stored);
        details.retain(|it| !matches!(it, Difference::Value { theirs, ours, .. } if self.told.contains(&(theirs.clone(), ours.clone()))));
        let others = details.split_off(details.len().min(MOST_DETAILS)).len();
        for detail in details {
            match detail {
                Difference::Value { what, theirs, ours } => self.compare(1, &what, &theirs, &ours),
                Difference::Other(text) => {
                    self.distance += 1;
                    self.differences.push(text);
                }
            }
        }
        self.differences.extend((others > 0).then(|| format!("and {others} more")));
    }

    pub(super) fn into_match(mut self) -> Match {
        if !self.exact && self.differences.is_empty() {
            self.differences.push("other fields of the pods differ, such as volumes, labels or tolerations".to_owned());
        }
        Match { entry: Some(self.entry), exact: self.exact, differences: self.differences }
    }
}

/// Nearest first. Among equals, one that last passed here comes first, and then the one that ran last.
pub(super) fn sort(found: &mut [Near]) {
    found.sort_by_key(|near| {
        let last = near.entry.runs.first();
        let in_doubt = near.entry.unverified || !last.is_some_and(entry::passed);
        (!near.exact, near.distance, in_doubt, Reverse(last.and_then(|run| run.end_time).map(|time| time.seconds)))
    });
}

#[cfg(test)]
mod tests {
    use preflight_core::yaml;
    use preflight_proto::v1::{Level, Outcome, Preflight, Run, Verdict};
    use serde_json::json;

    use super::*;

    fn stored(name: &str, (topology, hosts): (&str, i32), image: &str, program: &str) -> Entry {
        let verdict = Verdict { outcome: Outcome::Pass.into(), level: Level::Hardware.into(), ..Verdict::default() };
        Entry {
            preflight: Some(Preflight { name: name.into(), fingerprint: name.into(), ..Default::default() }),
            shape: Some(Shape {
                topology: topology.into(),
                hosts_per_slice: hosts,
                chips_per_host: 4,
                ..Default::default()
            }),
            images: vec![image.into()],
            features: [("program".into(), program.into())].into(),
            runs: vec![Run { verdict: Some(verdict), ..Run::default() }],
            ..Default::default()
        }
    }

    #[test]
    fn the_exact_match_comes_first_and_then_the_nearest() {
        let (image, small) = ("host:5000/train:2", ("4x4", 4));
        let job = stored("own", small, image, "train.py");
        let candidates = [
            stored("program", small, image, "other.py"),
            stored("repository", small, "host:5000/other:2", "train.py"),
            stored("far-topology", ("16x16", 64), image, "train.py"),
            stored("topology", ("4x8", 8), image, "train.py"),
            stored("tag", small, "host:5000/train:1", "train.py"),
            Entry { unverified: true, ..stored("imported", small, image, "train.py") },
            stored("arguments", small, image, "train.py"),
            job.clone(),
        ];
        let mut found = candidates.map(|stored| Near::new(&job, stored));
        sort(&mut found);
        let matches = found.map(Near::into_match);
        let names: Vec<_> = matches.iter().map(|found| entry::name(found.entry.as_ref().unwrap())).collect();
        assert_eq!(names, ["own", "arguments", "imported", "tag", "topology", "far-topology", "repository", "program"]);
        assert!(matches.iter().enumerate().all(|(index, found)| found.exact == (index == 0)));
        assert_eq!(matches[4].differences, ["topology is 4x8; the job has 4x4"]);
    }

    #[test]
    fn settings_variables_and_files_are_named_once_and_credentials_never() {
        let contents = |name: &str, command: &str, flags: &str, config: &str| {
            let env = json!([
                {"name": "XLA_FLAGS", "value": flags},
                {"name": "HEAD", "value": format!("{name}-0")},
                {"name": "HF_TOKEN", "value": config},
            ]);
            let pod = json!({"containers": [{"args": [command], "env": env}]});
            let manifest = yaml::write(&[
                json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a.yml": config, "plan.json": name}}),
                json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": {"spec": pod}}}),
            ]);
            Contents::of(&Preflight { manifest, ..Preflight::default() })
        };
        let with_model = |name: &str| {
            let mut entry = stored(name, ("4x4", 4), "image", "train.py");
            entry.features.insert("model".into(), name.into());
            entry
        };
        let mut near = Near::new(&with_model("big"), with_model("small"));
        near.add_details(
            &contents("pf-one", "train.py model_name=big \\\n --lr 0.1 remat=full --fast", "--a=1", "first"),
            &contents("pf-two", "train.py --lr=0.2 model_name=small", "--a=2", "second"),
        );
        assert_eq!(
            near.into_match().differences,
            [
                "model is small; the job has big",
                "--lr is 0.2; the job has 0.1",
                "remat is none; the job has full",
                "the rest of the command is none; the job has --fast",
                "variable XLA_FLAGS is --a=2; the job has --a=1",
                "mounted file a.yml differs",
            ]
        );
    }
}
