//! What the generator's agent and the checker's share: the event log, the workbench and the accounts.

pub mod accounts;
mod filing;
mod inspect;
mod journal;
mod measured;
pub mod show;
mod workbench;

use std::{fmt, sync::Arc};

pub use filing::Filing;
pub use inspect::{inspected, inspection};
pub use journal::Journal;
pub use measured::Measured;
use preflight_model::{Limits, Models};
pub use workbench::{Command, Ran, Sandboxes, Shell, Workbench};

/// What a service needs in order to run its agent.
#[derive(Clone)]
pub struct Agents {
    /// Who answers.
    pub models: Models,
    /// What one derivation may spend.
    pub limits: Limits,
    /// Where their shell commands run.
    pub sandboxes: Arc<dyn Sandboxes>,
    /// The operator's prose, for the generator's prompt.
    pub policy: String,
}

impl fmt::Debug for Agents {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Agents").field("limits", &self.limits).finish_non_exhaustive()
    }
}
