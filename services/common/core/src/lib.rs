//! Manifests, shapes, recipes, rules and invariants, with no I/O.
//!
//! [`Source::read`] reads a production manifest, [`derive()`] drafts its preflight, and [`verify`] holds any candidate
//! to the invariants. What comes out of that, a [`Verified`], is the only thing that can be run.

pub mod authored;
mod canonical;
mod changes;
mod command;
pub mod expectation;
mod glob;
mod invariants;
pub mod json;
mod kinds;
pub mod labels;
pub mod launcher;
pub mod mask;
mod memo;
mod pod;
mod policy;
mod preflight;
pub mod quantity;
pub mod recipe;
mod rules;
pub mod settings;
pub mod shape;
mod slug;
mod source;
mod stop;
mod storage;
mod template;
mod tpu;
mod unfilled;
pub mod verdict;
mod warm;
pub mod yaml;

pub use changes::Change;
pub use invariants::{Rejection, Verified, verify};
pub use kinds::workload_kinds;
pub use policy::Policy;
pub use preflight::{Derived, Draft, Preflight, derive};
pub use slug::slug;
pub use source::{Reference, Source, missing_references};
pub use stop::Refusal;
pub use template::{Objects, Stamp};
pub use warm::warm_up;
