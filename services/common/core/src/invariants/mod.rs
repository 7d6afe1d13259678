//! Holds a candidate, whoever wrote it, against its source.
//!
//! Two checks overlap on purpose. One compares the candidate with what the rules make of the source, and allows only
//! differences that are known to be harmless, so that nothing unforeseen gets in. The other knows nothing of the rules,
//! so that a fault in them cannot let production's storage, secrets or retries through.

mod absolute;
mod difference;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::absolute::Bounds;
use crate::{
    Draft, Objects, Preflight, Refusal, Source, Stamp,
    changes::distinct,
    expectation::Expectation,
    json::Json,
    kinds::Kind,
    labels,
    launcher::PLAN_FILE,
    memo::Memo,
    preflight::Drafted,
    recipe::Author,
    rules::Built,
    settings::{Choices, Operator},
    shape::Shape,
    verdict::{Blame, Finding, Level, Outcome, Verdict},
    yaml,
};

/// The most findings that a verdict lists.
const MAX_FINDINGS: usize = 20;
/// A candidate may run more steps than were asked for, up to this many.
const MAX_STEPS: u64 = 100;

/// Why a candidate may not run.
#[derive(Debug, Clone)]
pub enum Rejection {
    /// The source or the candidate is not acceptable input.
    Refused(Refusal),
    /// An invariant does not hold, or cannot be checked. The verdict is at the static level, and is no pass.
    Judged(Box<Verdict>),
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A candidate that met the invariants.
#[derive(Debug, Clone)]
pub struct Verified {
    /// The candidate, with the changes from its source.
    pub preflight: Arc<Preflight>,
    /// The source's shape.
    pub shape: Shape,
    /// What a run must show.
    pub expectation: Expectation,
    /// A pass at the static level, with any warnings and with what it does not cover.
    pub verdict: Verdict,
    /// The training steps that it runs.
    pub steps: u32,
    /// The caller's own recipe, as YAML, if one was used.
    pub recipe: Option<String>,
    /// A model wrote the recipe.
    pub model_written: bool,
    /// The recipe has a harness.
    pub has_harness: bool,
    /// Images that are named by a tag, which can move.
    pub unpinned_images: Vec<String>,
    /// Why what runs may change with no change to the manifest, as when code is fetched at start.
    pub volatile: Option<String>,
    /// Why this may not go to a cluster: the source has host access that nobody granted.
    pub forbidden: Option<Refusal>,
    template: Arc<Objects>,
    source: Source,
}

impl Verified {
    fn of(preflight: Arc<Preflight>, built: &Built, source: &Source, steps: u32) -> Arc<Self> {
        let not_run = "anything on hardware: nothing has run".to_owned();
        let verdict = Verdict {
            outcome: Outcome::Pass,
            level: Level::Static,
            summary: "The preflight meets every invariant. Nothing has run on hardware.".to_owned(),
            findings: distinct(built.notes.warnings.clone()),
            not_covered: [vec![not_run], built.expectation.not_covered.clone()].concat(),
        };
        Arc::new(Self {
            unpinned_images: preflight.images.iter().filter(|image| !image.contains("@sha256:")).cloned().collect(),
            preflight,
            shape: built.shape.clone(),
            expectation: built.expectation.clone(),
            verdict,
            steps,
            model_written: built.recipe.author == Author::Model,
            has_harness: built.recipe.harness.is_some(),
            recipe: built.recipe.text.clone(),
            volatile: built.notes.volatile.clone(),
            forbidden: built.forbidden.clone(),
            template: built.template.clone(),
            source: source.clone(),
        })
    }

    /// The objects to create for one run.
    pub fn stamp(&self, stamp: &Stamp<'_>) -> Objects {
        self.template.stamp(stamp)
    }

