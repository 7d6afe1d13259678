//! Prints the rate of static `Derive` calls with the roles apart, over TLS, with every token reviewed.

use super::rig::Installation;
use crate::support::{setting, testdata};

#[test]
#[ignore = "slow"]
fn static_derivations_with_reviewed_tokens() {
    let installation = Installation::running("4x4", "{}");
    let user = installation.user(&installation.caller("default", "ci", &["caller"]));
    let rate = user.load(&testdata("maxtext-jobset.yaml"), "static", setting("BENCH_CALLS", 100), 64);
    let reviews = installation.cluster.requests().iter().filter(|it| it.resource.ends_with("reviews")).count();
    println!("roles apart: {rate}; the API server made {reviews} reviews");
}
