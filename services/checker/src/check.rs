//! The path of one verified candidate: reuse, dry run, placement, and the run up to its `verdict`.

use std::{collections::BTreeSet, sync::Arc};

use futures::FutureExt;
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use preflight_core::{
    Verified,
    verdict::{Level, Verdict},
};
use preflight_judge::{
    Cause, Observations, Rules,
    observations::{Limits, Millis},
};
use preflight_proto::v1::{
    CheckResult, Entry, FlightStage, GetEntryRequest, GetEntryResponse, Usage, get_entry_request::Key,
};
use preflight_rpc::{
    convert::{self, RunOptions},
    status, trace,
};
use tonic::{Code, Status};

use crate::{
    Checker,
    admission::{self, Stop},
    api,
    cluster::Cluster,
    flights::Flight,
    follow::Follower,
    idle,
    objects::{Chosen, Plan},
    reservation,
    reuse::{self, Present},
    review::Review,
    submit::{self, Submission, Submitted},
    telemetry::Chips,
    watch::now,
};

/// One request above the static level, whose candidate has met the invariants.
pub(crate) struct Check {
    pub checker: Checker,
    pub cluster: Arc<Cluster>,
    pub derivation_id: String,
    /// The name of its run.
    pub name: String,
    /// The source workload, as KIND/NAME.
    pub source: String,
    pub verified: Arc<Verified>,
    pub options: RunOptions,
    /// Set where a model wrote the candidate, and the library does not vouch for it.
    pub review: Option<Box<Review>>,
}

/// How a check ends without following a run.
pub(crate) enum Early {
    Stopped(Stop),
    Broken(Status),
}

impl From<Stop> for Early {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

impl From<Status> for Early {
    fn from(status: Status) -> Self {
        Self::Broken(status)
    }
}

/// The result of a check that took no chips.
pub(crate) fn unrun(verdict: &Verdict, fingerprint: &str) -> CheckResult {
    let (verdict, usage) = (Some(convert::verdict(verdict)), Some(Usage::default()));
    CheckResult { verdict, usage, fingerprint: fingerprint.to_owned(), ..CheckResult::default() }
}

fn stopped((cause, detail): Stop) -> Verdict {
    let was_admitted =
        matches!(cause, Cause::PoolInUse | Cause::NoIdleSlice | Cause::ChipCap | Cause::RunLost | Cause::Cancelled);
    let level = if was_admitted { Level::Hardware } else { Level::Admitted };
    cause.verdict(level, &detail)
}

impl Check {
    pub(crate) fn fingerprint(&self) -> &str {
        &self.verified.preflight.fingerprint
    }

    /// Equal for requests that one run can answer. The fingerprint alone leaves out deadlines, and what blame depends on.
    pub(crate) fn key(&self) -> String {
        let reuse = (reuse::is_allowed(&self.verified, &self.options), self.options.max_age);
        // A review is of one derivation's recipe, and is paid from its budget.
        // A run that gives way must not take another's with it, and one on a job's quota must end when that job leaves.
        let alone = self.review.is_some() || self.options.idle_slice.is_some() || self.options.reservation.is_some();
        let alone = (alone.then_some(&self.name), self.options.reuse_only);
        format!(
            "{:?}",
            (self.fingerprint(), alone, self.limits(), reuse, &self.verified.expectation, &self.verified.verdict)
        )
    }

    fn limits(&self) -> Limits {
        let timeouts = self.options.choices.timeouts;
        let [queue, start, run, no_node] = [timeouts.queue, timeouts.start, timeouts.run, self.options.no_node_timeout]
            .map(|it| it.as_millis() as Millis);
        Limits { queue, start, run, no_node }
    }

    fn plan(&self, chosen: Chosen) -> Result<Plan, Status> {
        let mut plan =
            Plan::new(&self.verified, (&self.name, &self.derivation_id), self.options.choices.timeouts, chosen)
                .map_err(|error| {
                    status::invalid(format!("the candidate's metadata is not what Kubernetes takes: {error}"))
                })?;
        if let Some(reserved) = &self.options.reservation {
            reservation::occupy(&mut plan.workload, reserved, &self.checker.0.operator.policy);
        }
        Ok(plan)
    }

