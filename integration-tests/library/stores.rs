//! Choosing a store, and what the service adds to either.

use preflight_proto::v1::{GetSlotRequest, ListShapesRequest, ListSlotsRequest, SwapSlotRequest};
use tonic::Code;

use super::*;
use crate::support::testdata;

#[test]
fn redis_takes_its_password_from_a_file_a_variable_or_the_url_and_it_is_never_shown() {
    let redis = Redis::with(&["--requirepass", "hunter 2/#"]);
    let user = on_redis(&redis).env("PREFLIGHT_REDIS_CA_FILE", redis.authority());
    let user = user.env("PREFLIGHT_LOG", "trace").env("PREFLIGHT_REDIS_URL", redis.tls_url());
    let file = user.file("password", "\u{feff}hunter 2/#\r\n");
    let in_url = user.clone().env("PREFLIGHT_REDIS_URL", redis.tls_url().replace("//", "//:hunter%202%2F%23@"));

    let id = in_url.derive(&testdata("maxtext-jobset.yaml"), &[]).exits(0).derivation().id;
    let wrong = user.clone().env("PREFLIGHT_REDIS_PASSWORD", "hunter3");
    for (outcome, phrase) in [
        (user.run(&["derivations", "list", "--redis-password-file", &file]).exits(0), id.as_str()),
        (user.clone().env("PREFLIGHT_REDIS_PASSWORD", "hunter 2/#").run(&["derivations", "list"]).exits(0), &id),
        (in_url.run(&["library", "list", "--help"]).exits(0), "--redis-url"),
        (in_url.run(&["library", "list", "--server", "localhost:1"]).exits(2), "no effect with --server"),
        (wrong.run(&["library", "list"]).exits(3), "refused the user or the password"),
        (wrong.run(&["serve", "--role", "library", "--listen", "127.0.0.1:0"]).exits(3), "refused the user"),
    ] {
        let shown = outcome.stdout + &outcome.stderr;
        assert_says(&shown, &[phrase]);
        assert!(!shown.contains("hunter"), "{shown}");
    }
    assert!(!user.state_dir().join("preflight.db").exists());
}

#[tokio::test]
async fn a_server_outlasts_its_redis() {
    let mut redis = Redis::start();
    redis.kill();
    let server = on_redis(&redis).serve(&["--role", "library"]);
    let mut library = server.channel().library();
    assert_eq!(library.list_shapes(ListShapesRequest {}).await.unwrap_err().code(), Code::Unavailable);
    redis.revive();
    library.list_shapes(ListShapesRequest {}).await.unwrap();
}

#[test]
fn history_past_the_limit_goes_when_a_derivation_ends() {
    let redis = Redis::start();
    let old = |number| {
        let time = format!("2020-01-0{number}T00:00:00Z");
        let derivation = serde_json::json!({"id": format!("old-{number}"), "createTime": time, "endTime": time});
        serde_json::from_value(serde_json::json!({"record": {"derivation": derivation}})).unwrap()
    };
    for user in [Preflight::new(), on_redis(&redis)] {
        user.run_with_input(&["library", "import", "-"], String::from_iter(archive((1..=5).map(old), 5))).exits(0);
        let new = user.derive(&testdata("maxtext-jobset.yaml"), &["--keep-derivations", "3"]).exits(0).derivation();
        assert_eq!(user.derivations().into_iter().map(|it| it.id).collect::<Vec<_>>(), [&new.id, "old-5", "old-4"]);
    }
}

#[tokio::test]
async fn the_controllers_slots_swap_safely_and_page_whatever_their_size() {
    let server = Preflight::new().serve(&["--role", "library"]);
    let library = server.channel().library();
    let swap = async |key: &str, revision, bytes: Option<usize>, request_id: &str| {
        let (key, value, request_id) = (key.to_owned(), bytes.map(|bytes| vec![7; bytes]), request_id.to_owned());
        let request = SwapSlotRequest { key, revision, value, request_id, lifetime: None };
        library.clone().swap_slot(request).await.map(tonic::Response::into_inner)
    };
    let first = swap("a", 0, Some(1), "mine").await.unwrap();
    assert_eq!(swap("a", 0, Some(1), "mine").await.unwrap(), first);
    let rival = swap("a", 0, Some(1), "theirs").await.unwrap();
    assert_eq!((first.swapped, rival.swapped, &rival.slot), (true, false, &first.slot));
    assert!(swap("a", first.slot.unwrap().revision, None, "").await.unwrap().swapped);
    assert_eq!(library.clone().get_slot(GetSlotRequest { key: "a".into() }).await.unwrap().into_inner().slot, None);
    for (key, bytes) in [("", 1), ("a", (256 << 10) + 1)] {
        assert_eq!(swap(key, 0, Some(bytes), "").await.unwrap_err().code(), Code::InvalidArgument);
    }

    let keys: Vec<_> = (10..80).map(|number| format!("big/{number}")).collect();
    for key in keys.iter().map(String::as_str).chain(["other"]) {
        swap(key, 0, Some(256 << 10), "").await.unwrap();
    }
    let (mut listed, mut page_token) = (Vec::new(), String::new());
    while listed.is_empty() || !page_token.is_empty() {
        let request = ListSlotsRequest { prefix: "big/".into(), page_size: 1000, page_token };
        let page = library.clone().list_slots(request).await.unwrap().into_inner();
        listed.extend(page.slots.into_iter().map(|slot| slot.key));
        page_token = page.next_page_token;
    }
    assert_eq!(listed, keys);
}
