//! The path of one verified candidate: reuse, dry run, placement, the run, clean-up, and the record of it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::FutureExt;
use kube::{ResourceExt, api::DynamicObject};
use preflight_agent::accounts;
use preflight_core::{
    Verified,
    verdict::{Level, Outcome, Verdict},
};
use preflight_judge::{
    Cause, Observations, Rules, Saved, chip_seconds,
    observations::{Limits, Millis},
};
use preflight_proto::v1::{self, CheckResult, Entry, GetEntryRequest, RecordRunRequest, Usage, get_entry_request::Key};
use preflight_rpc::{
    convert::{self, RunOptions},
    status,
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
    objects::{Chosen, Plan, holds_chips},
    placement::{self, Placement},
    report, reservation,
    reuse::{self, Present},
    review::{Review, Reviewed, not_reviewed},
    saved,
    submit::{self, Submission, Submitted},
    unrecorded::Bar,
    watch::now,
};

const LONGEST_POOL_POLL: Duration = Duration::from_secs(10);

/// One request above the static level, whose candidate has met the invariants.
pub(crate) struct Check {
    pub checker: Checker,
    pub cluster: Arc<Cluster>,
    pub derivation_id: String,
    /// The name of its run.
    pub name: String,
    /// The source workload, as KIND/NAME.
    pub source: String,
    pub verified: Verified,
    pub options: RunOptions,
    /// Set where a model wrote the candidate, and the library does not vouch for it.
    pub review: Option<Box<Review>>,
}

/// How a check ends without following a run.
enum Early {
    Stopped(Stop),
    /// This very attempt has run before, and its objects are gone.
    Replayed(Box<CheckResult>),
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
    let was_admitted = matches!(cause, Cause::PoolInUse | Cause::NoIdleSlice | Cause::Cancelled);
    let level = if was_admitted { Level::Hardware } else { Level::Admitted };
    cause.verdict(level, &detail)
}

impl Check {
    fn fingerprint(&self) -> &str {
        &self.verified.preflight.fingerprint
    }

    /// Equal for requests that one run can answer. The fingerprint alone leaves out deadlines, and what blame depends on.
    pub(crate) fn key(&self) -> String {
        let reuse = (reuse::is_allowed(&self.verified, &self.options), self.options.max_age);
        // A review is of one derivation's recipe, and is paid from its budget.
        // A run that gives way must not take another's with it.
        let alone = (self.review.is_some() || self.options.idle_slice.is_some()).then_some(&self.name);
        let alone = (alone, self.options.reuse_only, &self.options.reservation);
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

    pub(crate) async fn hardware(&self, flight: &Flight) -> Result<CheckResult, Status> {
        let plan = self.plan(Chosen::fresh())?;
        // Asked first, since a failure that is recorded after the entry was read is in neither place.
        let barred = self.checker.0.unrecorded.bars(self.fingerprint());
        let request = GetEntryRequest { key: Some(Key::Fingerprint(self.fingerprint().to_owned())) };
        let entry = match self.checker.0.library.clone().get_entry(request).await {
            Ok(found) => found.into_inner().entry.unwrap_or_default(),
            Err(status) if status.code() == Code::NotFound => Entry::default(),
            Err(status) => return Err(status),
        };
        if let Some(result) = self.recall(&entry, &plan, barred).await {
            return Ok(result);
        } else if self.options.reuse_only {
            return Ok(unrun(&Cause::NoFreshPass.verdict(Level::Static, ""), self.fingerprint()));
        }

        self.cluster.start_sweeping();
        let queued_at = now();
        match self.launch(plan, queued_at, flight).await {
            Ok(run) => self.run(&run, queued_at, &entry, flight).await,
            Err(Early::Stopped(stop)) => Ok(unrun(&stopped(stop), self.fingerprint())),
            Err(Early::Replayed(result)) => Ok(*result),
            Err(Early::Broken(status)) => Err(status),
        }
    }

    /// The answer that the library already holds: this attempt's own run, or a pass that may be reused.
    async fn recall(&self, entry: &Entry, plan: &Plan, barred: bool) -> Option<CheckResult> {
        let stored_name = entry.preflight.as_ref()?.name.clone();
        let answer = CheckResult { fingerprint: self.fingerprint().to_owned(), stored_name, ..CheckResult::default() };
        if let Some(own) = entry.runs.iter().find(|run| run.id == self.name && !run.imported) {
            let usage = Some(Usage { slice_runs: 1, ..Usage::default() });
            return Some(CheckResult { verdict: own.verdict.clone(), usage, ..answer });
        } else if barred || !reuse::is_allowed(&self.verified, &self.options) {
            return None;
        }

        let specs: Vec<_> =
            plan.templates().into_values().map(|mut it| it["spec"].take()).filter(holds_chips).collect();
        let versions = self.cluster.with_nodes(|nodes| {
            let usable = nodes.iter().filter(|(name, node)| specs.iter().any(|spec| node.matches(name, spec)));
            usable.map(|(_, node)| &node.version).collect::<BTreeSet<_>>().into_iter().cloned().collect()
        });
        let (id, versions) = tokio::join!(self.cluster.id(), versions);
        let present = Present { cluster_id: id.ok()?, node_versions: &versions.ok()?, now: jiff::Timestamp::now() };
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
            return self.adopt(workload).await;
        } else if let Some(result) = self.replay()? {
            return Err(Early::Replayed(Box::new(result)));
        }
        admitted.and(permitted)?;

        let choosing = async {
            let chosen = plan.chosen.clone();
            Ok(match &self.options.idle_slice {
                Some(asked) => Chosen { hosts: idle::claim(&self.cluster, &plan, expected, asked).await?, ..chosen },
                None => Chosen { avoid: self.await_pool(placement, &plan, queued_at, flight).await?, ..chosen },
            })
        };
        let chosen = tokio::select! {
            biased;
            () = flight.cancelled() => Err((Cause::Cancelled, String::new())),
            chosen = choosing => chosen,
        }?;
        let plan = if chosen == plan.chosen { plan } else { self.plan(chosen)? };
        match submit::submit(namespace, plan, expected).await? {
            Submission::Made(run) => Ok(*run),
            Submission::Beaten(workload) => self.adopt(*workload).await,
        }
    }

