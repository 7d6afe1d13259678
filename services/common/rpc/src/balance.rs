//! Spreads calls over every address of one or more URLs, in turn, and keeps away from those that do not answer.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpStream, lookup_host},
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tonic::{Code, Status, body::Body, transport::Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tower::{ServiceExt, service_fn};

use crate::{Reply, Request, Response, channel::Transport, status};

const PROBE_EVERY: Duration = Duration::from_secs(1);
const PROBE_LIMIT: Duration = Duration::from_secs(2);
const RESOLVE_EVERY: Duration = Duration::from_secs(5);
const RESOLVE_LIMIT: Duration = Duration::from_secs(15);

/// One address of one URL.
struct Peer {
    /// The URL's place in the list.
    origin: usize,
    address: SocketAddr,
    url: String,
    channel: tonic::transport::Channel,
    is_up: AtomicBool,
}

/// The peers, or why there are none. `None` until the names have been looked up.
type Peers = Option<Result<Vec<Arc<Peer>>, Status>>;

/// A transport to all that the endpoints' hosts resolve to. TLS is still checked against each endpoint's own host.
pub(crate) fn over(endpoints: Vec<Endpoint>) -> Transport {
    with_resolver(endpoints, async |host| Ok(lookup_host(host).await?.collect()))
}

fn with_resolver<F>(endpoints: Vec<Endpoint>, resolve: impl Fn(String) -> F + Send + Sync + 'static) -> Transport
where
    F: Future<Output = io::Result<Vec<SocketAddr>>> + Send,
{
    let (sender, peers) = watch::channel(None);
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            () = keep(&endpoints, resolve, &sender) => {}
        }
    });
    // Processes that make one call each must not all begin with the same peer.
    let turn = Arc::new(AtomicUsize::new(fastrand::usize(..)));
    Transport::new(service_fn(move |request| -> Reply {
        Box::pin(send(peers.clone(), turn.fetch_add(1, Relaxed), request))
    }))
}

async fn send(mut peers: watch::Receiver<Peers>, turn: usize, request: Request) -> Result<Response, Status> {
    let known = peers.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
    let all = known.ok_or_else(|| Status::unavailable("the channel is closed"))??;
    let up: Vec<_> = all.iter().filter(|peer| peer.is_up.load(Relaxed)).collect();
    // A probe may have failed only because this process is slow.
    let peer = if up.is_empty() { &all[turn % all.len()] } else { up[turn % up.len()] };
    let response = peer.channel.clone().oneshot(request).await.map_err(|error| peer.failed(&error))?;
    // tonic has several codes for a reply that breaks off, and a service would pass them on as faults of its own.
    let peer = Arc::clone(peer);
    Ok(response.map(|body| Body::new(body.map_err(move |status| peer.failed(&status)))))
}

