//! The generator agent: a model shrinks a program that no recipe knows.
//!
//! It is given a `task` and `tools`. Each `candidate` that it writes becomes a recipe, and goes through the same
//! `handoff` to the checker as any other. The derivation's verdict is always the checker's, or else is no pass.

mod candidate;
mod fault;
mod handoff;
mod task;
mod tools;

use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use preflight_agent::{Agents, Journal, Measured, Workbench, accounts, show};
use preflight_core::{mask::mask, verdict::Finding};
use preflight_model::{Agent, Budget, Event, Limits, Observer, Spent, Stop};
use preflight_prompts::Facts;
use preflight_proto::v1::{self, Derivation, Level, Phase, Progress, State};
use preflight_rpc::{convert, ending};
use prost::Message;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::handoff::{Handoff, passed};
use crate::{
    Generator,
    learned::{self, Unknown, needs_recipe},
    tenure::Tenure,
};

/// Enough to leave a note and sign off.
const REPLIES_AFTER_A_PASS: u32 = 3;

/// Why a tool ended the conversation.
enum Ending {
    /// The model said so, with these words.
    Done(String),
    /// No edit could change the last verdict.
    Decided,
    Spent(Spent),
}

/// One derivation's conversation.
struct Work<'a> {
    generator: &'a Generator,
    unknown: Unknown,
    /// The derivation with no preflight and no verdict.
    blank: Derivation,
    steps: i32,
    budget: Budget,
    journal: Journal,
    ledger: Mutex<Ledger>,
    updates: &'a watch::Sender<Derivation>,
    tenure: &'a Tenure,
    /// Ends the conversation, and not the derivation.
    hush: CancellationToken,
}

#[derive(Default)]
struct Ledger {
    handoffs: Vec<Handoff>,
    /// The recipes that the checker has had.
    checked: Vec<String>,
    /// What came of the last of them.
    last: Option<Derivation>,
    chip_seconds: f64,
    replies_since_pass: u32,
}

/// Whether no better recipe could change what the rules or a learned recipe came to. The latter gets its blame.
pub(crate) fn stands(first: &mut Derivation, unknown: &Unknown) -> bool {
    let Some(recipe) = unknown.learned.as_ref().filter(|_| !needs_recipe(first)) else { return false };
    let verdict = first.verdict.get_or_insert_default();
    fault::assign_blame(verdict, &recipe.text);
    let is_the_recipes = fault::is_the_recipes(verdict);
    verdict.findings.extend(is_the_recipes.then(|| convert::finding(&learned::failed(&recipe.name))));
    !is_the_recipes
}

impl Generator {
    /// The agents, if there are any and the request allows a model.
    pub(crate) fn agents_for(&self, unknown: &Unknown) -> Option<&Agents> {
        let no_model = unknown.request.options.as_ref().is_some_and(|options| options.no_model || options.reuse_only);
        self.config.agents.as_ref().filter(|_| !no_model)
    }

    /// Identical requests ask the agent one at a time, so that all but the first find what it learned. Below the
    /// hardware level nothing is learned, so there is nothing to wait for.
    async fn turn(&self, request: &v1::CheckRequest) -> Option<OwnedMutexGuard<()>> {
        if request.level() == Level::Hardware { Some(self.turns.enter(&request.encode_to_vec()).await) } else { None }
    }

    /// Takes what the rules or a learned recipe came to, and asks the agent if a better recipe could change that.
    pub(crate) async fn improve(&self, mut first: Derivation, unknown: &Unknown, tenure: &Tenure) -> Derivation {
        if stands(&mut first, unknown) {
            return first;
        }
        let applied = unknown.learned.as_ref().filter(|_| !needs_recipe(&first));
        let Some(agents) = self.agents_for(unknown) else { return first };

        // What a holder that died had spent is spent.
        let earlier = tenure.updates.borrow().usage.unwrap_or_default();
        let turn = tenure.cancel.run_until_cancelled(self.turn(&unknown.request)).await;
        let mut work = Work::new(tenure, agents, unknown, &first);
        work.budget.add(accounts::spending(earlier));
        if let Some(recipe) = applied {
            work.book(first.clone(), &recipe.text);
        }
        let _turn = match work.learned_meanwhile().await {
            None => turn,
            Some((recipe, (derivation, request))) => {
                drop(turn);
                let checked = work.check(derivation, request, &recipe).await;
                if !checked.verdict.as_ref().is_some_and(fault::is_the_recipes) {
                    return Derivation { usage: Some(work.usage()), ..checked };
                }
                None
            }
        };
        let ended = work.converse(agents).await;
        let derivation = work.conclude(first, ended).await;
        work.journal.verdict(&derivation.verdict.as_ref().map_or_default(summary)).await;
        derivation
    }
}

