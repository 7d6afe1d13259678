//! Finds the stored preflights that fit a job, or nearly, and says what differs.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use preflight_core::{Derived, Draft, Source};
use preflight_proto::v1::{
    CheckRequest, Entry, GetEntryRequest, ListEntriesRequest, LookupRequest, LookupResponse, Match, Shape,
    get_entry_request::Key,
};
use preflight_rpc::convert;
use preflight_store::entry;
use tonic::{Code, Status};

use crate::{Generator, plan::Origin};

const MATCHES: usize = 10;
/// Each search reads only this many entries, so that a lookup does not grow with the library.
const PER_SEARCH: i32 = 20;
const MAX_FACET_BYTES: usize = 200;

impl Generator {
    pub(crate) async fn look_up(&self, request: LookupRequest) -> Result<LookupResponse, Status> {
        let options = Some(self.config.with_defaults(request.options));
        let request = CheckRequest { source_manifest: request.source_manifest, options, ..CheckRequest::default() };
        let mut job = self.would_store(request.clone()).await?;
        if job.preflight.is_none() {
            let plan = self.with_learned(self.draft(request, Origin::Rules).await?, &Origin::Rules).await?;
            if let Some(under_learned) = plan.check {
                job = self.would_store(under_learned).await?;
            }
        }
        let fingerprint = entry::fingerprint(&job).to_owned();

        let searches = queries(&job).into_iter().map(|query| async {
            let request = ListEntriesRequest { query, page_size: PER_SEARCH, page_token: String::new() };
            Ok::<_, Status>(self.library.clone().list_entries(request).await?.into_inner().entries)
        });
        let mut candidates: Vec<_> = try_join_all(searches).await?.into_iter().flatten().collect();
        let key = Some(Key::Fingerprint(fingerprint.clone()));
        match self.library.clone().get_entry(GetEntryRequest { key }).await {
            Ok(found) => candidates.extend(found.get_ref().entry.as_ref().map(entry::summary)),
            Err(status) if status.code() == Code::NotFound => {}
            Err(status) => return Err(status),
        }
        Ok(LookupResponse { matches: rank(&job, candidates), shape: job.shape, fingerprint })
    }

    async fn would_store(&self, request: CheckRequest) -> Result<Entry, Status> {
        let options = convert::options(request.options.as_ref())?;
        let steps = convert::count(options.choices.steps);
        let deriving = self.apply(options.choices, move |operator, choices| {
            let source = Source::read(&request.source_manifest, options.workload.as_deref())?;
            preflight_core::derive(&source, operator, choices)
        });
        Ok(as_entry(deriving.await?, steps))
    }
}

/// The job as it would be stored. With no preflight, only its shape is known.
fn as_entry(Derived { shape, draft }: Derived, steps: i32) -> Entry {
    let entry = Entry { shape: Some(convert::shape(&shape)), steps, ..Entry::default() };
    let Draft::Ready(preflight) = draft else { return entry };
    Entry {
        preflight: Some(convert::preflight(&preflight)),
        features: preflight.features,
        images: preflight.images,
        ..entry
    }
}

/// Searches for entries that share all of the job's facets, all but one, and any one.
fn queries(job: &Entry) -> BTreeSet<String> {
    let shape = job.shape.clone().unwrap_or_default();
    let feature = |key: &str| job.features.get(key).cloned().unwrap_or_default();
    let image = job.images.first().map_or("", String::as_str);
    let clip = |text: &str| text[..text.floor_char_boundary(MAX_FACET_BYTES)].trim().to_owned();
    let facets = [
        format!("{} {}", shape.accelerator, shape.topology),
        format!("{} {}", feature("recipe"), feature("program")),
        feature("model"),
        repository(image).to_owned(),
    ]
    .map(|facet| clip(&facet));

    let mut queries = BTreeSet::from([facets.join(" "), format!("{} {}", facets.join(" "), clip(image))]);
    for index in 0..facets.len() {
        queries.insert([&facets[..index], &facets[index + 1..]].concat().join(" "));
    }
    queries.extend(facets.into_iter().chain([clip(&shape.accelerator)]));
    queries.into_iter().map(|query| query.trim().to_owned()).filter(|query| !query.is_empty()).collect()
}

/// An image's name without its tag or digest. A colon before the last slash is a registry's port.
fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

