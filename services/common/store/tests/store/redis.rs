use std::{fs, time::Duration};

use futures::future::join_all;
use preflight_store::{
    Error, RecordKey, Redis, Result, Retention, Store,
    redis::{Address, Options},
};
use preflight_testbed::{
    process::PATIENCE,
    redis::{DURABLE, Image, READY, Redis as Server},
    require,
};
use testcontainers::{GenericImage, ImageExt, core::WaitFor, runners::AsyncRunner};

use crate::{
    conformance::RETENTION,
    fixtures::{ALL, churn, enter, offer, record, search},
};

const OPTIONS: Options = Options { retention: RETENTION, timeout: PATIENCE };

fn at(url: String) -> Address {
    Address { url, ..Address::default() }
}

fn open() -> (Redis, Server) {
    let server = Server::start();
    (Redis::open(&at(server.url()), OPTIONS).unwrap(), server)
}

fn ask<T: redis::FromRedisValue>(server: &Server, command: &[&str]) -> T {
    let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    redis::cmd(command[0]).arg(&command[1..]).query(&mut connection).unwrap()
}

/// Repeats a call for as long as the store is busy, as its callers do.
async fn persistently<T>(call: impl AsyncFn() -> Result<T>) -> T {
    let repeating = async {
        loop {
            match call().await {
                Err(Error::Busy(_)) => tokio::time::sleep(Duration::from_millis(20)).await,
                result => return result.unwrap(),
            }
        }
    };
    tokio::time::timeout(PATIENCE, repeating).await.unwrap()
}

cases!(separately!(open));

#[tokio::test]
async fn every_case_holds_in_a_container() {
    require!(Docker);
    let image = Image::build();
    let request = GenericImage::new(image.name.as_str(), "latest").with_wait_for(WaitFor::message_on_stdout(READY));
    let request = request.with_cmd(DURABLE.into_iter().chain(["--requirepass", "hunter2", "--databases", "64"]));
    let container = request.with_network("bridge").with_startup_timeout(PATIENCE).start().await.unwrap();
    let (host, mut databases) = (container.get_bridge_ip_address().await.unwrap(), 0..);
    let mut open = || {
        let url = format!("redis://:hunter2@{host}/{}", databases.next().unwrap());
        Redis::open(&Address { allow_plaintext: true, ..at(url) }, OPTIONS).unwrap()
    };
    cases!(in_turn!(open));
    container.rm().await.unwrap();
}

