//! The checker agent: a model reviews what another wrote, once code has passed it. It can only take the pass away.

use std::{
    collections::HashSet,
    fmt::Write,
    sync::{Arc, Mutex, PoisonError},
};

use preflight_agent::{Agents, Command, Filing, Journal, Measured, Workbench, accounts, inspected, inspection, show};
use preflight_core::{
    Verified,
    mask::mask,
    verdict::{Blame, Finding, Level, Outcome, Verdict},
};
use preflight_judge::Observations;
use preflight_model::{Agent, Budget, ModelError, NoArguments, Step, Stop, ToolOutcome};
use preflight_prompts::Facts;
use preflight_proto::v1::{
    self, CheckRequest, GetRecipeRequest, Proposal, RecipeSubject, Usage, get_recipe_request::Key,
};
use preflight_rpc::convert;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use tracing::Instrument;

use crate::Checker;

/// Code has read every log. The reviewer is shown this many that differ.
const LOGS_SHOWN: usize = 3;

/// A review that is due.
pub(crate) struct Review {
    checker: Checker,
    agents: Agents,
    request: Arc<CheckRequest>,
    /// Starts with the check, as the time allowed does.
    budget: Budget,
    /// The program that the recipe is learned for, if it passes on hardware.
    pub subject: Option<RecipeSubject>,
}

pub(crate) enum Need {
    Nothing,
    Review(Box<Review>),
    /// A review is due, and there is nobody to make it.
    Reviewer,
}

/// What came of a review.
pub(crate) struct Reviewed {
    pub verdict: Verdict,
    pub usage: Usage,
    pub proposal: Proposal,
}

#[derive(Deserialize, JsonSchema)]
struct Opinion {
    /// The real program does its real work.
    success: bool,
    /// Why. On a refusal, name the edit at fault.
    #[serde(default)]
    details: String,
}

impl Checker {
    /// No caller's word is taken: only the library can say that a model's recipe has been reviewed.
    pub(crate) async fn need(
        &self,
        request: &Arc<CheckRequest>,
        verified: &Verified,
        subject: Option<RecipeSubject>,
    ) -> Result<Need, Status> {
        if !verified.model_written {
            return Ok(Need::Nothing);
        }
        if let Some(key) = subject.clone().map(Key::Subject) {
            let learned = match self.0.library.clone().get_recipe(GetRecipeRequest { key: Some(key) }).await {
                Err(status) if status.code() == Code::NotFound => None,
                answer => answer?.into_inner().recipe,
            };
            if learned.is_some_and(|it| !it.awaits_approval && Some(it.text) == verified.recipe) {
                return Ok(Need::Nothing);
            }
        }
        let no_model = request.options.as_ref().is_some_and(|options| options.no_model);
        let Some(agents) = self.0.agents.clone().filter(|_| !no_model) else { return Ok(Need::Reviewer) };
        let budget = Budget::new(accounts::within(agents.limits, request.allowance));
        Ok(Need::Review(Box::new(Review {
            checker: self.clone(),
            agents,
            request: Arc::clone(request),
            budget,
            subject,
        })))
    }
}

/// The verdict on a model's candidate that could not be reviewed.
pub(crate) fn not_reviewed(level: Level, why: &str) -> Verdict {
    let finding = Finding::new(
        "NOT_REVIEWED",
        format!("A model wrote this preflight's recipe, and it has not been reviewed: {}", mask(why)),
        "Derive again with a model that answers. For a learned recipe with a harness, use `preflight library approve`.",
    );
    Verdict::decided_by(Outcome::Inconclusive(Some(Blame::Derivation)), level, vec![finding])
}

impl Review {
    /// Holds code's verdict to the reviewer's. Any verdict but a pass stands, with no call to a model.
    pub(crate) async fn hold(
        &self,
        verified: &Verified,
        verdict: Verdict,
        seen: Option<&Observations>,
        cancel: &CancellationToken,
    ) -> Reviewed {
        let proposal = Mutex::new(self.request.proposal.clone().unwrap_or_default());
        let verdict = if verdict.outcome == Outcome::Pass {
            let (library, derivation_id) = (self.checker.0.library.clone(), self.request.derivation_id.clone());
            let journal = Journal { library, derivation_id, agent: v1::Agent::Checker };
            let (opinion, fault) = self.ask(verified, &evidence(&verdict, seen), &proposal, &journal, cancel).await;
            let verdict = match (after(verdict, opinion), fault) {
                (Verdict { outcome: Outcome::Fail(_), level, .. }, Some(fault)) => not_reviewed(level, &fault),
                (verdict, _) => verdict,
            };
            let word = if verdict.outcome == Outcome::Pass { "the pass stands" } else { &verdict.summary };
            journal.verdict(word).await;
            verdict
        } else {
            verdict
        };
        let proposal = proposal.into_inner().unwrap_or_else(PoisonError::into_inner);
        Reviewed { verdict, usage: accounts::usage(self.budget.spent(), 0.0), proposal }
    }

