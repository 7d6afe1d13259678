//! The kubelet's `/containerLogs`, to which the API server forwards `pods/log`.

use std::{collections::HashMap, convert::Infallible, net::TcpListener, sync::Arc};

use bytes::Bytes;
use futures::StreamExt;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use tokio_rustls::TlsAcceptor;

use super::State;
use crate::pod::Query;

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub(super) async fn serve(listener: TcpListener, tls: Arc<rustls::ServerConfig>, state: Arc<State>) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let acceptor = TlsAcceptor::from(tls);
    loop {
        let (socket, _) = listener.accept().await.expect("a connection; is the limit on open files too low?");
        let _ = socket.set_nodelay(true);
        let (handshake, shared) = (acceptor.accept(socket), state.clone());
        state.spawn(async move {
            let Ok(socket) = handshake.await else { return };
            let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&shared, &request))));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service).await;
        });
    }
}

fn answer(state: &State, request: &Request<Incoming>) -> Response<Body> {
    let ["", "containerLogs", namespace, name, container] = request.uri().path().split('/').collect::<Vec<_>>()[..]
    else {
        return refuse(StatusCode::NOT_FOUND, "this kubelet serves only logs".to_owned());
    };
    let Some(pod) = state.pods_in(namespace).into_iter().rfind(|pod| pod.name() == name) else {
        return refuse(StatusCode::NOT_FOUND, format!("pod {name:?} does not exist"));
    };
    let parameters: HashMap<_, _> = form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes()).collect();
    let is_set = |key| parameters.get(key).is_some_and(|value| value == "true");
    let number = |key| parameters.get(key).and_then(|value| value.parse::<u64>().ok());

    let subject = format!("container {container:?} in pod {name:?}");
    if is_set("previous") {
        return refuse(StatusCode::BAD_REQUEST, format!("previous terminated {subject} not found"));
    }
    if let Some(reason) = pod.status.borrow().why_not_started(container) {
        return refuse(StatusCode::BAD_REQUEST, format!("{subject} is waiting to start: {reason}"));
    }
    let ago = |seconds| Timestamp::now() - SignedDuration::from_secs(seconds as i64);
    let query = Query {
        follow: is_set("follow"),
        timestamps: is_set("timestamps"),
        since: parameters.get("sinceTime").and_then(|time| time.parse().ok()).or(number("sinceSeconds").map(ago)),
        tail_lines: number("tailLines"),
        limit_bytes: number("limitBytes"),
    };
    match pod.log(container).stream(query) {
        Some(stream) => Response::new(StreamBody::new(stream.map(|bytes| Ok(Frame::data(bytes)))).boxed_unsync()),
        None => refuse(StatusCode::INTERNAL_SERVER_ERROR, format!("failed to open the log of {subject}")),
    }
}

fn refuse(status: StatusCode, message: String) -> Response<Body> {
    Response::builder().status(status).body(Full::from(message).boxed_unsync()).unwrap()
}
