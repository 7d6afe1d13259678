//! One derivation's limits, over both agents.
//!
//! The generator holds the derivation's [`Budget`]. It sends [`Budget::remaining`] with each check; the checker makes
//! a budget of that and answers with its [`Budget::spent`], which the generator passes to [`Budget::add`].

use std::{
    ops::AddAssign,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::Tokens;

/// The most that may be spent. Zero allows nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    /// Calls to a model. Retries of one call count once.
    pub model_calls: u32,
    /// Time, counted from [`Budget::new`].
    pub wallclock: Duration,
    /// Dollars, if they are limited.
    pub cost_usd: Option<f64>,
    /// Gangs submitted to the cluster.
    pub slice_runs: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { model_calls: 40, wallclock: Duration::from_hours(2), cost_usd: None, slice_runs: 3 }
    }
}

impl Limits {
    /// The tighter of each pair, so that a request can lower a service's own limits but not raise them.
    pub fn min(self, other: Self) -> Self {
        Self {
            model_calls: self.model_calls.min(other.model_calls),
            wallclock: self.wallclock.min(other.wallclock),
            cost_usd: self.cost_usd.into_iter().chain(other.cost_usd).reduce(f64::min),
            slice_runs: self.slice_runs.min(other.slice_runs),
        }
    }
}

/// What has been spent.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Spending {
    /// Calls to a model, answered or not.
    pub model_calls: u32,
    /// Tokens sent to models.
    pub input_tokens: u64,
    /// Tokens received from models.
    pub output_tokens: u64,
    /// The price of those tokens, where it is known.
    pub cost_usd: f64,
    /// Gangs submitted to the cluster.
    pub slice_runs: u32,
}

impl AddAssign for Spending {
    fn add_assign(&mut self, more: Self) {
        self.model_calls = self.model_calls.saturating_add(more.model_calls);
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cost_usd += more.cost_usd;
        self.slice_runs = self.slice_runs.saturating_add(more.slice_runs);
    }
}

/// Dollars for a million tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Price {
    /// Sent.
    pub input: f64,
    /// Received.
    pub output: f64,
}

impl Price {
    /// What these tokens cost, in dollars.
    pub fn of(self, tokens: Tokens) -> f64 {
        (tokens.input as f64 * self.input + tokens.output as f64 * self.output) / 1e6
    }
}

/// The limit that was reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Spent {
    /// `--max-turns`.
    #[error("the budget of model calls is spent; raise --max-turns")]
    ModelCalls,
    /// `--max-wallclock`.
    #[error("the budget of time is spent; raise --max-wallclock")]
    Wallclock,
    /// `--max-cost`.
    #[error("the budget of money is spent; raise --max-cost")]
    Cost,
    /// `--max-cost` came with a request and this service has no price for its model, or a reply counted no tokens.
    #[error("--max-cost cannot be kept: the model has no --model-price, or its server does not count tokens")]
    Unpriced,
    /// `--max-slice-runs`.
    #[error("the budget of slice runs is spent; raise --max-slice-runs")]
    SliceRuns,
}

/// Limits and a running total. Clones share the total.
#[derive(Debug, Clone)]
pub struct Budget {
    limits: Limits,
    started: Instant,
    spent: Arc<Mutex<Spending>>,
}

impl Budget {
    /// Starts the clock.
    pub fn new(limits: Limits) -> Self {
        Self { limits, started: Instant::now(), spent: Arc::default() }
    }

    /// The total so far.
    pub fn spent(&self) -> Spending {
        *self.total()
    }

    /// Counts what was spent elsewhere: the checker's slice runs and model calls.
    pub fn add(&self, spending: Spending) {
        *self.total() += spending;
    }

    /// The limits for work that is handed to another service.
    pub fn remaining(&self) -> Limits {
        let spent = self.spent();
        Limits {
            model_calls: self.limits.model_calls.saturating_sub(spent.model_calls),
            wallclock: self.limits.wallclock.saturating_sub(self.started.elapsed()),
            cost_usd: self.limits.cost_usd.map(|limit| (limit - spent.cost_usd).max(0.0)),
            slice_runs: self.limits.slice_runs.saturating_sub(spent.slice_runs),
        }
    }

    /// Whether a model may be called. This counts nothing.
    pub fn check_model_call(&self) -> Result<(), Spent> {
        match self.remaining() {
            Limits { wallclock: Duration::ZERO, .. } => Err(Spent::Wallclock),
            Limits { cost_usd: Some(0.0), .. } => Err(Spent::Cost),
            Limits { model_calls: 0, .. } => Err(Spent::ModelCalls),
            _ => Ok(()),
        }
    }

    /// Whether a model's candidate may take a slice. It needs a review afterwards, so a model call must be left too.
    /// This counts nothing: [`add`](Self::add) the runs that the checker reports.
    pub fn check_slice_run(&self) -> Result<(), Spent> {
        if self.remaining().slice_runs == 0 { Err(Spent::SliceRuns) } else { self.check_model_call() }
    }

    /// Completes when the time is up.
    pub async fn expired(&self) {
        let left = self.remaining().wallclock;
        // Even a sleep of no length waits for the timer's next tick.
        if !left.is_zero() {
            tokio::time::sleep(left).await;
        }
    }

    /// A call is counted before it is made, so that one which is cut short counts too.
    pub(crate) fn begin_model_call(&self, price: Option<Price>) -> Result<(), Spent> {
        self.check_model_call()?;
        if self.limits.cost_usd.is_some() && price.is_none() {
            return Err(Spent::Unpriced);
        }
        self.add(Spending { model_calls: 1, ..Spending::default() });
        Ok(())
    }

    /// Counts a reply's tokens, and gives their cost.
    pub(crate) fn charge(&self, tokens: Tokens, price: Option<Price>) -> f64 {
        let cost_usd = price.unwrap_or_default().of(tokens);
        self.add(Spending {
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            cost_usd,
            ..Spending::default()
        });
        cost_usd
    }

    /// A server that counts no tokens would spend without limit.
    pub(crate) fn check_counted(&self, tokens: Tokens, price: Option<Price>) -> Result<(), Spent> {
        let uncounted = self.limits.cost_usd.is_some() && tokens.input == 0 && price != Some(Price::default());
        if uncounted { Err(Spent::Unpriced) } else { Ok(()) }
    }

    fn total(&self) -> MutexGuard<'_, Spending> {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