    /// The reviewer's opinion, and any failure of its sandbox.
    async fn ask(
        &self,
        verified: &Verified,
        evidence: &str,
        proposal: &Mutex<Proposal>,
        journal: &Journal,
        cancel: &CancellationToken,
    ) -> (Result<Opinion, Stop>, Option<String>) {
        let (id, manifest, source) = (&journal.derivation_id, &verified.preflight.manifest, verified.masked_source());
        let task = format!(
            "# The production job\n{}\n\n# The model's recipe\n{}\n\n# Every change, by the recipe and by code\n{}\n\n\
             # The evidence\n{evidence}",
            show::data("source", &source, show::ASKED_BYTES),
            // Whole, since what is left out could not be reviewed. Its own limit is 64 KiB.
            show::data("recipe", verified.recipe.as_deref().unwrap_or_default(), usize::MAX),
            show::changes(&convert::preflight(&verified.preflight).changes),
        );
        let files = vec![("source.yaml", source), ("candidate.yaml", manifest.clone())];
        let workbench = Workbench::new(&*self.agents.sandboxes, format!("{id} checker"), files);
        let sandbox = workbench.describe(self.request.level() != v1::Level::Static).await;
        let inspect = "Runs a short shell command in the job's own image, in a pod with no chips.";
        let file = "Proposes a name and features, which are used if the candidate passes on hardware.";
        let tools = workbench
            .tools()
            .with("report_verdict", "Gives your verdict, and ends the review.", async |opinion: Opinion| {
                let success = opinion.success;
                Ok(Step::Finish(opinion, json!({"success": success})))
            })
            .with("save_derived_preflight_to_library", file, |filing: Filing| {
                let (Proposal { name, labels }, mut proposal) =
                    (filing.into(), proposal.lock().unwrap_or_else(PoisonError::into_inner));
                proposal.name = name;
                proposal.labels.extend(labels);
                std::future::ready(Ok(Step::Continue("Proposed. Nothing is stored before your verdict.".into())))
            })
            .with("inspect_image", inspect, |asked| self.inspect(asked))
            .with("read_candidate_manifest", "Gives the candidate.", |NoArguments {}| async {
                Ok(Step::Continue(show::data("candidate", manifest, show::ASKED_BYTES).into()))
            })
            .with(
                "submit_candidate_preflight",
                "Gives the run already made, and starts none.",
                |NoArguments {}| async { Ok(Step::Continue(evidence.into())) },
            );

        let operator = &self.checker.0.operator;
        let facts =
            Facts { namespace: &operator.namespace, service_account: &operator.service_account, sandbox: &sandbox };
        let model = Measured::checker(&self.agents.models, id);
        let agent = Agent { model: &model, budget: &self.budget, observer: journal, cancel };
        let opinion =
            agent.run(&preflight_prompts::checker(facts), &task, &tools).instrument(model.conversation()).await;
        workbench.close().await;
        (opinion, workbench.fault().map(str::to_owned))
    }

    async fn inspect(&self, Command { command }: Command) -> ToolOutcome<Opinion> {
        inspected(async { self.checker.inspect(inspection(&self.request, command)?).await }.await)
    }
}

fn evidence(verdict: &Verdict, seen: Option<&Observations>) -> String {
    let mut text = show::verdict(&convert::verdict(verdict));
    let Some(seen) = seen else { return text + "\nNothing has run, so there are no logs." };
    let logs = seen.pods.iter().flat_map(|(pod, it)| it.containers.iter().map(move |(name, it)| (pod, name, &it.log)));
    // Trainers come first, and among them those that logged a step.
    let mut logs: Vec<_> = logs.filter(|(_, _, log)| !log.tail.is_empty() || !log.evidence.is_empty()).collect();
    logs.sort_by_key(|(_, _, log)| (log.evidence.is_empty(), log.steps == 0));
    let mut shown = HashSet::new();
    for (pod, container, log) in logs.into_iter().filter(|(_, _, log)| shown.insert(&log.tail)).take(LOGS_SHOWN) {
        let lines = log.tail.iter().map(String::as_str).collect::<Vec<_>>().join("\n");
        let _ = write!(text, "\n{}", show::data(&format!("end of the log of {pod}/{container}"), &lines, 8 << 10));
    }
    text
}

/// Code's pass, or what the review makes of it.
fn after(mut pass: Verdict, opinion: Result<Opinion, Stop>) -> Verdict {
    let finding = match opinion {
        Ok(Opinion { success: true, .. }) => {
            pass.findings.push(Finding::new(
                "MODEL_WRITTEN",
                "A model chose how to shrink this program, and a model reviewed that.",
                "Read the changes once. Code cannot tell which arguments of an unknown program size its model.",
            ));
            return pass;
        }
        Ok(Opinion { details, .. }) => Finding::new(
            "VETOED",
            format!("The reviewer refused the model's recipe: {}", show::clip(&details, 2000)),
            "The job may be fine. Derive again, or write a recipe for its program.",
        ),
        Err(stop @ (Stop::Silent | Stop::Model(ModelError::ScriptExhausted { .. }))) => Finding::new(
            "NO_VERDICT",
            format!("The reviewer gave no verdict, which counts as a veto: {stop}"),
            "The job may be fine. Derive again, perhaps with another --checker-model.",
        ),
        Err(stop) => return not_reviewed(pass.level, &stop.to_string()),
    };
    Verdict::decided_by(Outcome::Fail(Blame::Derivation), pass.level, vec![finding])
}
