//! From a source to the draft of its preflight.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use crate::{
    Change, Objects, Refusal, Source, Verified,
    changes::distinct,
    invariants::Bounds,
    json::Json,
    kinds,
    memo::{Key, Memo},
    rules::{self, Built},
    settings::{Choices, Operator, Timeouts},
    shape::Shape,
    slug::label,
    template,
    verdict::Verdict,
};

/// How much of the source's name goes into the preflight's, which must leave room for a role and an index.
const NAME_BYTES: usize = 20;

/// A smoke test of one slice.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preflight {
    /// A slug.
    pub name: String,
    /// YAML documents that kubectl can create.
    pub manifest: String,
    /// A hash of the whole preflight, less its names and deadlines.
    pub fingerprint: String,
    /// Every difference from the source.
    pub changes: Vec<Change>,
    /// What to search and compare by: `kind`, `recipe`, `program`, and the settings that the recipe keeps.
    pub features: BTreeMap<String, String>,
    /// The distinct images, sorted.
    pub images: Vec<String>,
}

/// What the rules made of a source.
#[derive(Debug, Clone)]
pub struct Derived {
    /// The source's shape.
    pub shape: Shape,
    /// The preflight, or why there is none.
    pub draft: Draft,
}

/// The rules' answer for a source that was not refused.
#[derive(Debug, Clone)]
pub enum Draft {
    /// A candidate, still to be verified.
    Ready(Arc<Preflight>),
    /// No preflight: the program is unknown (`NEEDS_RECIPE`), or the source is plainly broken.
    Stopped {
        /// Inconclusive or failed, at the static level.
        verdict: Verdict,
        /// With `NEEDS_RECIPE`, a recipe to fill in.
        recipe_skeleton: Option<String>,
    },
}

/// Drafts the preflight of a source.
pub fn derive(source: &Source, operator: &Operator, choices: &Choices) -> Result<Derived, Refusal> {
    Ok(Drafted::of(source, operator, choices)?.derived.clone())
}

/// The rules' work on one source, under one set of choices.
pub(crate) struct Drafted {
    pub derived: Derived,
    pub bounds: Bounds,
    /// What a ready draft was made from, and the objects that its manifest spells.
    pub made: Option<(Built, Objects)>,
    /// The draft, if it meets the invariants, once someone has asked.
    pub verified: OnceLock<Option<Arc<Verified>>>,
}

impl Drafted {
    pub(crate) fn of(source: &Source, operator: &Operator, choices: &Choices) -> Result<Arc<Self>, Refusal> {
        static DRAFTED: Memo<Arc<Drafted>> = Memo::new();
        let make = || Self::make(source, operator, choices).map(Arc::new);
        DRAFTED.get_or_make(Self::key(source, operator, choices), make)
    }

    /// Stands for all that a draft follows from.
    pub(crate) fn key(source: &Source, operator: &Operator, choices: &Choices) -> Key {
        source.key.and(&format!("{operator:?}{choices:?}"))
    }

    fn make(source: &Source, operator: &Operator, choices: &Choices) -> Result<Self, Refusal> {
        let workload = kinds::read(source, &choices.pools)?;
        let (shape, bounds) = (workload.shape.clone(), Bounds::of(&workload));
        let (draft, made) = match rules::build(source, workload, operator, choices) {
            Ok(built) => {
                let (preflight, objects) = Preflight::of(&built, source, choices.timeouts);
                (Draft::Ready(preflight.into()), Some((built, objects)))
            }
            Err(stop) => {
                let (verdict, recipe_skeleton) = stop.verdict()?;
                (Draft::Stopped { verdict, recipe_skeleton }, None)
            }
        };
        Ok(Self { derived: Derived { shape, draft }, bounds, made, verified: OnceLock::new() })
    }
}

impl Preflight {
    /// The preflight, and the objects that its manifest spells.
    pub(crate) fn of(built: &Built, source: &Source, timeouts: Timeouts) -> (Self, Objects) {
        let fingerprint = built.template.fingerprint(built.expectation.step.as_ref());
        let name = format!("pf-{}-{}", label(source.name(), NAME_BYTES), &fingerprint[..8]);
        let objects = built.template.render(&name, timeouts);
        let mut images = BTreeSet::new();
        objects.workload.each(&mut |value| {
            let image = value.at("image");
            images.extend(image.as_str().or(image["reference"].as_str()).map(str::to_owned));
        });
        let named = |change: &Change| Change {
            path: change.path.clone(),
            from: change.from.clone(),
            to: template::fill(&change.to, &name, timeouts),
            reason: change.reason.clone(),
        };
        let preflight = Self {
            manifest: objects.manifest(),
            changes: distinct(built.notes.changes.iter().map(named)),
            features: built.features.clone(),
            images: images.into_iter().collect(),
            name,
            fingerprint,
        };
        (preflight, objects)
    }
}
