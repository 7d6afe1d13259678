//! One hold, from Kueue's reservation to our answer.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use preflight_proto::v1::{Derivation, DeriveRequest, Options};
use preflight_rpc::{
    convert,
    metrics::{Counter, Gauge, Histogram},
    repeatable, status,
};
use tokio::time::{Instant, timeout_at};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::Status;
use tracing::Instrument;
use uuid::Uuid;

use super::{
    Gate, Mode,
    decision::{self, Decision, Reason},
    kueue::{self, Written},
    ledger::Run,
    shadow,
    sharing::{Ending, Shrinking},
    source::Source,
    workload::{Hold, Workload},
};
use crate::{
    chat::Notice,
    derivations::{self, Started, insist, slice_chips},
};

/// The job's chips should be free. This allows for an autoscaler, and for the pods that the job preempted to leave.
const QUEUE_TIMEOUT: Duration = Duration::from_mins(15);
/// Shadow mode holds no job for longer than this, even when a service hangs.
const SHADOW_LIMIT: Duration = Duration::from_secs(30);

static DECISIONS: Counter<2> = Counter::new("gate_decisions", "Workloads that the gate answered", ["mode", "reason"]);
static WAITING: Gauge<0> = Gauge::new("gate_waiting", "Workloads that have quota, and wait for the gate", []);
static WAIT: Histogram<0> = Histogram::new("gate_wait_seconds", "Time that the gate took to answer", []);

pub(super) struct Hearing {
    gate: Arc<Gate>,
    workload: Arc<Workload>,
    hold: Hold,
    began: Instant,
    /// A run that is being started is not left before the ledger has it.
    starting: TaskTracker,
}

impl From<Status> for Decision {
    fn from(failure: Status) -> Self {
        status::refusal(&failure).map_or(Reason::OwnFault, |_| Reason::NotDerived).because(failure.message())
    }
}

impl Hearing {
    pub(super) fn new(gate: Arc<Gate>, workload: Arc<Workload>, hold: Hold) -> Self {
        Self { gate, workload, hold, began: Instant::now(), starting: TaskTracker::new() }
    }

    /// Answers, unless the hold ends first. Returns the Workload as last seen, if it is still there.
    pub(super) async fn conduct(mut self, ended: CancellationToken) -> Option<Arc<Workload>> {
        let (deadline, _waiting) = (self.deadline(), WAITING.hold([], 1));
        // Not even a bug of ours may leave the job waiting.
        let deciding = AssertUnwindSafe(self.decide()).catch_unwind();
        let decided = ended.run_until_cancelled(timeout_at(deadline, deciding)).await;
        self.starting.close();
        self.starting.wait().await;
        let decision = match decided {
            None => return Some(self.workload),
            Some(Ok(Ok(Ok(decision) | Err(decision)))) => decision,
            Some(Ok(Err(_))) => Reason::OwnFault.because("The gate broke down, and the controller's log says how."),
            Some(Err(_)) => Reason::HoldLimit.because(""),
        };
        self.gate.vacate(&self.workload.uid).await;
        // Our own answer ends the hold, so this goes on. The write itself finds out if it comes too late.
        self.answer(&decision).await
    }

    /// The limit counts from Kueue's reservation, so a new leader does not start it again.
    fn deadline(&self) -> Instant {
        let held = Duration::try_from(Timestamp::now().duration_since(self.hold.since)).unwrap_or_default();
        let left = self.gate.settings().hold_limit.saturating_sub(held);
        self.began + if self.gate.settings().mode == Mode::Shadow { left.min(SHADOW_LIMIT) } else { left }
    }

    /// The error is a decision too: one for which nothing was derived.
    async fn decide(&mut self) -> Result<Decision, Decision> {
        let (gate, chips) = (Arc::clone(&self.gate), self.workload.chips());
        let settings = gate.settings();
        if self.hold.opted_out {
            return Err(Reason::OptedOut.because(""));
        } else if chips < settings.min_chips.max(1) {
            return Err(Reason::TooSmall
                .because(format!("It has {chips} chips, and the gate starts at {}.", settings.min_chips.max(1))));
        }
        let source = gate.source(&self.workload).await?;
        insist(|| gate.ledger.load()).await?;
        let retries =
            gate.ledger.page(&self.workload.uid).retried.iter().filter(|id| **id != self.hold.id).count() as u32;

        let known = self.inquire(&source).await?;
        let slice = slice_chips(known.shape.as_ref());
        if !decision::needs_run(&known) {
            return Ok(Decision::on(&known, retries, settings));
        } else if u64::from(slice) > chips {
            return Err(Reason::TooSmall.because(format!("It has quota for {chips} chips, and one slice has {slice}.")));
        } else if settings.mode == Mode::Shadow {
            return Ok(Reason::NeedsRun.because(""));
        }

        let shrinking = Shrinking::of(&known);
        let fingerprint = known.preflight.unwrap_or_default().fingerprint;
        self.hold_with("").await;
        let turn = gate.sharing.turn(&fingerprint).await;
        let ending = match turn.ending(&shrinking, self.began) {
            Some(shared) => shared,
            None => {
                let own = self.run(&source).await;
                turn.end(shrinking, own.clone());
                own
            }
        };
        Ok(Decision::on(&*ending?, retries, settings))
    }

