//! Waits for room under the cap on chips in flight, whose queue the library keeps for all checkers.

use std::time::Duration;

use preflight_judge::{Cause, Observations, observations::Millis};
use preflight_proto::v1::{ClaimChipsRequest, Phase};
use preflight_rpc::convert;

use crate::{
    check::{Check, Early},
    flights::Flight,
    report,
    watch::now,
};

/// Each flight ahead adds as much again, since those far back have no cause to ask often.
const POLL: Duration = Duration::from_millis(200);
const LONGEST_POLL: Duration = Duration::from_secs(5);

impl Check {
    /// Returns once the flight has its chips, and says whether it had to wait.
    pub(crate) async fn await_chips(&self, queued_at: Millis, flight: &Flight) -> Result<bool, Early> {
        let Some(cap) = self.checker.0.max_chips else { return Ok(false) };
        let (expected, timeouts) = (&self.verified.expectation, self.options.choices.timeouts);
        let chips: u32 = expected.roles.iter().map(|role| role.pods * role.chips).sum();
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
            let Some(left) = timeouts.queue.checked_sub(Duration::from_millis(now() - queued_at)) else {
                return Err((Cause::ChipCap, why).into());
            };
            flight.tell(report::progress(Phase::Queued, why, &Observations::default(), expected));
            tokio::time::sleep((POLL * (standing.ahead.unsigned_abs() + 1)).min(LONGEST_POLL).min(left)).await;
            has_waited = true;
        }
    }
}