#[tokio::test]
async fn tls_needs_the_authority_and_a_user_needs_only_the_documented_rights() {
    let rights =
        "--user library on >hunter2 ~preflight:* +@read +@write +@scripting +@connection +time -@dangerous +info";
    let server = Server::with(&["--requirepass", "other"].into_iter().chain(rights.split(' ')).collect::<Vec<_>>());
    let good = Address {
        password: Some("hunter2".into()),
        authority: Some(fs::read_to_string(server.authority()).unwrap()),
        ..at(server.tls_url().replace("//", "//library@"))
    };
    let store = Redis::open(&good, OPTIONS).unwrap();
    enter(&store, offer("a", "f1")).await;
    churn(&store, 0..6).await;
    assert_eq!(search(&store, "train").await, ["a"]);

    for (address, cause) in [
        (Address { authority: None, ..good.clone() }, "certificate"),
        (Address { password: Some("hunter2!".into()), ..good.clone() }, "refused the user or the password"),
        (at(server.url()), "refused the user or the password"),
    ] {
        let error = Redis::open(&address, OPTIONS).unwrap().shapes().await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn kill_9_loses_nothing_acknowledged_and_the_store_connects_again() {
    let (store, mut server) = open();
    enter(&store, offer("a", "f1")).await;
    assert_eq!(search(&store, "train").await, ["a"]);
    let ids: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    for stored in join_all(ids.iter().map(|id| store.insert_record(record(id, id)))).await {
        stored.unwrap();
    }
    server.kill();
    for _ in 0..2 {
        std::assert_matches!(store.shapes().await, Err(Error::Busy(_)));
    }

    server.revive();
    for id in ids {
        assert!(store.record(RecordKey::RequestId(id)).await.unwrap().is_some());
    }
    assert_eq!(search(&store, "train").await, ["a"]);
}

#[tokio::test]
async fn a_server_that_does_not_answer_is_busy_and_its_connection_is_replaced() {
    let server = Server::start();
    let store = Redis::open(&at(server.url()), Options { timeout: Duration::from_secs(2), ..OPTIONS }).unwrap();
    let connections = || ask::<redis::InfoDict>(&server, &["INFO"]).get::<u32>("total_connections_received").unwrap();
    persistently(async || store.insert_record(record("a", "")).await).await;
    let before = connections();

    server.signal(libc::SIGSTOP);
    for answer in join_all([(); 20].map(|()| store.shapes())).await {
        std::assert_matches!(answer, Err(Error::Busy(_)));
    }
    server.signal(libc::SIGCONT);
    assert!(persistently(async || store.record(RecordKey::Id("a".into())).await).await.is_some());
    assert!(connections() >= before + 2, "one to count them, and the store's new one");
}

#[tokio::test]
async fn a_flushed_script_is_loaded_again_and_a_full_server_can_be_read_and_emptied() {
    let (store, server) = open();
    enter(&store, offer("a", "f1")).await;
    churn(&store, 0..4).await;
    ask::<()>(&server, &["SCRIPT", "FLUSH"]);
    assert_eq!(persistently(async || store.shapes().await).await.len(), 1);

    ask::<()>(&server, &["CONFIG", "SET", "maxmemory", "1"]);
    std::assert_matches!(store.insert_record(record("a", "")).await, Err(Error::Busy(cause)) if cause.contains("memory"));
    assert_eq!(search(&store, "train").await, ["a"]);
    assert!(store.delete_entry("a".into()).await.unwrap());
    let retention = Retention { derivations: 1, ..RETENTION };
    let frugal = Redis::open(&at(server.url()), Options { retention, ..OPTIONS }).unwrap();
    frugal.insert_record(record("a", "")).await.unwrap();
    assert_eq!(frugal.records(ALL).await.unwrap().items, [record("a", "")]);
}

#[tokio::test]
async fn a_server_that_would_evict_the_library_is_refused() {
    let server = Server::with(&["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]);
    let refusal = Redis::open(&at(server.url()), OPTIONS).unwrap().shapes().await.unwrap_err();
    assert!(refusal.to_string().contains("noeviction"), "{refusal}");
    assert_eq!(ask::<u32>(&server, &["DBSIZE"]), 0);
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_untouched() {
    let (store, server) = open();
    store.shapes().await.unwrap();
    ask::<()>(&server, &["SET", "preflight:format", "99"]);
    std::assert_matches!(store.insert_record(record("a", "")).await, Err(Error::Newer { found: 99, .. }));
    let items = vec![preflight_proto::v1::item::Item::Entry(offer("a", "f1"))];
    std::assert_matches!(store.add_items(items).await, Err(Error::Newer { found: 99, .. }));
    assert_eq!(ask::<Vec<String>>(&server, &["KEYS", "*"]), ["preflight:format"]);
}

#[tokio::test]
async fn dropped_history_leaves_nothing_behind() {
    let (store, server) = open();
    let sizes = || {
        let indexes = ["record:by:id", "record:by:request", "event:by:id"];
        (
            ask::<u32>(&server, &["DBSIZE"]),
            indexes.map(|index| ask::<u32>(&server, &["HLEN", &format!("preflight:{index}")])),
        )
    };
    churn(&store, 0..4).await;
    let full = sizes();
    churn(&store, 4..30).await;
    assert_eq!((sizes(), full.1), (full, [4; 3]));
}
