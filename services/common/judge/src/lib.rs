//! Turns what a run showed into a verdict, with no I/O.
//!
//! A [`Scanner`] boils each log down as it streams by. [`judge`] weighs those and the other [`Observations`] against
//! an [`Expectation`](preflight_core::expectation::Expectation), and answers with a verdict or a reason to wait.

mod cause;
mod containers;
mod decide;
mod evidence;
mod excerpt;
mod fault;
mod hosts;
mod lines;
pub mod log;
pub mod observations;
mod pods;
mod proof;
mod scanner;
mod shrinking;
mod signatures;
mod timeline;
mod waiting;
mod warnings;

pub use cause::Cause;
pub use decide::{Decision, Phase, Saved, judge, judge_refusal};
pub use hosts::{Host, HostState, chip_seconds, hosts, median, step_seconds};
pub use observations::Observations;
pub use pods::trainers_have_ended;
pub use scanner::{Rules, Scanner};
pub use timeline::{Timeline, timeline};
