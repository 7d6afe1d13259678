//! What every call gets from its channel, in memory and over TCP.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use futures::future::{BoxFuture, join_all, pending};
use opentelemetry::trace::TraceContextExt;
use preflight_proto::v1::{DeriveRequest, GetDerivationRequest};
use preflight_rpc::{
    Authority, Channel, Credentials, Identity, Server, Services, Token, access::Guard, repeatable, status,
};
use tonic::{Code, Status, body::Body, server::NamedService};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

/// Answers every call with one code, or never, and notes the trace that each was served in.
#[derive(Clone)]
struct Answering {
    code: Option<Code>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Answering {
    fn with(code: Option<Code>) -> (Self, Services) {
        let service = Self { code, calls: Arc::default() };
        (service.clone(), Services::default().with(service))
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

impl NamedService for Answering {
    const NAME: &str = "preflight.v1.GeneratorService";
}

impl tower::Service<http::Request<Body>> for Answering {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        let this = self.clone();
        Box::pin(async move {
            this.calls.lock().unwrap().push(trace_id(&Span::current()));
            let Some(code) = this.code else { return pending().await };
            Ok(Status::new(code, "answered").into_http())
        })
    }
}

fn trace_id(span: &Span) -> String {
    span.context().span().span_context().trace_id().to_string()
}

fn connect(url: &str, token: &str) -> Channel {
    let credentials = Credentials { token: Token::parse(token).unwrap(), authority: None, allow_plaintext: false };
    Channel::remote(url, &credentials).unwrap()
}

fn serve(services: Services) -> String {
    let guard = Guard::shared(Token::parse("secret\r\n").unwrap(), &[]);
    let server = Server::bind(([127, 0, 0, 1], 0).into(), guard, None).unwrap();
    let url = server.address().to_string();
    tokio::spawn(server.serve(services, pending()));
    url
}

async fn get(channel: &Channel) -> Status {
    channel.generator().get_derivation(GetDerivationRequest::default()).await.unwrap_err()
}

#[tokio::test]
async fn only_safe_calls_are_retried_and_only_when_unavailable() {
    let (service, services) = Answering::with(Some(Code::Unavailable));
    let channel = services.into_channel();
    get(&channel).await;
    assert_eq!(service.take().len(), 5);
    channel.generator().derive(DeriveRequest::default()).await.unwrap_err();
    assert_eq!(service.take().len(), 1);
    channel.generator().derive(repeatable(DeriveRequest::default())).await.unwrap_err();
    assert_eq!(service.take().len(), 5);

    for code in [Code::DeadlineExceeded, Code::Internal, Code::InvalidArgument] {
        let (service, services) = Answering::with(Some(code));
        assert_eq!(get(&services.into_channel()).await.code(), code);
        assert_eq!(service.take().len(), 1);
    }
}

#[tokio::test]
async fn retries_do_not_multiply_an_outage() {
    let (service, services) = Answering::with(Some(Code::Unavailable));
    let channel = services.into_channel();
    join_all((0..500).map(|_| get(&channel))).await;
    assert!((501..1000).contains(&service.take().len()));
}

#[tokio::test]
async fn an_expired_deadline_ends_the_call_and_is_not_retried() {
    let (service, services) = Answering::with(None);
    for channel in [connect(&serve(services.clone()), "secret"), services.into_channel()] {
        let mut request = tonic::Request::new(GetDerivationRequest::default());
        request.set_timeout(Duration::from_millis(200));
        let status = channel.generator().get_derivation(request).await.unwrap_err();
        assert_eq!(status.code(), Code::DeadlineExceeded);
        assert!(service.take().len() <= 1);
    }
}

#[tokio::test]
async fn a_call_is_served_in_its_callers_trace() {
    let layer = preflight_rpc::trace::Tracing::unexported().layer();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();
    let (service, services) = Answering::with(Some(Code::NotFound));
    for channel in [connect(&serve(services.clone()), "secret"), services.into_channel()] {
        let span = tracing::info_span!(target: "preflight", "caller");
        get(&channel).instrument(span.clone()).await;
        assert_ne!(trace_id(&span), "0".repeat(32));
        assert_eq!(service.take(), [trace_id(&span)]);
    }
}

#[tokio::test]
async fn a_port_wants_the_token_for_all_but_health() {
    let (service, services) = Answering::with(Some(Code::NotFound));
    let url = serve(services);
    for wrong in ["secre", "secrets", "SECRET"] {
        assert_eq!(get(&connect(&url, wrong)).await.code(), Code::Unauthenticated);
    }
    assert_eq!(service.take().len(), 0);
    assert_eq!(get(&connect(&url, "secret")).await.code(), Code::NotFound);

    let probe = HealthCheckRequest { service: Answering::NAME.into() };
    let health = HealthClient::new(connect(&url, "wrong")).check(probe).await.unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);
}

#[tokio::test]
async fn both_ends_follow_their_files_when_tokens_and_certificates_are_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [chain, key, token] = ["chain", "key", "token"].map(|name| folder.path().join(name));
    let replace = |secret| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        for (path, text) in [(&chain, made.cert.pem()), (&key, made.signing_key.serialize_pem()), (&token, secret)] {
            std::fs::write(path, text).unwrap();
        }
    };
    replace("first".to_owned());
    let identity = Some(Identity::read(&chain, &key).unwrap());
    let guard = Guard::shared(Token::read(&token).unwrap(), &[]);
    let server = Server::bind(([127, 0, 0, 1], 0).into(), guard, identity).unwrap();
    let address = server.address();
    tokio::spawn(server.serve(Answering::with(Some(Code::NotFound)).1, pending()));
    let _stalled = tokio::net::TcpStream::connect(address).await.unwrap();
    let client = |token| {
        let credentials = Credentials { token, authority: Authority::read(&chain).ok(), allow_plaintext: false };
        Channel::remote(&format!("https://{address}"), &credentials).unwrap()
    };
    let not_yet_connected = client(Token::read(&token).unwrap());

    replace("second".to_owned());
    for channel in [client(Token::parse("second").unwrap()), not_yet_connected] {
        let let_in = async {
            while get(&channel).await.code() != Code::NotFound {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_mins(3), let_in).await.unwrap();
    }
    assert_eq!(get(&client(Token::parse("first").unwrap())).await.code(), Code::Unauthenticated);
}

#[tokio::test]
async fn a_server_that_hangs_up_is_no_refusal_of_the_input() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let status = get(&connect(&url, "secret")).await;
    assert_eq!((status.code(), status::refusal(&status)), (Code::Unavailable, None));
    assert!(status.message().contains(&url), "{status}");
}
