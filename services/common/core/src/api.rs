//! The signatures that the services build on, ahead of the rules behind them.
#![allow(unused_variables, clippy::unimplemented)]

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    expectation::Expectation,
    settings::{Choices, Operator, Timeouts},
    shape::Shape,
    verdict::Verdict,
};

/// Why input is not accepted. The message names the place, the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// For a person.
    pub message: String,
    /// The source leaves out TPU labels. It may be accepted with [`Choices::pools`] filled in.
    pub wants_pools: bool,
}

/// YAML as kubectl reads it.
pub mod yaml {
    use super::*;
    /// The most that is read of any input, in bytes.
    pub const MAX_BYTES: usize = 3 << 20;
    /// The text of a file, in UTF-8 or the encoding that its byte order mark names.
    pub fn decode(bytes: &[u8]) -> Result<String, Refusal> {
        unimplemented!()
    }
    /// The objects in YAML or JSON documents, with lists flattened.
    pub fn read(text: &str) -> Result<Vec<Value>, Refusal> {
        unimplemented!()
    }
    /// The objects as YAML documents.
    pub fn write(objects: &[Value]) -> String {
        unimplemented!()
    }
}

/// The cluster's rules, as `--cluster-policy` gives them.
#[derive(Debug, Clone, Default)]
pub struct Policy {}

impl Policy {
    /// Reads a policy file.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        unimplemented!()
    }
}

/// A production workload, and the objects that came with it.
#[derive(Debug, Clone)]
pub struct Source {}

/// An object that a workload refers to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    /// Such as `v1`.
    pub api_version: String,
    /// Such as `ConfigMap`.
    pub kind: String,
    /// The object's name.
    pub name: String,
}

/// The objects that the workloads in `objects` refer to and that are not among them: ConfigMaps and training runtimes.
pub fn missing_references(objects: &[Value]) -> Vec<Reference> {
    unimplemented!()
}

impl Source {
    /// Reads a manifest. `workload`, as NAME or KIND/NAME, picks one of several.
    pub fn read(text: &str, workload: Option<&str>) -> Result<Self, Refusal> {
        unimplemented!()
    }
    /// The workload, as KIND/NAME.
    pub fn title(&self) -> String {
        unimplemented!()
    }
}

/// One difference between a source and its preflight.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// The place in the source.
    pub path: String,
    /// Empty for an addition. Credentials are masked.
    pub from: String,
    /// Empty for a removal.
    pub to: String,
    /// Why a preflight needs the change.
    pub reason: String,
}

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
    /// What to search and compare by: `kind`, `recipe`, `program`, `model` and the like.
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
    Ready(Preflight),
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
    unimplemented!()
}

/// Why a candidate may not run.
#[derive(Debug, Clone)]
pub enum Rejection {
    /// The source or the candidate is not acceptable input.
    Refused(Refusal),
    /// An invariant does not hold, or cannot be checked. The verdict is at the static level, and is no pass.
    Judged(Box<Verdict>),
}

/// Holds a candidate, whoever wrote it, to every invariant.
pub fn verify(source: &Source, candidate: &str, operator: &Operator, choices: &Choices) -> Result<Verified, Rejection> {
    unimplemented!()
}

/// A candidate that met the invariants.
#[derive(Debug, Clone)]
pub struct Verified {
    /// The candidate, with the changes from its source.
    pub preflight: Preflight,
    /// The source's shape.
    pub shape: Shape,
    /// What a run must show.
    pub expectation: Expectation,
    /// A pass at the static level, with any warnings and with what it does not cover.
    pub verdict: Verdict,
    /// The caller's own recipe, as YAML, if one was used.
    pub recipe: Option<String>,
    /// Images that are named by a tag, which can move.
    pub unpinned_images: Vec<String>,
    /// Why what runs may change with no change to the manifest, as when code is fetched at start.
    pub volatile: Option<String>,
    /// Why this may not go to a cluster: the source has host access that nobody granted.
    pub forbidden: Option<Refusal>,
}

/// All that the checker sets for one run.
#[derive(Debug, Clone)]
pub struct Stamp<'a> {
    /// Names the objects, and is the value of [`labels::RUN`](crate::labels::RUN). A DNS label of at most 32 bytes.
    pub name: &'a str,
    /// `PREFLIGHT_NONCE`.
    pub nonce: &'a str,
    /// `PREFLIGHT_SALT`. Below 10,000, so that the sum fits 32 bits.
    pub salt: u32,
    /// The deadlines follow from these.
    pub timeouts: Timeouts,
}

/// The objects of one run.
#[derive(Debug, Clone)]
pub struct Objects {
    /// ConfigMaps and Services: created first, then given the workload as their owner.
    pub dependents: Vec<Value>,
    /// A Job, JobSet, RayJob or MPIJob.
    pub workload: Value,
}

impl Verified {
    /// The objects to create for one run.
    pub fn stamp(&self, stamp: &Stamp<'_>) -> Objects {
        unimplemented!()
    }
    /// The source as it may be stored: the workload and what it refers to, with credentials masked.
    pub fn masked_source(&self) -> String {
        unimplemented!()
    }
}
