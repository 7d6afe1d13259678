//! A chat channel on loopback, which holds its webhook to what the two services document.
//!
//! Both take a JSON object with a `text`, one a second. Google Chat refuses unknown fields and more than 32,000 bytes.
//! Slack advises 4,000 characters, and reads `&`, `<` and `>` as markup.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::post,
};
use preflight_testbed::process::{block_on, eventually};
use serde_json::{Map, Value};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// In every webhook's URL.
pub const SECRET: &str = "Zq7hushHUSHhush";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    GoogleChat,
    Slack,
}

#[derive(Default)]
struct Record {
    messages: Vec<String>,
    requests: usize,
    breaches: Vec<String>,
    /// The next answers, as a status and any `Retry-After`.
    faults: VecDeque<(u16, Option<u64>)>,
    quiet_until: Option<Instant>,
}

pub struct Channel {
    pub url: String,
    record: Arc<Mutex<Record>>,
    _server: AbortOnDropHandle<()>,
}

impl Channel {
    pub fn open(service: Service) -> Self {
        let record = Arc::<Mutex<Record>>::default();
        let (path, query) = match service {
            Service::GoogleChat => ("/v1/spaces/AAAA/messages".to_owned(), format!("?key=k&token={SECRET}")),
            Service::Slack => (format!("/services/T000/B000/{SECRET}"), String::new()),
        };
        let routes = Router::new().route(&path, post(receive)).with_state((service, Arc::clone(&record)));
        let (address, server) = block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            (listener.local_addr().unwrap(), tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }))
        });
        Self { url: format!("http://{address}{path}{query}"), record, _server: AbortOnDropHandle::new(server) }
    }

    pub fn answer_next(&self, faults: &[(u16, Option<u64>)]) {
        self.record.lock().unwrap().faults.extend(faults);
    }

    pub fn requests(&self) -> usize {
        self.record.lock().unwrap().requests
    }

    /// Those posted so far. It fails if a request has broken a rule.
    #[track_caller]
    pub fn messages(&self) -> Vec<String> {
        let record = self.record.lock().unwrap();
        assert!(record.breaches.is_empty(), "{:?}", record.breaches);
        record.messages.clone()
    }

    /// Waits until the phrase has been posted, and gives all that has been.
    #[track_caller]
    pub fn hears(&self, phrase: &str) -> String {
        eventually(&format!("chat says {phrase}"), || self.messages().concat().contains(phrase));
        self.messages().join("\n\n")
    }
}

async fn receive(
    State((service, record)): State<(Service, Arc<Mutex<Record>>)>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let (mut record, now) = (record.lock().unwrap(), Instant::now());
    record.requests += 1;
    let is_early = record.quiet_until.replace(now + Duration::from_secs(1)).is_some_and(|until| now < until);
    let is_json = headers.get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
    let text = match text(service, &body) {
        _ if is_early => Err("it came too soon"),
        _ if !is_json || !uri.to_string().contains(SECRET) => Err("it lacks its content type or its token"),
        text => text,
    };
    match (text, record.faults.pop_front()) {
        (Err(breach), _) => {
            record.breaches.push(format!("{breach}: {body}"));
            StatusCode::BAD_REQUEST.into_response()
        }
        (Ok(_), Some((status, retry_after))) => {
            // A proxy's error page may well quote the address.
            let mut answer = (StatusCode::from_u16(status).unwrap(), format!("cannot serve {uri}")).into_response();
            answer.headers_mut().insert(header::LOCATION, uri.to_string().parse().unwrap());
            if let Some(seconds) = retry_after {
                answer.headers_mut().insert(header::RETRY_AFTER, seconds.into());
                record.quiet_until = Some(now + Duration::from_secs(seconds));
            }
            answer
        }
        (Ok(text), None) => {
            record.messages.push(text);
            (if service == Service::Slack { "ok" } else { "{}" }).into_response()
        }
    }
}

/// The text as a person would see it.
fn text(service: Service, body: &str) -> Result<String, &'static str> {
    let fields: Map<String, Value> = serde_json::from_str(body).map_err(|_| "it is no JSON object")?;
    let text = fields.get("text").and_then(Value::as_str).filter(|text| !text.is_empty()).ok_or("it has no text")?;
    let shown = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
    match service {
        _ if text.contains(['<', '>']) => Err("it has a mention or a link"),
        Service::GoogleChat if fields.len() > 1 => Err("it has an unknown field"),
        Service::GoogleChat if body.len() > 32_000 => Err("it is too long"),
        Service::GoogleChat => Ok(text.to_owned()),
        Service::Slack if text.chars().count() > 4_000 => Err("it is too long"),
        Service::Slack if shown.matches(['&', '<', '>']).count() != text.matches('&').count() => {
            Err("it has a bad escape")
        }
        Service::Slack => Ok(shown),
    }
}
