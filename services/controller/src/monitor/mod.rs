//! Runs stored preflights again on idle slices, and reports those that have got worse.
//!
//! Each round takes a `survey`, from which the `schedule` and any `regression` follow with no I/O. The checker sees to
//! it that a run takes only idle nodes, and gives way.

#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod history;
pub(crate) mod idle;
mod ledger;
mod regression;
mod schedule;
pub(crate) mod survey;

use std::{collections::HashSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use preflight_rpc::metrics::{Counter, Gauge};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use self::ledger::{Attempt, Ending, Ledger};
pub use self::{
    regression::{Change, Regression},
    survey::Survey,
};
use crate::Context;

const KEY: &str = "monitor";
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// The checker answers from its cache.
const POOL_POLL: Duration = Duration::from_secs(2);
/// Each leaves a derivation in the history, even if it takes no chips.
const ATTEMPTS_IN_A_ROUND: usize = 5;
/// Well within the time for which chat remembers what it has said.
const NEWS_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);

static RUNS: Counter<1> = Counter::new("monitor_runs", "Runs that the monitor tried, by how they ended", ["ending"]);
static REGRESSIONS: Gauge<0> = Gauge::new("monitor_regressions", "Preflights that have got worse, and still are", []);

struct Monitor<'a> {
    context: &'a Context,
    /// The keys of the regressions that stood in the last round.
    reported: HashSet<String>,
}

pub(crate) async fn run(context: &Context) {
    let mut monitor = Monitor { context, reported: HashSet::new() };
    // It grows, since nodes that have just changed are soon ready, and a round reads much.
    let mut pause = SHORTEST_PAUSE;
    loop {
        let pools = monitor.pools().await;
        match monitor.round().await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(status) => tracing::warn!("the monitor will try again: {}", status.message()),
        }
        let changed = async {
            while monitor.pools().await == pools {
                tokio::time::sleep(POOL_POLL).await;
            }
        };
        pause = match tokio::time::timeout(pause, changed).await {
            Ok(()) => SHORTEST_PAUSE,
            Err(_) => monitor.longest_pause().min(pause * 2),
        };
    }
}

impl Monitor<'_> {
    fn longest_pause(&self) -> Duration {
        let interval = self.context.config.monitor_interval;
        interval.map_or(LONGEST_PAUSE, |interval| (interval / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }

    /// Only names and versions, since an autoscaler changes the rest all the time.
    async fn pools(&self) -> Option<Vec<(String, Vec<String>)>> {
        let (_, pools) = survey::pools(&self.context.checker, false).await.ok()?;
        Some(pools.into_iter().map(|pool| (pool.name, pool.node_versions)).collect())
    }

    /// Makes at most one run, and says whether it did.
    async fn round(&mut self) -> Result<bool, Status> {
        let survey = Survey::take(&self.context.checker, &self.context.library).await?;
        self.report(&survey);
        let Some(interval) = self.context.config.monitor_interval else { return Ok(false) };

        let saved: Ledger = self.context.state.get(KEY).await?.unwrap_or_default();
        let mut ledger = Ledger { tested: schedule::current(&saved.tested, &survey.pools), ..saved.clone() };
        ledger.rests.retain(|_, until| *until > survey.now);
        if let Some(attempt) = ledger.running.clone() {
            return self.see_through(&mut ledger, attempt, interval).await.map(|_| true);
        } else if ledger != saved {
            self.context.state.put(KEY, &ledger).await?;
        }

        let due = schedule::due(&survey, &ledger.tested, interval);
        if due.is_empty() {
            tracing::debug!("nothing is due");
            return Ok(false);
        }
        let (_, pools) = survey::pools(&self.context.checker, true).await?;
        let (mut attempts, mut too_dear) = (0, u32::MAX);
        for due in due {
            let planned = ledger.plan(&due, &pools);
            let state = if planned.is_some() { "due" } else { "due, but it rests or no slice is idle" };
            tracing::debug!(preflight = survey::name(due.entry), reason = ?due.reason, "{state}");
            let Some(attempt) = planned.filter(|attempt| attempt.chips < too_dear) else { continue };
            ledger.running = Some(attempt.clone());
            self.context.state.put(KEY, &ledger).await?;
            let chips = attempt.chips;
            match self.see_through(&mut ledger, attempt, interval).await? {
                Ending::Tested => return Ok(true),
                Ending::OverBudget => too_dear = chips,
                Ending::NoChips | Ending::Untestable => attempts += 1,
            }
            if attempts == ATTEMPTS_IN_A_ROUND {
                break;
            }
        }
        Ok(false)
    }

    /// Starts the run, or joins it if an earlier leader did.
    async fn see_through(&self, ledger: &mut Ledger, attempt: Attempt, interval: Duration) -> Result<Ending, Status> {
        let Context { budget, generator, state, .. } = self.context;
        let (preflight, pool) = (&attempt.request.preflight_name, &attempt.pool);
        let ending = match budget
            .derive(generator, attempt.request.clone(), attempt.chips, &CancellationToken::new())
            .await
        {
            Ok(Some(derivation)) => {
                let summary = derivation.verdict.as_ref().map_or("", |verdict| &verdict.summary);
                tracing::info!(preflight, pool, derivation = derivation.id, "monitored: {summary}");
                Ending::of(&derivation, preflight)
            }
            Ok(None) => {
                tracing::info!(preflight, "today's budget has no room to run it again");
                Ending::OverBudget
            }
            Err(status) if matches!(status.code(), Code::InvalidArgument | Code::NotFound | Code::AlreadyExists) => {
                tracing::warn!(preflight, "it cannot be run again: {}", status.message());
                Ending::Untestable
            }
            Err(status) => return Err(status),
        };
        RUNS.inc([ending.name()]);
        ledger.note(&attempt, ending, Timestamp::now(), interval);
        state.put(KEY, ledger).await?;
        Ok(ending)
    }

    fn report(&mut self, survey: &Survey) {
        let (regressions, mut standing) = (survey.regressions(), HashSet::new());
        REGRESSIONS.set([], regressions.len() as i64);
        for regression in regressions {
            let notice = regression.notice();
            let is_news = !regression.since.is_empty() && survey.now.duration_since(regression.end_time) < NEWS_FOR;
            standing.insert(notice.key.clone());
            if is_news && !self.reported.contains(&notice.key) {
                let (preflight, nodes) = (&regression.preflight, regression.some_nodes());
                tracing::warn!(preflight, nodes, "{}: {}", notice.headline, regression.summary);
                self.context.chat.say(notice);
            }
        }
        self.reported = standing;
    }
}
