//! Records what another generator needs to finish a derivation, and finishes those that others have left.

use std::time::Duration;

use preflight_core::mask::mask;
use preflight_proto::v1::{CheckRequest, ClaimDerivationRequest, Derivation, Work};
use tonic::Status;

use crate::{
    Generator, Successors,
    learned::Unknown,
    plan::{Origin, Plan},
    tenure::Tenure,
};

impl Plan {
    /// The plan less the request's own text, or `None` if it cannot be put without a credential.
    pub(crate) fn work(&self) -> Option<Work> {
        let masked = |request: &CheckRequest| {
            let mut recipes = request.options.iter().flat_map(|options| &options.recipes);
            let is_clean = recipes.all(|recipe| mask(recipe) == **recipe);
            is_clean.then(|| CheckRequest { source_manifest: String::new(), ..request.clone() })
        };
        let mut work = Work { verdict: self.derivation.verdict.clone(), notes: self.notes.clone(), ..Work::default() };
        if let Some(check) = &self.check {
            // The derivation shows a candidate only once it is known to hold no credential.
            work.preflight = Some(self.derivation.preflight.clone()?);
            work.check = Some(CheckRequest { candidate_manifest: String::new(), ..masked(check)? });
        }
        if let Some(unknown) = &self.unknown {
            (work.unknown, work.learned) = (Some(masked(&unknown.request)?), unknown.learned.clone());
        }
        Some(work)
    }
}

impl Generator {
    /// From now until it is shut down, finishes the derivations whose holders have died or handed them over.
    pub fn start_taking_over(&self) {
        let generator = self.clone();
        let searching = async move {
            loop {
                let pause = match generator.take_one_over().await {
                    Ok(true) => Duration::ZERO,
                    Ok(false) => generator.config.heartbeat(),
                    // When the library is back every lease has lapsed, and live holders should get to renew theirs.
                    Err(_) => generator.config.lease / 2,
                };
                if generator.stopping.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                    return;
                }
            }
        };
        if self.config.successors != Successors::Repeats {
            self.tasks.spawn(searching);
        }
    }

    /// Says whether there was one, and room for it.
    async fn take_one_over(&self) -> Result<bool, Status> {
        // Only a look: a request that comes while the library is asked must not find the room taken.
        if self.room.available_permits() == 0 {
            return Ok(false);
        }
        let (lease, mut library) = (self.new_lease(), self.library.clone());
        let claiming = library.claim_derivation(ClaimDerivationRequest { lease: Some(lease.clone()) });
        let Some(claimed) = self.stopping.run_until_cancelled(claiming).await else { return Ok(false) };
        let Some(record) = claimed?.into_inner().record else { return Ok(false) };
        let Ok(room) = self.room.clone().try_acquire_owned() else { return Ok(false) };
        Tenure::begin(self, record, None, lease, room);
        Ok(true)
    }

    /// The plan that was recorded as `work`.
    pub(crate) async fn resume(&self, work: Work, source: &str, recorded: &Derivation) -> Result<Plan, Status> {
        let Work { check, verdict, notes, unknown, learned, preflight } = work;
        let with_source = |request| CheckRequest { source_manifest: source.to_owned(), ..request };
        let unknown = match unknown {
            Some(request) => {
                self.draft(with_source(request), Origin::Rules).await?.unknown.map(|it| Unknown { learned, ..it })
            }
            None => None,
        };
        let candidate_manifest = preflight.as_ref().map_or_default(|it| it.manifest.clone());
        let check = check.map(|check| CheckRequest { candidate_manifest, ..with_source(check) });
        let derivation = Derivation { verdict, preflight, usage: Some(Default::default()), ..recorded.clone() };
        Ok(Plan { derivation, check, notes, unknown, source_manifest: source.to_owned() })
    }
}
