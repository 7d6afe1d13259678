//! Finds the stored preflights that fit a job, or nearly, and says what differs.
//!
//! It makes a fixed number of searches and reads a fixed number of entries, so it does not grow with the library.

mod contents;
mod rank;

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use futures::future::try_join_all;
use preflight_core::{Derived, Draft, Source, recipe::repository};
use preflight_proto::v1::{
    CheckRequest, Entry, GetEntryRequest, ListEntriesRequest, LookupRequest, LookupResponse, get_entry_request::Key,
};
use preflight_rpc::convert;
use preflight_store::entry;
use tonic::{Code, Status};

use self::{contents::Contents, rank::Near};
use crate::{Generator, plan::Origin};

const MATCHES: usize = 10;
/// The nearest this many have their manifests compared.
const SHORTLIST: usize = 20;
const PER_SEARCH: i32 = 20;
const MAX_FACET_BYTES: usize = 200;

impl Generator {
    pub(crate) async fn look_up(&self, request: LookupRequest) -> Result<LookupResponse, Status> {
        let job = self.job(request).await?;
        let mut found: Vec<_> =
            self.candidates(&job).await?.into_iter().map(|stored| Near::new(&job, stored)).collect();
        rank::sort(&mut found);
        found.truncate(SHORTLIST);

        let reads = found.iter().map(|near| async {
            if near.wants_details(&job) { self.stored(entry::fingerprint(&near.entry)).await } else { Ok(None) }
        });
        let whole = try_join_all(reads).await?;
        let comparing = tokio::task::spawn_blocking(move || {
            let ours = LazyCell::new(|| job.preflight.as_ref().map_or_default(Contents::of));
            for (near, stored) in found.iter_mut().zip(whole) {
                if let Some(stored) = stored.and_then(|stored| stored.preflight) {
                    near.add_details(&ours, &Contents::of(&stored));
                }
            }
            rank::sort(&mut found);
            let matches = found.into_iter().take(MATCHES).map(Near::into_match).collect();
            LookupResponse { matches, fingerprint: entry::fingerprint(&job).to_owned(), shape: job.shape.clone() }
        });
        comparing.await.map_err(|error| Status::internal(format!("the comparison broke down: {error}")))
    }

    /// As much as is known of the job, under a learned recipe if it needs one.
    async fn job(&self, request: LookupRequest) -> Result<Entry, Status> {
        let options = Some(self.config.with_defaults(request.options));
        let request = CheckRequest { source_manifest: request.source_manifest, options, ..CheckRequest::default() };
        let mut job = self.would_store(request.clone()).await?;
        if job.preflight.is_none() {
            let plan = self.with_learned(self.draft(request, Origin::Rules).await?, &Origin::Rules).await?;
            if let Some(under_learned) = plan.check {
                job = self.would_store(under_learned).await?;
            } else if let Some(unknown) = plan.unknown {
                job.images = vec![unknown.brief.image];
                job.features.insert("program".to_owned(), unknown.brief.program);
            }
        }
        Ok(job)
    }

    async fn candidates(&self, job: &Entry) -> Result<Vec<Entry>, Status> {
        let searches = queries(job).into_iter().map(|query| async {
            let request = ListEntriesRequest { query, page_size: PER_SEARCH, page_token: String::new() };
            Ok::<_, Status>(self.library.clone().list_entries(request).await?.into_inner().entries)
        });
        let (searched, exact) = tokio::try_join!(try_join_all(searches), self.stored(entry::fingerprint(job)))?;
        let found = searched.into_iter().flatten().chain(exact.as_ref().map(entry::summary));
        Ok(BTreeMap::from_iter(found.map(|found| (entry::name(&found).to_owned(), found))).into_values().collect())
    }

    pub(crate) async fn stored(&self, fingerprint: &str) -> Result<Option<Entry>, Status> {
        let key = Some(Key::Fingerprint(fingerprint.to_owned()));
        match self.library.clone().get_entry(GetEntryRequest { key }).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            found => Ok(found?.into_inner().entry),
        }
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
        features: preflight.features.clone(),
        images: preflight.images.clone(),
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
        job.features.iter().find(|(key, _)| names_model(key)).map_or_default(|(_, model)| model.clone()),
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

/// Whether a setting says which model is trained. Each trainer has its own word for that.
fn names_model(key: &str) -> bool {
    key == "model" || key.contains("model") && ["name", "type", "flavor"].iter().any(|word| key.contains(word))
}
