//! The waits before a run is submitted, which share one time limit: for room under the cap on chips, and for a pool.

use std::time::Duration;

use preflight_judge::{Cause, Observations, observations::Millis};
use preflight_proto::v1::{ClaimChipsRequest, Phase};
use preflight_rpc::convert;

use crate::{
    admission::Stop,
    check::{Check, Early},
    flights::Flight,
    objects::Plan,
    placement::{self, Placement},
    report,
    watch::now,
};

/// Each flight ahead adds as much again, since those far back have no cause to ask often.
const CAP_POLL: Duration = Duration::from_millis(200);
const LONGEST_CAP_POLL: Duration = Duration::from_secs(5);
const LONGEST_POOL_POLL: Duration = Duration::from_secs(10);

impl Check {
    /// Returns once the flight has its chips, and says whether it had to wait. The library keeps this queue for all
    /// checkers.
    pub(crate) async fn await_chips(&self, queued_at: Millis, flight: &Flight) -> Result<bool, Early> {
        let Some(cap) = self.checker.0.max_chips else { return Ok(false) };
        let (expected, timeouts) = (&self.verified.expectation, self.options.choices.timeouts);
        let chips = expected.chips();
        if chips > cap {
            return Err((Cause::ChipCap, format!("the slice has {chips} chips, and the cap is {cap}")).into());
        }
        let request = ClaimChipsRequest {
            name: self.name.clone(),
            chips: convert::count(chips),
            cap: convert::count(cap),
            // The run may wait for a pool, and then for its Job's own deadline.
            lifetime: Some(convert::duration(2 * timeouts.queue + timeouts.start + timeouts.run)),
        };
        let mut has_waited = false;
        loop {
            let ask = async || self.checker.0.library.clone().claim_chips(request.clone()).await;
            let standing = flight.persist(ask).await?.into_inner();
            if standing.granted {
                return Ok(has_waited);
            }
            let why = format!("{} of {cap} chips are in flight; runs ahead: {}", standing.in_flight, standing.ahead);
            if self.options.idle_slice.is_some() {
                return Err((Cause::NoIdleSlice, why).into());
            }
            let pause = (CAP_POLL * (standing.ahead.unsigned_abs() + 1)).min(LONGEST_CAP_POLL);
            self.linger(queued_at, pause, why.clone(), flight).await.ok_or((Cause::ChipCap, why))?;
            has_waited = true;
        }
    }

    /// Where a multi-host TPU gang may go now. Without the right to see nodes or pods, its own affinity must do.
    pub(crate) async fn place(&self, plan: &Plan) -> Placement {
        let hosts = self.verified.shape.hosts_per_slice;
        let Some(template) = plan.one_pool_template() else {
            return Placement::Avoid(Vec::new());
        };
        let (busy, _) = tokio::join!(placement::busy_nodes(&self.cluster.namespace), self.cluster.nodes());
        let busy = busy.unwrap_or_default();
        let placed = self.cluster.with_nodes(|nodes| placement::place(nodes, &busy, &template["spec"], hosts));
        placed.await.unwrap_or(Placement::Avoid(Vec::new()))
    }

    /// Returns once the gang can be submitted, with the pools that it must keep away from.
    pub(crate) async fn await_pool(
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
            let pause = (waited(queued_at) / 10).clamp(Duration::from_secs(1), LONGEST_POOL_POLL);
            let detail = Cause::PoolInUse.finding(&why).message;
            self.linger(queued_at, pause, detail, flight).await.ok_or((Cause::PoolInUse, why))?;
            placement = self.place(plan).await;
        }
    }

    /// Tells the riders why the run is queued, and pauses. `None` if its time in the queue is up.
    async fn linger(&self, queued_at: Millis, pause: Duration, detail: String, flight: &Flight) -> Option<()> {
        let left = self.options.choices.timeouts.queue.checked_sub(waited(queued_at))?;
        flight.tell(report::progress(Phase::Queued, detail, &Observations::default(), &self.verified.expectation));
        tokio::time::sleep(pause.min(left)).await;
        Some(())
    }
}

fn waited(queued_at: Millis) -> Duration {
    Duration::from_millis(now() - queued_at)
}
