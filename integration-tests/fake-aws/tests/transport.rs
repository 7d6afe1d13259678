//! The signed transport, against the fake.

use std::sync::Arc;

use preflight_aws::{Aws, Cause, Credentials, Request, SystemClock, service::STS};
use preflight_fake_aws::{ACCESS_KEY, ACCOUNT, FakeAws, Fault, REGION};

const WHO: &str = "GetCallerIdentity";

#[tokio::test]
async fn only_the_right_secret_is_served() {
    let fake = FakeAws::start();
    assert_eq!(fake.client().account().await.unwrap(), ACCOUNT);
    let wrong = Credentials::new(ACCESS_KEY, "another", None, None, "test");
    let stranger = Aws::at(fake.endpoint(), REGION, wrong, Arc::new(SystemClock)).unwrap();
    assert!(stranger.account().await.unwrap_err().is("SignatureDoesNotMatch"));
}

#[tokio::test]
async fn only_an_idempotent_call_is_sent_again_after_a_lost_reply() {
    let fake = FakeAws::start();
    fake.fail(WHO, 2, Fault::LoseReply);
    let error = fake.client().send(Request::action(STS, WHO, "2011-06-15")).await.unwrap_err();
    std::assert_matches!(error.cause, Cause::Lost(_), "{error}");
    assert_eq!(fake.count(WHO), 1);
    fake.client().account().await.unwrap();
    assert_eq!(fake.count(WHO), 3);
}

#[tokio::test]
async fn throttling_is_tried_again_after_doubling_pauses_and_then_reported() {
    let fake = FakeAws::start();
    fake.fail(WHO, usize::MAX, Fault::Error(400, "Throttling"));
    assert!(fake.client().account().await.unwrap_err().is_throttling());
    let pauses = fake.clock().pauses();
    assert_eq!(pauses.len(), 5);
    for (pause, middle) in pauses.into_iter().zip([0.25, 0.5, 1.0, 2.0, 4.0]) {
        assert!((0.5..=1.5).contains(&(pause.as_secs_f64() / middle)), "{pause:?}");
    }
}