fn summary(verdict: &v1::Verdict) -> String {
    format!("{}: {}", verdict.outcome().as_str_name(), verdict.summary)
}

impl<'a> Work<'a> {
    fn new(tenure: &'a Tenure, agents: &Agents, unknown: &Unknown, first: &Derivation) -> Self {
        let Tenure { generator, updates, cancel, .. } = tenure;
        // The clock runs from the request, whoever has held it since.
        let began = first.create_time.and_then(convert::from_timestamp);
        let age = began.and_then(|began| Timestamp::now().duration_since(began).try_into().ok()).unwrap_or_default();
        let limits = Limits { wallclock: agents.limits.wallclock.saturating_sub(age), ..agents.limits };
        let blank = Derivation {
            state: State::Running.into(),
            preflight: None,
            verdict: None,
            end_time: None,
            recipe_skeleton: String::new(),
            stored_name: String::new(),
            ..first.clone()
        };
        updates.send_modify(|shown| *shown = Derivation { usage: shown.usage, ..blank.clone() });
        let (library, derivation_id) = (generator.library.clone(), first.id.clone());
        Self {
            generator,
            unknown: unknown.clone(),
            blank,
            steps: unknown.request.options.as_ref().map_or(1, |options| options.steps.max(1)),
            budget: Budget::new(limits),
            journal: Journal { library, derivation_id, agent: v1::Agent::Generator },
            ledger: Mutex::default(),
            updates,
            tenure,
            hush: cancel.child_token(),
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_passed(&self) -> bool {
        self.ledger().last.as_ref().is_some_and(passed)
    }

    fn usage(&self) -> v1::Usage {
        accounts::usage(self.budget.spent(), self.ledger().chip_seconds)
    }

    fn book(&self, checked: Derivation, recipe: &str) {
        let (usage, mut ledger) = (checked.usage.unwrap_or_default(), self.ledger());
        self.budget.add(accounts::spending(usage));
        ledger.chip_seconds += usage.chip_seconds;
        ledger.checked.push(recipe.to_owned());
        ledger.last = Some(checked);
    }

    /// A recipe that another derivation has learned since this one was planned, and its candidate.
    async fn learned_meanwhile(&mut self) -> Option<(String, (Derivation, v1::CheckRequest))> {
        let now = self.generator.learned(&self.unknown.brief).await.ok()??;
        let before = self.unknown.learned.replace(now.clone());
        let no_run_left = self.unknown.request.level() == Level::Hardware && self.budget.remaining().slice_runs == 0;
        if now.awaits_approval || before.as_ref() == Some(&now) || no_run_left {
            return None;
        }
        self.prepare(&now.text).await.ok().map(|prepared| (now.text, prepared))
    }

    async fn converse(&self, agents: &Agents) -> Result<Ending, Stop> {
        let files =
            vec![("source.yaml", self.unknown.source.clone()), ("draft.yaml", self.unknown.brief.draft.clone())];
        let workbench = Workbench::new(&*agents.sandboxes, format!("{} generator", self.blank.id), files);
        let sandbox = workbench.describe(self.unknown.request.level() != Level::Static).await;
        let operator = &self.generator.config.operator;
        let facts =
            Facts { namespace: &operator.namespace, service_account: &operator.service_account, sandbox: &sandbox };
        let model = Measured::generator(&agents.models, &self.blank.id);
        let agent = Agent { model: &model, budget: &self.budget, observer: self, cancel: &self.hush };
        let (prompt, task) = (preflight_prompts::generator(facts, &agents.policy), self.task().await);
        let ended = agent.run(&prompt, &task, &self.tools(&workbench)).instrument(model.conversation()).await;
        workbench.close().await;
        ended
    }

    /// The last check's verdict or, if there was none, the rules'; and why the agent went no further.
    async fn conclude(&self, first: Derivation, ended: Result<Ending, Stop>) -> Derivation {
        let last = self.ledger().last.clone();
        let (was_checked, mut usage) = (last.is_some(), self.usage());
        let mut derivation = last.unwrap_or(first);
        if passed(&derivation) {
            let kept = self.generator.learned(&self.unknown.brief).await.ok().flatten();
            let reminder = kept.filter(|it| it.awaits_approval).map(|it| learned::awaits_approval(&it.name));
            derivation.verdict.get_or_insert_default().findings.extend(reminder.as_ref().map(convert::finding));
            return Derivation { usage: Some(usage), ..derivation };
        }
        if matches!(ended, Err(Stop::Cancelled | Stop::Budget(Spent::Wallclock))) {
            // A check may have been under way.
            derivation = Derivation { usage: None, ..self.updates.borrow().clone() };
            self.tenure.release(&mut derivation).await;
            let runs = derivation.usage.unwrap_or_default();
            usage.slice_runs = usage.slice_runs.max(runs.slice_runs);
            usage.chip_seconds = usage.chip_seconds.max(runs.chip_seconds);
        }
        derivation.usage = Some(usage);
        let state = match &ended {
            Err(Stop::Cancelled) | Ok(Ending::Decided) => return derivation,
            Err(Stop::Model(_)) if !was_checked => State::Failed,
            _ => State::Succeeded,
        };
        let finding = convert::finding(&why_stopped(ended));
        let was_cut_short = derivation.state() == State::Cancelled;
        let verdict = derivation.verdict.get_or_insert_default();
        if was_checked && !was_cut_short {
            verdict.findings.push(finding);
        } else {
            verdict.summary.clone_from(&finding.message);
            verdict.findings.splice(..usize::from(was_cut_short), [finding]);
        }
        ending::close(&mut derivation, state);
        derivation
    }
}

fn why_stopped(ended: Result<Ending, Stop>) -> Finding {
    let events = "`preflight derivations events` shows what it tried.";
    let gave_up =
        |why: &str| Finding::new("AGENT_GAVE_UP", format!("The agent has no verified preflight: {why}"), events);
    match ended {
        Ok(Ending::Spent(spent)) | Err(Stop::Budget(spent)) => {
            Finding::new("BUDGET_SPENT", format!("The agent was stopped: {spent}"), events)
        }
        Err(Stop::Model(error)) => Finding::new(
            "MODEL_FAILED",
            format!("The agent could not go on: {}", mask(&error.to_string())),
            "This says nothing about the job. Mend the cause and derive again.",
        ),
        Ok(Ending::Done(detail)) => gave_up(&format!("the model ended with {:?}", show::clip(&detail, 600))),
        Ok(Ending::Decided) => gave_up("no edit could help"),
        Err(stop) => gave_up(&stop.to_string()),
    }
}

#[tonic::async_trait]
impl Observer for Work<'_> {
    async fn observe(&self, event: Event) {
        if matches!(event, Event::Reply { .. }) && self.has_passed() {
            let mut ledger = self.ledger();
            ledger.replies_since_pass += 1;
            if ledger.replies_since_pass >= REPLIES_AFTER_A_PASS {
                self.hush.cancel();
            }
        }
        let detail = match &event {
            Event::ToolCall(call) => format!("the agent calls {}", show::clip(&call.name, 60)),
            _ => "the agent is thinking".to_owned(),
        };
        let progress = Some(Progress { phase: Phase::Checking.into(), detail, ..Progress::default() });
        let usage = Some(self.usage());
        self.updates.send_modify(|shown| (shown.progress, shown.usage) = (progress, usage));
        self.journal.observe(event).await;
    }
}