    /// The source as it may be stored: the workload and what it refers to, with credentials masked.
    pub fn masked_source(&self) -> String {
        self.source.manifest()
    }
}

/// One invariant that does not hold.
fn violation(code: &str, path: &str, what: impl std::fmt::Display) -> Finding {
    let message = crate::mask::mask(&format!("{path}: {what}")).into_owned();
    Finding::new(
        code,
        message,
        "Start from what `preflight derive -o yaml` prints for the source, and change the job or its recipe instead.",
    )
}

/// Holds a candidate, whoever wrote it, to every invariant.
pub fn verify(
    source: &Source,
    candidate: &str,
    operator: &Operator,
    choices: &Choices,
) -> Result<Arc<Verified>, Rejection> {
    static VERIFIED: Memo<Arc<Verified>> = Memo::new();
    if let Some(verified) = own_draft(source, candidate, operator, choices) {
        return Ok(verified);
    }
    let key = Drafted::key(source, operator, choices).and(candidate);
    VERIFIED.get_or_make(key, || compare(source, candidate, operator, choices))
}

/// A candidate that is the rules' own draft, letter for letter, need not be parsed and compared with itself.
fn own_draft(source: &Source, candidate: &str, operator: &Operator, choices: &Choices) -> Option<Arc<Verified>> {
    let drafted = Drafted::of(source, operator, choices).ok()?;
    let (Draft::Ready(preflight), Some((built, objects))) = (&drafted.derived.draft, &drafted.made) else {
        return None;
    };
    if candidate != preflight.manifest || candidate.len() > yaml::MAX_BYTES {
        return None;
    }
    let check = || {
        let all = Vec::from_iter(objects.all());
        let findings = absolute::check(&all, &objects.workload, &drafted.bounds, operator, choices);
        findings.is_empty().then(|| Verified::of(preflight.clone(), built, source, choices.steps))
    };
    drafted.verified.get_or_init(check).clone()
}

fn compare(
    source: &Source,
    candidate: &str,
    operator: &Operator,
    choices: &Choices,
) -> Result<Arc<Verified>, Rejection> {
    let objects = yaml::read(candidate).map_err(|refusal| Refusal::at("the candidate", refusal))?;
    let choices = Choices { steps: planned_steps(&objects).max(choices.steps), ..choices.clone() };
    let drafted = Drafted::of(source, operator, &choices)?;
    let failed = |findings: Vec<Finding>| {
        let findings = distinct(findings).into_iter().take(MAX_FINDINGS).collect();
        Rejection::Judged(Box::new(Verdict::decided_by(Outcome::Fail(Blame::Derivation), Level::Static, findings)))
    };
    let workloads: Vec<&Value> = objects.iter().filter(|object| Kind::of(object).is_some()).collect();
    let [own] = workloads.as_slice() else {
        let what = format!("it has {} workloads, and must have one", workloads.len());
        return Err(failed(vec![violation("UNEXPECTED_OBJECT", "the candidate", what)]));
    };
    let mut findings = absolute::check(&Vec::from_iter(&objects), own, &drafted.bounds, operator, &choices);

    let (draft, as_drafted) = match (&drafted.derived.draft, &drafted.made) {
        (Draft::Ready(draft), Some((built, _))) => (draft, built),
        (Draft::Stopped { verdict, .. }, _) if findings.is_empty() || matches!(verdict.outcome, Outcome::Fail(_)) => {
            return Err(Rejection::Judged(Box::new(verdict.clone())));
        }
        (Draft::Stopped { verdict, .. }, _) => {
            // There is no derived preflight to start from.
            let remedy =
                "`preflight derive` must first accept the source: see NEEDS_RECIPE. Then start from what it prints.";
            findings.truncate(MAX_FINDINGS - 1);
            findings.iter_mut().for_each(|finding| remedy.clone_into(&mut finding.remedy));
            return Err(failed([findings, verdict.findings.clone()].concat()));
        }
        _ => return Err(failed(findings)),
    };
    let mut built = as_drafted.clone();
    let name = own["metadata"]["labels"][labels::RUN].as_str().unwrap_or(own["metadata"]["name"].text()).to_owned();
    findings.extend(difference::reconcile(&mut built, objects, &name, choices.timeouts));
    if !findings.is_empty() {
        return Err(failed(findings));
    }

    let is_unchanged = built.template == as_drafted.template;
    let preflight = if is_unchanged { draft.clone() } else { Preflight::of(&built, source, choices.timeouts).0.into() };
    Ok(Verified::of(preflight, &built, source, choices.steps))
}

fn planned_steps(objects: &[Value]) -> u32 {
    let plan =
        objects.iter().find_map(|object| serde_json::from_str::<Value>(object["data"][PLAN_FILE].as_str()?).ok());
    plan.and_then(|plan| plan["steps"].as_u64()).filter(|steps| *steps <= MAX_STEPS).unwrap_or(0) as u32
}