    pub(crate) async fn admitted(&self) -> Result<Verdict, Status> {
        let plan = self.plan(Chosen::fresh())?;
        if let Err(stop) = admission::admit(&self.cluster.namespace, &plan, &self.verified.expectation).await {
            return Ok(stopped(stop));
        }
        let summary =
            "The invariants hold and the API server accepts the preflight; nothing has run on hardware".to_owned();
        Ok(Verdict { level: Level::Admitted, summary, ..self.verified.verdict.clone() })
    }

    /// The work of a flight that was `opened` then, from wherever its earlier holders left off.
    pub(crate) async fn hardware(&self, flight: &Flight, opened: Option<Timestamp>) -> Result<CheckResult, Status> {
        if let Some(run) = flight.inherited.run.clone() {
            return self.finish(run, flight).await;
        }
        let (stored, is_fresh) = (self.stored().await?, flight.inherited.stage() == FlightStage::Unspecified);
        if is_fresh && let Some(result) = self.recall(&stored).await {
            return Ok(result);
        }

        self.cluster.start_sweeping();
        let queued_at = opened.map_or(Millis::MAX, |time| time.as_millisecond().unsigned_abs()).min(now());
        let (cause, detail) = match self.launch(self.plan(Chosen::fresh())?, queued_at, flight).await {
            Ok(run) => return self.run(&run, queued_at, &stored.entry.unwrap_or_default(), flight).await,
            Err(Early::Stopped(stop)) => stop,
            Err(Early::Broken(status)) => return Err(status),
        };
        // A run may be there, or the fault may be this checker's alone.
        if cause == Cause::ClusterUnreachable && (!is_fresh || flight.was_cut_off()) {
            return Err(Status::unavailable(format!("cannot reach the cluster: {detail}")));
        }
        let lost = cause == Cause::RunLost;
        flight.note(|report| (report.lost, report.settled) = (lost, !lost));
        let usage = Some(Usage { slice_runs: lost.into(), ..Usage::default() });
        Ok(CheckResult { usage, ..unrun(&stopped((cause, detail)), self.fingerprint()) })
    }

    pub(crate) async fn stored(&self) -> Result<GetEntryResponse, Status> {
        let request = GetEntryRequest { key: Some(Key::Fingerprint(self.fingerprint().to_owned())) };
        match self.checker.0.library.clone().get_entry(request).await {
            Err(status) if status.code() == Code::NotFound => Ok(GetEntryResponse::default()),
            found => Ok(found?.into_inner()),
        }
    }

    /// The answer that the library already holds: this attempt's own run, or a pass that may be reused.
    pub(crate) async fn recall(&self, stored: &GetEntryResponse) -> Option<CheckResult> {
        let entry = stored.entry.as_ref()?;
        let stored_name = entry.preflight.as_ref()?.name.clone();
        let answer = CheckResult { fingerprint: self.fingerprint().to_owned(), stored_name, ..CheckResult::default() };
        if let Some(own) = entry.runs.iter().find(|run| run.id == self.name && !run.imported) {
            let usage = Some(Usage { slice_runs: 1, ..Usage::default() });
            return Some(CheckResult { verdict: own.verdict.clone(), usage, ..answer });
        } else if !reuse::is_allowed(&self.verified, &self.options) {
            return None;
        }

        let plan = self.plan(Chosen::fresh()).ok()?;
        let specs = plan.specs_with_chips();
        let versions = self.cluster.with_nodes(|nodes| {
            let usable = nodes.iter().filter(|(name, node)| specs.iter().any(|spec| node.matches(name, spec)));
            usable.map(|(_, node)| &node.version).collect::<BTreeSet<_>>().into_iter().cloned().collect()
        });
        let (id, versions) = tokio::join!(self.cluster.id(), versions);
        let doubt = stored.doubt_time.and_then(convert::from_timestamp);
        let present = Present { cluster_id: id.ok()?, node_versions: &versions.ok()?, now: Timestamp::now(), doubt };
        let mut verdict = reuse::pass(&entry.runs, &present, self.options.max_age)?.verdict.clone()?;
        // The job that was tested may have had other slices, buckets and step counts than this one.
        verdict.not_covered.clone_from(&self.verified.expectation.not_covered);
        let warnings = self.verified.verdict.findings.iter().map(convert::finding);
        let unsaid: Vec<_> = warnings.filter(|warning| !verdict.findings.contains(warning)).collect();
        verdict.findings.extend(unsaid);
        Some(CheckResult { verdict: Some(verdict), reused: true, usage: Some(Usage::default()), ..answer })
    }

