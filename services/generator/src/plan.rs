//! Turns a request into a candidate for the checker, or into the verdict that there is none.

use std::thread;

use preflight_core::{
    Derived, Draft, Refusal, Rejection, Source, authored,
    mask::mask,
    recipe::Recipe,
    settings::{Choices, Operator},
    verdict::Finding,
};
use preflight_proto::v1::{
    self, CheckRequest, Derivation, DeriveRequest, Entry, GetEntryRequest, Options, get_entry_request::Key,
};
use preflight_rpc::{convert, status::invalid};
use tonic::Status;

use crate::{
    Generator,
    learned::{Unknown, needs_recipe},
};

const MAX_REQUEST_ID_BYTES: usize = 256;
/// A longer source is written out for the record on another core, while it is drafted.
const LONG_SOURCE_BYTES: usize = 256 << 10;

/// What is to be done for a request.
#[derive(Clone)]
pub(crate) struct Plan {
    /// All that is known before any check. It has a verdict only if there is nothing to check.
    pub derivation: Derivation,
    /// With credentials masked.
    pub source_manifest: String,
    /// Lacks the derivation's id.
    pub check: Option<CheckRequest>,
    /// To be added to the checker's verdict.
    pub notes: Vec<v1::Finding>,
    /// Set where the agent may be asked.
    pub unknown: Option<Unknown>,
}

/// Where the candidate comes from.
#[derive(Clone)]
pub(crate) enum Origin {
    Rules,
    Caller(String),
    Library(v1::Preflight),
}

/// Checks what needs no parsing, spells out the level, and takes the id out, to return it.
pub(crate) fn normalize(request: &mut DeriveRequest) -> Result<String, Status> {
    if request.request_id.len() > MAX_REQUEST_ID_BYTES {
        return Err(invalid(format!("request_id is longer than {MAX_REQUEST_ID_BYTES} bytes")));
    }
    let has_manifest = !request.source_manifest.is_empty() || !request.candidate_manifest.is_empty();
    if has_manifest && !request.preflight_name.is_empty() {
        return Err(invalid("preflight_name goes in place of source_manifest and candidate_manifest, not with them"));
    }
    request.set_level(convert::level(convert::requested_level(request.level)?));
    request.options.get_or_insert_default();
    Ok(std::mem::take(&mut request.request_id))
}

impl Generator {
    pub(crate) async fn plan(&self, request: DeriveRequest) -> Result<Plan, Status> {
        let DeriveRequest { source_manifest, level, options, candidate_manifest, preflight_name, request_id: _ } =
            request;
        let options = self.config.with_defaults(options);
        let (source_manifest, options, origin) = if !preflight_name.is_empty() {
            let key = Some(Key::Name(preflight_name));
            let entry = self.library.clone().get_entry(GetEntryRequest { key }).await?.into_inner().entry;
            rerun(entry.unwrap_or_default(), options)
        } else if candidate_manifest.is_empty() {
            (source_manifest, options, Origin::Rules)
        } else {
            (source_manifest, options, Origin::Caller(candidate_manifest))
        };
        let check = CheckRequest { attempt: 1, source_manifest, level, options: Some(options), ..Default::default() };
        self.with_learned(self.draft(check, origin.clone()).await?, &origin).await
    }

    /// The plan under the recipes that `check` names.
    pub(crate) async fn draft(&self, check: CheckRequest, origin: Origin) -> Result<Plan, Status> {
        let settings = convert::options(check.options.as_ref())?;
        self.apply(settings.choices, move |operator, choices| {
            let source = Source::read(&check.source_manifest, settings.workload.as_deref())?;
            let derivation = Derivation { source: source.title(), level: check.level, ..Default::default() };
            let mut plan = Plan {
                derivation,
                source_manifest: String::new(),
                check: Some(check.clone()),
                notes: Vec::new(),
                unknown: None,
            };
            let is_long = check.source_manifest.len() > LONG_SOURCE_BYTES;
            plan.source_manifest = thread::scope(|scope| {
                let writing = is_long.then(|| scope.spawn(|| source.manifest()));
                plan.choose_candidate(&source, &origin, operator, choices)?;
                Ok(writing.and_then(|writing| writing.join().ok()).unwrap_or_else(|| source.manifest()))
            })?;
            if needs_recipe(&plan.derivation)
                || matches!(origin, Origin::Caller(_)) && plan.derivation.preflight.is_none()
            {
                plan.unknown = authored::brief(&source, operator, choices)?.map(|brief| Unknown {
                    source: plan.source_manifest.clone(),
                    brief,
                    request: check.clone(),
                    learned: None,
                });
            }
            Ok(plan)
        })
        .await
    }
}