    /// Tells the job's owner what it waits for.
    async fn hold_with(&mut self, detail: &str) {
        let waiting = [("message", Reason::NeedsRun.because(detail).message().into())];
        match self.gate.kueue.write(Arc::clone(&self.workload), &self.hold, &waiting).await {
            Written::Done(workload) => self.workload = workload,
            // The chips are no longer the job's, as the dispatcher is about to learn.
            Written::TooLate(_) => std::future::pending().await,
        }
    }

    fn request(source: &Source, request_id: String, reuse_only: bool) -> DeriveRequest {
        let options = Options {
            no_model: true,
            reuse_only,
            reservation: Some(source.reservation.clone()),
            queue_timeout: Some(convert::duration(QUEUE_TIMEOUT)),
            ..Options::default()
        };
        DeriveRequest {
            source_manifest: source.manifest.clone(),
            request_id,
            options: Some(options),
            ..Default::default()
        }
    }

    /// All that can be known with no chips: the static checks, and whether a pass is fresh.
    async fn inquire(&self, source: &Source) -> Result<Derivation, Status> {
        let request = Self::request(source, format!("gate/{}", Uuid::new_v4()), true);
        let ask = || async {
            let _turn = self.gate.inquiries.acquire().await;
            self.gate.context.generator.clone().derive(repeatable(request.clone())).await
        };
        Ok(insist(ask).await?.into_inner().derivation.unwrap_or_default())
    }

    /// Runs one slice, or joins the run that an earlier leader began for this hold.
    async fn run(&mut self, source: &Source) -> Ending {
        let (gate, uid, hold) = (Arc::clone(&self.gate), self.workload.uid.clone(), self.hold.id.clone());
        gate.ledger.make_way(&uid, &hold, |id| gate.cancel(id)).await?;
        let request = Self::request(source, format!("gate/{hold}"), false);
        let starting = self.starting.spawn(
            async move {
                let started = Started::new(gate.context.generator.clone(), request).await?;
                let run = Run { hold, derivation: started.latest.id.clone() };
                gate.ledger.amend(&uid, |page| page.run = Some(run)).await;
                Ok::<_, Status>(started)
            }
            .in_current_span(),
        );
        let started = starting.await.map_err(|error| Status::internal(error.to_string()))??;
        self.hold_with(&decision::reference(&started.latest)).await;
        let mut ended = started.finish().await?;
        // It is kept for other jobs, and they need no manifest.
        ended.preflight = ended.preflight.map(|_| Default::default());
        Ok(Arc::new(ended))
    }

    async fn answer(&self, decision: &Decision) -> Option<Arc<Workload>> {
        let (gate, uid, reason) = (&self.gate, &self.workload.uid, decision.reason);
        let (mode, state, preface) = match gate.settings().mode {
            Mode::Enforce => ("enforce", reason.state(), ""),
            Mode::Shadow => ("shadow", "Ready", shadow::PREFACE),
        };
        let message = format!("{preface}{}", decision.message());
        let mut fields =
            vec![("state", state.into()), ("message", message.into()), ("lastTransitionTime", kueue::now())];
        if let (Reason::Retrying(delay), "Retry") = (reason, state) {
            fields.push(("requeueAfterSeconds", delay.as_secs().into()));
            gate.ledger.amend(uid, |page| page.retried.extend([self.hold.id.clone()])).await;
        }
        let workload = match gate.kueue.write(Arc::clone(&self.workload), &self.hold, &fields).await {
            Written::Done(workload) => workload,
            Written::TooLate(workload) => return workload,
        };
        DECISIONS.inc([mode, reason.name()]);
        WAIT.observe([], self.began.elapsed());
        if state != "Retry" {
            gate.ledger.amend(uid, |page| page.retried.clear()).await;
        }
        gate.record(&workload, format!("gate/{}", self.hold.id), preface, decision).await;
        Some(workload)
    }
}

impl Gate {
    /// Tells people of a decision, after a preface. `key` is the same each time that it is made.
    pub(super) async fn record(&self, workload: &Workload, key: String, preface: &str, decision: &Decision) {
        let (reason, subject, message) =
            (decision.reason, workload.subject(), format!("{preface}{}", decision.message()));
        tracing::info!(job = subject, reason = reason.name(), "{message}");
        if reason.is_routine() {
            return;
        }
        // Where no recipe knows a team's program, this would be said of every job that it submits.
        if reason != Reason::NotDerived {
            let headline = format!("{preface}{}", reason.headline());
            self.context.chat.say(Notice {
                key,
                headline,
                subject,
                lines: decision.detail.split_inclusive(". ").map(str::to_owned).collect(),
            });
        }
        self.kueue.announce(workload, reason.name(), reason == Reason::Passed, &message).await;
    }

    /// Ends the run that the ledger has for a Workload, if any, and says whether its pods are known to be gone.
    pub(super) async fn vacate(&self, uid: &str) -> bool {
        self.ledger.end_run(uid, |id| self.cancel(id)).await
    }

    async fn cancel(&self, id: String) -> Result<Derivation, Status> {
        derivations::cancel(&self.context.generator, &id).await
    }
}
