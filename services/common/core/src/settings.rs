//! The choices that a derivation is made under.

use std::{sync::Arc, time::Duration};

use crate::{Policy, recipe::Recipe, shape::Pool};

/// The operator's choices. No request, manifest or model changes them.
#[derive(Debug, Clone)]
pub struct Operator {
    /// Where preflights run.
    pub namespace: String,
    /// The account that their pods run as.
    pub service_account: String,
    /// The cluster's rules.
    pub policy: Policy,
    /// A bucket for what cannot run without one, such as Pathways.
    pub scratch_location: Option<String>,
    /// Runs use the requester's own credentials, so keeping a source's host access gives nobody new rights.
    pub own_credentials: bool,
}

impl Default for Operator {
    fn default() -> Self {
        Self {
            namespace: "test-preflight".to_owned(),
            service_account: "default".to_owned(),
            policy: Policy::default(),
            scratch_location: None,
            own_credentials: false,
        }
    }
}

/// The choices of one request.
#[derive(Debug, Clone)]
pub struct Choices {
    /// Training steps to run.
    pub steps: u32,
    /// The caller's recipes, tried before the shipped ones.
    pub recipes: Vec<Arc<Recipe>>,
    /// The limits written into the objects.
    pub timeouts: Timeouts,
    /// Where TPU labels that the source leaves out are looked up.
    pub pools: Vec<Pool>,
    /// What a server knows of the caller.
    pub grant: Grant,
}

/// What a server has found out about a caller, which decides whether a job keeps host access.
#[derive(Debug, Clone, Default)]
pub struct Grant {
    /// The caller has the right to it.
    pub host_access: bool,
    /// Where the caller's account is. The cluster policy is held to this, since a manifest may name any namespace.
    pub caller_namespace: Option<String>,
}

impl Default for Choices {
    fn default() -> Self {
        Self {
            steps: 1,
            recipes: Vec::new(),
            timeouts: Timeouts::default(),
            pools: Vec::new(),
            grant: Grant::default(),
        }
    }
}

/// How long each phase of a run may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeouts {
    /// Waiting for capacity.
    pub queue: Duration,
    /// From the first pod bound until all are running.
    pub start: Duration,
    /// Running.
    pub run: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { queue: Duration::from_hours(1), start: Duration::from_mins(15), run: Duration::from_mins(30) }
    }
}

/// Reads a duration such as `90s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = if text == "0" { Ok(jiff::Span::new()) } else { text.parse::<jiff::Span>() };
    let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let signed = signed.map_err(|_| "expected a number and a unit, such as 90s, 15m, 1h30m or 7d")?;
    signed.try_into().map_err(|_| "a duration cannot be negative".into())
}