fn rank(job: &Entry, candidates: Vec<Entry>) -> Vec<Match> {
    let distinct: BTreeMap<_, _> =
        candidates.into_iter().map(|found| (entry::name(&found).to_owned(), found)).collect();
    let mut ranked: Vec<_> = distinct
        .into_values()
        .map(|stored| {
            let exact = entry::fingerprint(&stored) == entry::fingerprint(job);
            let differences = if exact { Vec::new() } else { differences(job, &stored) };
            let distance: u32 = differences.iter().map(|(weight, _)| weight).sum();
            let differences = differences.into_iter().map(|(_, text)| text).collect();
            (distance, Match { entry: Some(stored), exact, differences })
        })
        .collect();
    ranked.sort_by_key(|(distance, _)| *distance);
    ranked.into_iter().take(MATCHES).map(|(_, found)| found).collect()
}

/// Each difference, with how much less the stored pass says about the job because of it.
fn differences(job: &Entry, stored: &Entry) -> Vec<(u32, String)> {
    let mut found = Vec::new();
    let mut compare = |weight, what: &str, theirs: &str, ours: &str| {
        let shown = |value: &str| if value.is_empty() { "none".to_owned() } else { value.to_owned() };
        if theirs != ours {
            found.push((weight, format!("{what} is {}; the job has {}", shown(theirs), shown(ours))));
        }
    };
    let [theirs, ours] = [stored, job].map(|entry| entry.shape.clone().unwrap_or_default());
    compare(8, "accelerator", &theirs.accelerator, &ours.accelerator);
    compare(4, "topology", &theirs.topology, &ours.topology);
    let size = |shape: &Shape| format!("{} hosts of {} chips", shape.hosts_per_slice, shape.chips_per_host);
    compare(1, "slice", &size(&theirs), &size(&ours));
    if job.preflight.is_none() {
        found.push((1, "the job has no preflight of its own, so only the shape was compared".to_owned()));
        return found;
    }

    let same_repositories = stored.images.iter().map(|i| repository(i)).eq(job.images.iter().map(|i| repository(i)));
    compare(if same_repositories { 2 } else { 5 }, "image", &stored.images.join(", "), &job.images.join(", "));
    for key in stored.features.keys().chain(job.features.keys()).collect::<BTreeSet<_>>() {
        let weight = match key.as_str() {
            "recipe" | "program" => 8,
            "model" => 4,
            _ => 1,
        };
        let [theirs, ours] = [stored, job].map(|entry| entry.features.get(key).map_or("", String::as_str));
        compare(weight, key, theirs, ours);
    }
    compare(1, "steps", &stored.steps.to_string(), &job.steps.to_string());
    if found.is_empty() {
        found.push((1, "arguments, environment, mounted files, policy or launcher differ".to_owned()));
    }
    found
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::Preflight;

    use super::*;

    fn stored(name: &str, topology: &str, image: &str, program: &str) -> Entry {
        Entry {
            preflight: Some(Preflight { name: name.into(), fingerprint: name.into(), ..Default::default() }),
            shape: Some(Shape { topology: topology.into(), ..Default::default() }),
            images: vec![image.into()],
            features: [("program".into(), program.into())].into(),
            ..Default::default()
        }
    }

    #[test]
    fn the_exact_match_comes_first_and_then_the_nearest() {
        let job = stored("own", "4x4", "host:5000/train:2", "train.py");
        let candidates = vec![
            stored("a-program", "4x4", "host:5000/train:2", "other.py"),
            stored("b-repository", "4x4", "host:5000/other:2", "train.py"),
            stored("c-topology", "8x8", "host:5000/train:2", "train.py"),
            stored("d-tag", "4x4", "host:5000/train:1", "train.py"),
            stored("e-arguments", "4x4", "host:5000/train:2", "train.py"),
            job.clone(),
            job.clone(),
        ];
        let matches = rank(&job, candidates);
        let names: Vec<_> = matches.iter().map(|found| entry::name(found.entry.as_ref().unwrap())).collect();
        assert_eq!(names, ["own", "e-arguments", "d-tag", "c-topology", "b-repository", "a-program"]);
        assert!(matches.iter().enumerate().all(|(index, found)| found.exact == (index == 0)));
        assert_eq!(matches[3].differences, ["topology is 8x8; the job has 4x4"]);
    }
}
