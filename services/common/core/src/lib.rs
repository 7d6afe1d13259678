//! Manifests, shapes, recipes, rules and invariants, with no I/O.
//!
//! [`Source::read`] reads a production manifest, [`derive`] drafts its preflight, and [`verify`] holds any candidate
//! to the invariants. What comes out of that, a [`Verified`], is the only thing that can be run.

mod api;
pub mod expectation;
pub mod labels;
pub mod mask;
pub mod recipe;
pub mod settings;
pub mod shape;
pub mod verdict;

pub use api::*;
