//! Hands one recipe's candidate to the checker.

use preflight_agent::{accounts, show};
use preflight_core::mask::mask;
use preflight_model::{Spent, Step, ToolOutcome};
use preflight_proto::v1::{CheckRequest, Derivation, Level, Outcome, Proposal, State, Usage};
use preflight_rpc::status;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::{Ending, Work, fault};
use crate::plan::Origin;

/// One call of `save_if_validated` or `reuse_existing_preflight`.
pub(super) struct Handoff {
    pub name: String,
    pub manifest_bytes: usize,
    /// Empty if it did not come to one.
    pub recipe: String,
    pub success: bool,
    pub details: String,
}

pub(super) fn passed(derivation: &Derivation) -> bool {
    derivation.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Pass)
}

impl Work<'_> {
    /// `recipe` is its text, or why what the model wrote makes none.
    pub(super) async fn hand_off(&self, proposal: Proposal, recipe: Result<String, String>) -> ToolOutcome<Ending> {
        if self.has_passed() {
            return Err("a candidate has passed already; call report_done".to_owned());
        }
        let mut handoff = Handoff {
            name: proposal.name.clone(),
            manifest_bytes: 0,
            recipe: recipe.clone().unwrap_or_default(),
            success: false,
            details: String::new(),
        };
        let prepared = match recipe {
            Ok(recipe) => self.prepare(&recipe).await,
            Err(why) => Err(why),
        };
        let ending = match prepared {
            Err(why) => {
                let why = show::data("refusal", &why, show::UNASKED_BYTES);
                handoff.details = format!("Code refused it, and nothing ran.\n{why}");
                None
            }
            Ok((derivation, request)) => {
                if let Some(spent) = self.shortfall() {
                    return Ok(Step::Finish(Ending::Spent(spent), spent.to_string().into()));
                }
                handoff.manifest_bytes = request.candidate_manifest.len();
                let request = CheckRequest { proposal: Some(proposal), ..request };
                let checked = self.check(derivation, request, &handoff.recipe).await;
                handoff.success = passed(&checked);
                handoff.details = checked.verdict.as_ref().map_or_default(show::verdict);
                self.sequel(&checked)
            }
        };
        let result = json!({"success": handoff.success, "details": handoff.details});
        self.ledger().handoffs.push(handoff);
        Ok(match ending {
            Some(ending) => Step::Finish(ending, result),
            None => Step::Continue(result),
        })
    }

    /// What the rules make of the job under this recipe. It costs nothing.
    pub(super) async fn prepare(&self, recipe: &str) -> Result<(Derivation, CheckRequest), String> {
        if self.ledger().checked.iter().any(|earlier| earlier == recipe) {
            return Err("these very edits were checked already, and would fare the same".to_owned());
        } else if mask(recipe) != recipe {
            return Err(format!("it holds what looks like a credential, shown here as REDACTED:\n{}", mask(recipe)));
        }
        let plan = self.generator.draft(self.unknown.under(recipe), Origin::Rules).await;
        let plan = plan.map_err(|status| status::refusal(&status).map_or(status.to_string(), |it| it.message))?;
        let Some(request) = plan.check else {
            let findings = plan.derivation.verdict.unwrap_or_default().findings;
            return Err(findings.iter().map(|finding| format!("{} {}\n", finding.message, finding.remedy)).collect());
        };
        Ok((Derivation { preflight: plan.derivation.preflight, ..self.blank.clone() }, request))
    }

    /// No run starts unless its review could follow.
    fn shortfall(&self) -> Option<Spent> {
        match self.unknown.request.level() {
            Level::Hardware => self.budget.check_slice_run().err(),
            _ => self.budget.check_model_call().err(),
        }
    }

    /// Why the model is not asked again, if it is not.
    fn sequel(&self, checked: &Derivation) -> Option<Ending> {
        if passed(checked) {
            None
        } else if checked.state() == State::Succeeded && checked.verdict.as_ref().is_some_and(fault::invites_edits) {
            self.shortfall().map(Ending::Spent)
        } else {
            Some(Ending::Decided)
        }
    }

    /// Follows a check to its end, and books it.
    pub(super) async fn check(&self, derivation: Derivation, request: CheckRequest, recipe: &str) -> Derivation {
        let request = CheckRequest {
            attempt: attempt(recipe),
            allowance: Some(accounts::allowance(self.budget.remaining())),
            ..request
        };
        // The check reports its own usage alone, so it gets a channel of its own.
        let (own, mut seen) = watch::channel(Derivation { usage: Some(Usage::default()), ..derivation });
        let shown = async {
            while seen.changed().await.is_ok() {
                let Derivation { progress, preflight, .. } = seen.borrow_and_update().clone();
                self.updates.send_modify(|shown| (shown.progress, shown.preflight) = (progress, preflight));
            }
        };
        let checking = async move { self.tenure.check(&request, &own).await };
        let (mut checked, ()) = tokio::join!(checking, shown);
        checked.verdict.iter_mut().for_each(|verdict| fault::assign_blame(verdict, recipe));
        self.book(checked.clone(), recipe);
        checked
    }
}

/// It follows from the recipe, so that an agent that starts again after a crash joins the run made for the same
/// candidate, and never takes the name of another's. The rules' own candidate has 1.
fn attempt(recipe: &str) -> i32 {
    let hash = Sha256::digest(recipe);
    i32::from_be_bytes([hash[0] & 0x7f | 0x40, hash[1], hash[2], hash[3]])
}