    /// Gets the run into the cluster, unless it is there already.
    async fn launch(&self, plan: Plan, queued_at: Millis, flight: &Flight) -> Result<Submitted, Early> {
        let (namespace, expected) = (&self.cluster.namespace, &self.verified.expectation);
        let (existing, admitted, permitted, placement) = tokio::join!(
            submit::existing(namespace, &plan),
            admission::admit(namespace, &plan, expected),
            admission::check_rights(namespace, &plan),
            self.place(&plan),
        );
        if let Some(workload) = existing.map_err(|error| api::obstacle(&error, expected))? {
            return Ok(Submitted { harmless: admitted.unwrap_or_default(), ..self.adopt(workload).await? });
        } else if flight.inherited.stage() == FlightStage::Submitted {
            return Err((Cause::RunLost, String::new()).into());
        }
        let harmless = admitted?;
        permitted?;

        let choosing = async {
            let _chips = Chips::queued(expected);
            let has_waited = self.await_chips(queued_at, flight).await?;
            let placement = if has_waited { self.place(&plan).await } else { placement };
            let chosen = plan.chosen.clone();
            Ok(match &self.options.idle_slice {
                Some(asked) => Chosen { hosts: idle::claim(&self.cluster, &plan, expected, asked).await?, ..chosen },
                None => Chosen { avoid: self.await_pool(placement, &plan, queued_at, flight).await?, ..chosen },
            })
        };
        let chosen = tokio::select! {
            biased;
            () = flight.cancelled() => Err(Early::Stopped((Cause::Cancelled, String::new()))),
            chosen = trace::untraced(choosing) => chosen,
        }?;
        let plan = if chosen == plan.chosen { plan } else { self.plan(chosen)? };
        let run = match flight.create(submit::submit(namespace, plan, expected)).await?? {
            Submission::Made(run) => *run,
            Submission::Beaten(workload) => self.adopt(*workload).await?,
        };
        Ok(Submitted { harmless, ..run })
    }

    async fn adopt(&self, workload: DynamicObject) -> Result<Submitted, Early> {
        let chosen = Chosen::of(&workload).ok_or_else(|| (Cause::NameTaken, workload.name_any()))?;
        Ok(submit::adopt(&self.cluster.namespace, self.plan(chosen)?, workload, &self.verified.expectation).await?)
    }

    async fn run(
        &self,
        run: &Submitted,
        queued_at: Millis,
        entry: &Entry,
        flight: &Flight,
    ) -> Result<CheckResult, Status> {
        let (namespace, expected) = (&self.cluster.namespace, &self.verified.expectation);
        flight.note(|report| report.set_stage(FlightStage::Submitted));
        let (expectation, nonce) = (expected.clone(), run.plan.chosen.nonce.clone());
        let rules = tokio::task::spawn_blocking(move || Rules::new(&expectation, &nonce));
        let (rules, nodes) = tokio::join!(rules, self.cluster.nodes());
        let Ok(Ok(rules)) = rules else {
            submit::remove(namespace, std::slice::from_ref(&run.workload)).await;
            return Err(Status::internal("the recipe's pattern for a step cannot be compiled"));
        };

        let created_at = run.workload.creation_timestamp().map(|time| time.0.as_millisecond().unsigned_abs());
        let seen = Observations {
            nonce: run.plan.chosen.nonce.clone(),
            salt: run.plan.chosen.salt,
            limits: self.limits(),
            one_pool: run.plan.one_pool_template().is_some(),
            queued_at: created_at.filter(|_| run.adopted).map_or(queued_at, |at| at.min(queued_at)),
            earlier_step_seconds: entry
                .runs
                .iter()
                .filter(|run| reuse::passed(run))
                .filter_map(|run| run.step_seconds)
                .collect(),
            ..Observations::default()
        };
        let mut follower = Follower::start(namespace, run, expected, rules, nodes, seen);
        // Once the run is decided its dependents are deleted, and need no owner.
        let owning = run.own_dependents(namespace).then(|()| std::future::pending());
        let verdict = tokio::select! {
            verdict = follower.decide(flight) => verdict,
            why = idle::wanted(&self.cluster, &run.plan), if self.options.idle_slice.is_some() => {
                // Like a cancelled run, it does not wait for a library that is away.
                flight.cancellation().cancel();
                Cause::GaveWay.verdict(Level::Hardware, &why)
            }
            never = owning => never,
        };
        self.conclude(verdict, follower, flight).await
    }
}