/// A stored preflight runs under the steps and recipe that it was made with, whatever passed before.
fn rerun(entry: Entry, options: Options) -> (String, Options, Origin) {
    // A harness could forge evidence. One that came in a file runs only once approved, as a learned recipe.
    let harmless = |recipe: &String| Recipe::parse(recipe).is_ok_and(|recipe| recipe.harness.is_none());
    let recipes = Some(entry.recipe).filter(|it| !it.is_empty() && (!entry.unverified || harmless(it)));
    let recipes = recipes.into_iter().collect();
    let options = Options { steps: entry.steps, recipes, workload: String::new(), no_reuse: true, ..options };
    (entry.source_manifest, options, Origin::Library(entry.preflight.unwrap_or_default()))
}

impl Plan {
    fn choose_candidate(
        &mut self,
        source: &Source,
        origin: &Origin,
        operator: &Operator,
        choices: &Choices,
    ) -> Result<(), Refusal> {
        let verify = |candidate| preflight_core::verify(source, candidate, operator, choices);
        let derive = || preflight_core::derive(source, operator, choices);
        match origin {
            Origin::Rules => self.adopt(derive()?),
            Origin::Caller(candidate) => {
                // A candidate is recorded only once it is known to hold no credential. The verdict is the checker's.
                match verify(candidate) {
                    Ok(verified) => self.describe(&verified.shape, Some(convert::preflight(&verified.preflight))),
                    Err(Rejection::Judged(_)) => self.describe(&derive()?.shape, None),
                    Err(Rejection::Refused(refusal)) => return Err(refusal),
                }
                self.submit(candidate);
            }
            Origin::Library(stored) => match verify(&stored.manifest) {
                Ok(verified) => {
                    let fingerprint = verified.preflight.fingerprint.clone();
                    self.describe(&verified.shape, Some(v1::Preflight { fingerprint, ..stored.clone() }));
                    self.submit(&stored.manifest);
                }
                Err(rejection) => {
                    self.adopt(derive()?);
                    self.notes.push(derived_again(&stored.name, &rejection));
                }
            },
        }
        Ok(())
    }

    fn adopt(&mut self, Derived { shape, draft }: Derived) {
        match draft {
            Draft::Ready(preflight) => {
                self.describe(&shape, Some(convert::preflight(&preflight)));
                self.submit(&preflight.manifest);
            }
            Draft::Stopped { verdict, recipe_skeleton } => {
                self.describe(&shape, None);
                self.check = None;
                self.derivation.verdict = Some(convert::verdict(&verdict));
                self.derivation.recipe_skeleton = mask(&recipe_skeleton.unwrap_or_default()).into_owned();
            }
        }
    }

    fn describe(&mut self, shape: &preflight_core::shape::Shape, preflight: Option<v1::Preflight>) {
        self.derivation.shape = Some(convert::shape(shape));
        self.derivation.preflight = preflight;
    }

    fn submit(&mut self, candidate: &str) {
        if let Some(check) = &mut self.check {
            candidate.clone_into(&mut check.candidate_manifest);
        }
    }
}

fn derived_again(name: &str, rejection: &Rejection) -> v1::Finding {
    let cause = match rejection {
        Rejection::Refused(refusal) => &refusal.message,
        Rejection::Judged(verdict) => &verdict.summary,
    };
    convert::finding(&Finding::new(
        "DERIVED_AGAIN",
        format!("The stored {name} is no longer accepted, so it was derived again from its source: {}", mask(cause)),
        format!("Once the new preflight has passed, `preflight library rm {name}` removes the old one."),
    ))
}
