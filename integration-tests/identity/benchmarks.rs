//! Prints the rate of static `Derive` calls with the roles apart, over TLS, with every token reviewed.

use std::time::Instant;

use futures::{StreamExt, stream};
use preflight_proto::v1::{DeriveRequest, Level, Outcome};
use tokio::runtime::Runtime;

use super::rig::Installation;
use crate::support::{setting, testdata};

#[test]
#[ignore = "slow"]
fn static_derivations_with_reviewed_tokens() {
    let installation = Installation::running("4x4", "{}");
    let (token, calls) = (installation.caller("default", "ci", &["caller"]), setting("BENCH_CALLS", 200_usize));
    let source_manifest = testdata("maxtext-jobset.yaml");
    let request = DeriveRequest { source_manifest, level: Level::Static.into(), ..Default::default() };
    let began = Instant::now();
    Runtime::new().unwrap().block_on(async {
        let channel = installation.channel("generator", &token);
        let derive = |_| async {
            let derivation = channel.generator().derive(request.clone()).await.unwrap().into_inner().derivation;
            assert_eq!(derivation.unwrap().verdict.unwrap().outcome(), Outcome::Pass);
        };
        stream::iter(0..calls).for_each_concurrent(32, derive).await;
    });
    let seconds = began.elapsed().as_secs_f64();
    let reviews = installation.cluster.requests().iter().filter(|it| it.resource.ends_with("reviews")).count();
    println!(
        "{calls} calls in {seconds:.1} s, {:.0} a second; the API server made {reviews} reviews",
        calls as f64 / seconds
    );
}
