//! When each phase of a run began.

use preflight_core::expectation::Expectation;

use crate::{
    Observations,
    observations::Millis,
    pods::{Member, latest, members},
    waiting::missing,
};

/// When each phase of a run began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeline {
    /// It began to wait for capacity.
    pub queued_at: Millis,
    /// The first pod with chips got a node.
    pub bound_at: Option<Millis>,
    /// Every pod had started.
    pub started_at: Option<Millis>,
}

/// The phases that a run has reached.
pub fn timeline(seen: &Observations, expected: &Expectation) -> Timeline {
    let on_chips = members(seen, expected).filter(|member| member.role.chips > 0);
    Timeline {
        queued_at: seen.queued_at,
        bound_at: on_chips.filter_map(|member| member.pod.bound_at).min(),
        started_at: latest(members(seen, expected).map(Member::started_at)).filter(|_| missing(seen, expected) == 0),
    }
}