    async fn adopt(&self, workload: DynamicObject) -> Result<Submitted, Early> {
        let chosen = Chosen::of(&workload).ok_or_else(|| (Cause::NameTaken, workload.name_any()))?;
        Ok(submit::adopt(&self.cluster.namespace, self.plan(chosen)?, workload, &self.verified.expectation).await?)
    }

    fn replay(&self) -> Result<Option<CheckResult>, Status> {
        let Some(saved) = self.checker.0.observations.as_ref().and_then(|folder| saved::read(folder, &self.name))
        else {
            return Ok(None);
        };
        if saved.fingerprint != self.fingerprint() {
            return Err(status::invalid("this derivation and attempt were already used for another candidate"));
        }
        let mut verdict = saved.verdict();
        // A pass that survived its review is in the library, and would have been found there.
        if verdict.outcome == Outcome::Pass && self.review.is_some() {
            verdict = not_reviewed(Level::Hardware, "this run was made before, and no review accepted it");
        }
        let verdict = report::verdict_with_hosts(&verdict, &saved.observations, &saved.expectation);
        Ok(Some(self.ran(verdict, &saved.observations)))
    }

    fn ran(&self, verdict: v1::Verdict, seen: &Observations) -> CheckResult {
        let usage =
            Usage { slice_runs: 1, chip_seconds: chip_seconds(seen, &self.verified.expectation), ..Usage::default() };
        let fingerprint = self.fingerprint().to_owned();
        CheckResult { verdict: Some(verdict), usage: Some(usage), fingerprint, ..CheckResult::default() }
    }

    /// Where a multi-host TPU gang may go now. Without the right to see nodes or pods, its own affinity must do.
    async fn place(&self, plan: &Plan) -> Placement {
        let hosts = self.verified.shape.hosts_per_slice;
        let Some(template) = plan.one_pool_template() else {
            return Placement::Avoid(Vec::new());
        };
        let (busy, _) = tokio::join!(placement::busy_nodes(&self.cluster.namespace), self.cluster.nodes());
        let busy = busy.unwrap_or_default();
        let placed = self.cluster.with_nodes(|nodes| placement::place(nodes, &busy, &template["spec"], hosts));
        placed.await.unwrap_or(Placement::Avoid(Vec::new()))
    }

    async fn await_pool(
        &self,
        mut placement: Placement,
        plan: &Plan,
        queued_at: Millis,
        flight: &Flight,
    ) -> Result<Vec<String>, Stop> {
        loop {
            let why = match placement {
                Placement::Avoid(pools) => return Ok(pools),
                Placement::Hold(why) => why,
            };
            let waited = Duration::from_millis(now() - queued_at);
            let Some(left) = self.options.choices.timeouts.queue.checked_sub(waited) else {
                return Err((Cause::PoolInUse, why));
            };
            let detail = Cause::PoolInUse.finding(&why).message;
            flight.tell(report::progress(
                v1::Phase::Queued,
                detail,
                &Observations::default(),
                &self.verified.expectation,
            ));
            tokio::time::sleep((waited / 10).clamp(Duration::from_secs(1), LONGEST_POOL_POLL).min(left)).await;
            placement = self.place(plan).await;
        }
    }

