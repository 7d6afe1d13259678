//! The cap on chips in flight: first come, first served, so that small slices cannot starve a large one.

use std::time::Duration;

use jiff::Timestamp;
use preflight_proto::v1::{ChipClaim, ChipQueue, ClaimChipsRequest, ClaimChipsResponse};
use preflight_rpc::convert;

use crate::lease::has_come;

/// How long a flight that has stopped asking keeps its place: enough for another checker to take it over.
const PLACE_KEEPS: Duration = Duration::from_mins(1);
const LONGEST_RUN: Duration = Duration::from_hours(24 * 365);

/// Changes the queue only to grant, to join, to drop what has expired, or to renew a place that is half spent.
pub(super) fn claim(queue: &mut ChipQueue, request: &ClaimChipsRequest, now: Timestamp) {
    queue.claims.retain(|claim| claim.name == request.name || !has_come(claim.expire_time, now));
    let place = queue.claims.iter().position(|claim| claim.name == request.name).unwrap_or_else(|| {
        queue.claims.push(ChipClaim { name: request.name.clone(), chips: request.chips, ..ChipClaim::default() });
        queue.claims.len() - 1
    });
    // Room is kept for all that wait before it, so it need not wait for them to ask again.
    let counted = queue.claims.iter().enumerate().filter(|(index, claim)| claim.granted || *index <= place);
    let fits = counted.map(|(_, claim)| i64::from(claim.chips)).sum::<i64>() <= request.cap.into();
    let own = &mut queue.claims[place];
    if fits || own.granted {
        let lifetime = request.lifetime.and_then(convert::from_duration).unwrap_or_default().min(LONGEST_RUN);
        (own.granted, own.expire_time) = (true, Some(convert::timestamp(now + lifetime)));
    } else if has_come(own.expire_time, now + PLACE_KEEPS / 2) {
        own.expire_time = Some(convert::timestamp(now + PLACE_KEEPS));
    }
}

pub(super) fn standing(queue: &ChipQueue, name: &str) -> ClaimChipsResponse {
    let granted = || queue.claims.iter().filter(|claim| claim.granted);
    let before = queue.claims.iter().take_while(|claim| claim.name != name);
    ClaimChipsResponse {
        granted: granted().any(|claim| claim.name == name),
        ahead: convert::count(before.filter(|claim| !claim.granted).count()),
        in_flight: granted().map(|claim| claim.chips).fold(0, i32::saturating_add),
    }
}

pub(super) fn give_back(queue: &mut ChipQueue, name: &str) {
    queue.claims.retain(|claim| claim.name != name);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(queue: &mut ChipQueue, name: &str, chips: i32, second: i64) -> bool {
        let lifetime = Some(convert::duration(Duration::from_secs(1000)));
        let request = ClaimChipsRequest { name: name.into(), chips, cap: 32, lifetime };
        claim(queue, &request, Timestamp::from_second(second).unwrap());
        standing(queue, name).granted
    }

    #[test]
    fn a_small_slice_does_not_overtake_a_large_one() {
        let queue = &mut ChipQueue::default();
        assert!(ask(queue, "first", 16, 0) && ask(queue, "first", 16, 0));
        assert!(!ask(queue, "large", 24, 0) && !ask(queue, "small", 8, 0) && !ask(queue, "last", 8, 0));
        assert_eq!(standing(queue, "last"), ClaimChipsResponse { granted: false, ahead: 2, in_flight: 16 });

        give_back(queue, "first");
        assert!(!ask(queue, "last", 8, 1) && ask(queue, "small", 8, 1) && ask(queue, "large", 24, 1));
    }

    #[test]
    fn the_dead_keep_a_place_for_a_minute_and_chips_until_their_run_is_gone() {
        let queue = &mut ChipQueue::default();
        assert!(ask(queue, "dead and running", 16, 0) && !ask(queue, "dead and waiting", 32, 0));
        assert!(!ask(queue, "small", 16, 59) && ask(queue, "small", 16, 60));
        assert!(!ask(queue, "next", 16, 999) && ask(queue, "next", 16, 1000));
    }
}