fn unreachable(url: &str, error: &(dyn std::error::Error + 'static)) -> Status {
    Status::unavailable(format!("cannot reach {url}: {}", status::root_cause(error)))
}

fn url(endpoint: &Endpoint) -> String {
    endpoint.uri().to_string().trim_end_matches('/').to_owned()
}

/// Looks the names up again and again, sooner while a peer is down, and probes the peers if there is a choice.
async fn keep<F>(endpoints: &[Endpoint], resolve: impl Fn(String) -> F, shown: &watch::Sender<Peers>)
where
    F: Future<Output = io::Result<Vec<SocketAddr>>>,
{
    let current = || shown.borrow().clone().and_then(Result::ok).unwrap_or_default();
    let resolving = async {
        loop {
            let found = discover(endpoints, &resolve, &current()).await;
            if let Ok(peers) = &found
                && shown.borrow().is_none()
            {
                // The first call waits for one peer that answers, and not for one that does not.
                probes(peers).any(std::future::ready).await;
            }
            shown.send_replace(Some(found));
            let due = Instant::now() + RESOLVE_EVERY;
            sleep(PROBE_EVERY).await;
            while Instant::now() < due && !current().is_empty() && current().iter().all(|peer| peer.is_up.load(Relaxed))
            {
                sleep(PROBE_EVERY).await;
            }
        }
    };
    let probing = async {
        shown.subscribe().wait_for(Option::is_some).await.ok();
        loop {
            probes(&current()).count().await;
            sleep(PROBE_EVERY).await;
        }
    };
    tokio::join!(resolving, probing);
}

/// A name that cannot be looked up keeps the peers that it had.
async fn discover<F>(
    endpoints: &[Endpoint],
    resolve: impl Fn(String) -> F,
    known: &[Arc<Peer>],
) -> Result<Vec<Arc<Peer>>, Status>
where
    F: Future<Output = io::Result<Vec<SocketAddr>>>,
{
    let lookups = endpoints.iter().map(|endpoint| {
        let uri = endpoint.uri();
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        timeout(RESOLVE_LIMIT, resolve(format!("{}:{port}", uri.host().unwrap_or_default())))
    });
    let (mut peers, mut failure) = (Vec::new(), Status::unavailable("the server's name has no address"));
    for (origin, (endpoint, found)) in endpoints.iter().zip(join_all(lookups).await).enumerate() {
        let own = || known.iter().filter(move |peer| peer.origin == origin).cloned();
        match found.unwrap_or_else(|late| Err(late.into())) {
            Ok(mut addresses) => {
                addresses.sort();
                addresses.dedup();
                peers.extend(addresses.into_iter().map(|address| {
                    own().find(|peer| peer.address == address).unwrap_or_else(|| Peer::new(origin, endpoint, address))
                }));
            }
            Err(error) => {
                peers.extend(own());
                failure = unreachable(&url(endpoint), &error);
            }
        }
    }
    if peers.is_empty() { Err(failure) } else { Ok(peers) }
}

/// Whether each peer is up, as they answer. One that is alone is never asked.
fn probes(peers: &[Arc<Peer>]) -> FuturesUnordered<impl Future<Output = bool> + use<>> {
    let is_alone = peers.len() == 1;
    let probe = async move |peer: Arc<Peer>| {
        let is_up = is_alone || peer.answers().await;
        peer.is_up.store(is_up, Relaxed);
        is_up
    };
    peers.iter().cloned().map(|peer| async move { probe(peer).await }).collect()
}

impl Peer {
    fn new(origin: usize, endpoint: &Endpoint, address: SocketAddr) -> Arc<Self> {
        let connector = service_fn(move |_| async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            io::Result::Ok(TokioIo::new(stream))
        });
        let channel = endpoint.connect_with_connector_lazy(connector);
        Arc::new(Self { origin, address, url: url(endpoint), channel, is_up: AtomicBool::new(false) })
    }

    fn failed(&self, error: &(dyn std::error::Error + 'static)) -> Status {
        self.is_up.store(false, Relaxed);
        unreachable(&self.url, error)
    }

    async fn answers(&self) -> bool {
        let mut health = HealthClient::new(self.channel.clone());
        match timeout(PROBE_LIMIT, health.check(HealthCheckRequest::default())).await {
            Ok(Ok(answer)) => answer.into_inner().status() == ServingStatus::Serving,
            // A proxy may pass on our own calls alone.
            Ok(Err(status)) => {
                matches!(status.code(), Code::Unimplemented | Code::Unauthenticated | Code::PermissionDenied)
            }
            Err(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, sync::Mutex};

    use tonic::transport::{Server, server::TcpIncoming};
    use tonic_health::{ServingStatus, server::HealthReporter};

    use super::*;
    use crate::Channel;

    const NAMES: [ServingStatus; 2] = [ServingStatus::Serving, ServingStatus::NotServing];

    /// A server that can be told from the other by the status of its service `who`.
    async fn server(index: usize) -> (SocketAddr, HealthReporter) {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_service_status("who", NAMES[index]).await;
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = incoming.local_addr().unwrap();
        tokio::spawn(Server::builder().serve_with_incoming(health, incoming));
        (address, reporter)
    }

    /// Waits until twelve calls in a row are answered, by just these servers.
    async fn await_answers(channel: &Channel, servers: &[usize]) {
        let ask = async || {
            let mut client = HealthClient::new(channel.clone());
            let answer = timeout(PROBE_LIMIT, client.check(HealthCheckRequest { service: "who".into() })).await;
            Some(answer.ok()?.ok()?.into_inner().status as usize - 1)
        };
        let expected: BTreeSet<_> = servers.iter().copied().map(Some).collect();
        let answered = async {
            while BTreeSet::from_iter(join_all([(); 12].map(|()| ask())).await) != expected {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(Duration::from_mins(3), answered).await.unwrap();
    }

    #[tokio::test]
    async fn calls_follow_a_names_addresses_and_avoid_peers_that_are_frozen_or_draining() {
        let ((first, health), (second, _health)) = (server(0).await, server(1).await);
        let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let addresses = Arc::new(Mutex::new(Some(vec![frozen.local_addr().unwrap(), first])));
        let listed = Arc::clone(&addresses);
        let resolve = move |_| std::future::ready(listed.lock().unwrap().clone().ok_or(io::ErrorKind::TimedOut.into()));
        let channel = Channel::over(with_resolver(vec![Endpoint::from_static("http://replicas:1")], resolve));
        await_answers(&channel, &[0]).await;

        addresses.lock().unwrap().as_mut().unwrap().push(second);
        await_answers(&channel, &[0, 1]).await;

        addresses.lock().unwrap().take();
        health.set_service_status("", ServingStatus::NotServing).await;
        await_answers(&channel, &[1]).await;
    }
}