    async fn run(
        &self,
        run: &Submitted,
        queued_at: Millis,
        entry: &Entry,
        flight: &Flight,
    ) -> Result<CheckResult, Status> {
        let (namespace, expected) = (&self.cluster.namespace, &self.verified.expectation);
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
        let mut verdict = tokio::select! {
            verdict = follower.decide(flight) => verdict,
            why = idle::wanted(&self.cluster, &run.plan), if self.options.idle_slice.is_some() => {
                // It is not recorded: it says nothing of the preflight, and would crowd out the runs that do.
                let (mut verdict, judged) = (Cause::GaveWay.verdict(Level::Hardware, &why), follower.seen.clone());
                verdict.findings.extend((!follower.release().await).then(|| Cause::ChipsNotReleased.finding("")));
                return Ok(self.ran(report::verdict_with_hosts(&verdict, &judged, expected), &follower.seen));
            }
            never = owning => never,
        };
        let bar = self.bar(&verdict);
        let judged = follower.seen.clone();
        flight.tell(report::progress(v1::Phase::Releasing, verdict.summary.clone(), &judged, expected));
        let unreviewed = self.review.as_ref().map(|_| not_reviewed(Level::Hardware, "no review of this run has ended"));
        let (released, mut judged, id) =
            tokio::join!(follower.release(), self.save(judged, unreviewed), self.cluster.id());

        let released =
            released && (self.options.reservation.is_none() || reservation::vacate(namespace, &self.name).await);

        let passed_by_code = verdict.outcome == Outcome::Pass;
        if passed_by_code {
            verdict.findings.extend(self.verified.verdict.findings.iter().cloned());
        }
        let Reviewed { mut verdict, usage, proposal } = self.reviewed(verdict, &judged, flight).await;
        let bar = bar.or_else(|| self.bar(&verdict));
        if passed_by_code && self.review.is_some() {
            judged = self.save(judged, Some(verdict.clone()).filter(|it| it.outcome != Outcome::Pass)).await;
        }
        verdict.findings.extend((!released).then(|| Cause::ChipsNotReleased.finding("")));
        let verdict = report::verdict_with_hosts(&verdict, &judged, expected);
        let record = v1::Run {
            id: self.name.clone(),
            derivation_id: self.derivation_id.clone(),
            cluster_id: id.unwrap_or_default().to_owned(),
            image_digests: std::mem::take(&mut follower.image_digests),
            ..report::run(&verdict, &judged, expected)
        };
        let mut result = self.ran(verdict, &follower.seen);
        result.usage = result.usage.map(|run| accounts::sum(run, usage));
        let mut entry = report::entry(&self.verified, &self.source, self.options.choices.steps);
        if !proposal.name.is_empty() {
            entry.preflight.get_or_insert_default().name = proposal.name;
        }
        entry.labels = proposal.labels;
        let learn = self.review.as_ref().and_then(|review| review.subject.clone());
        let request = RecordRunRequest { entry: Some(entry), run: Some(record), learn };
        match self.record(request, bar).await {
            Ok(name) => result.stored_name = name,
            Err(status) => {
                result
                    .verdict
                    .get_or_insert_default()
                    .findings
                    .push(convert::finding(&Cause::NotSaved.finding(status.message())));
            }
        }
        Ok(result)
    }

    fn bar(&self, verdict: &Verdict) -> Option<Bar> {
        matches!(verdict.outcome, Outcome::Fail(_)).then(|| self.checker.0.unrecorded.bar(self.fingerprint()))
    }

    /// Gives the name under which the preflight is stored, if it is.
    async fn record(&self, request: RecordRunRequest, bar: Option<Bar>) -> Result<String, Status> {
        let library = self.checker.0.library.clone();
        let record = move || {
            let (mut library, request) = (library.clone(), request.clone());
            async move { Ok(library.record_run(request).await?.into_inner().name) }
        };
        match bar {
            Some(bar) => bar.lift_by(record).await,
            None => record().await,
        }
    }

    /// It comes after the chips are released, and before anything is recorded.
    async fn reviewed(&self, verdict: Verdict, seen: &Observations, flight: &Flight) -> Reviewed {
        let Some(review) = self.review.as_ref().filter(|_| verdict.outcome == Outcome::Pass) else {
            return Reviewed { verdict, usage: Usage::default(), proposal: v1::Proposal::default() };
        };
        let detail = "the chips are released, and a model is reviewing the run".to_owned();
        flight.tell(report::progress(v1::Phase::Releasing, detail, seen, &self.verified.expectation));
        review.hold(&self.verified, verdict, Some(seen), flight.cancellation()).await
    }

    /// Masks the observations and keeps them, off the async threads.
    async fn save(&self, observations: Observations, withheld: Option<Verdict>) -> Observations {
        let (folder, name) = (self.checker.0.observations.clone(), self.name.clone());
        let (fingerprint, expectation) = (self.fingerprint().to_owned(), self.verified.expectation.clone());
        let mut saved = Saved { format: Saved::FORMAT, fingerprint, expectation, observations, withheld };
        let kept = tokio::task::spawn_blocking(move || {
            saved.observations.mask();
            if let Some(Err(error)) = folder.map(|folder| saved::write(&folder, &name, &saved)) {
                tracing::warn!(%error, "could not save the run's observations");
            }
            saved.observations
        });
        kept.await.unwrap_or_default()
    }
}
