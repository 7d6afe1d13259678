//! Gathers services, and offers them in memory or on a port.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use futures::TryFutureExt;
use preflight_proto::v1::{
    checker_service_server::{CheckerService, CheckerServiceServer},
    generator_service_server::{GeneratorService, GeneratorServiceServer},
    library_service_server::{LibraryService, LibraryServiceServer},
};
use tonic::{Status, server::NamedService, service::Routes, transport::server::TcpIncoming};
use tonic_reflection::pb::{v1, v1alpha};
use tower::{Service, ServiceExt, service_fn};

use crate::{
    Channel, Health, Identity, MAX_MESSAGE_BYTES, Reply, Request, Response, access::Guard, channel::Transport, observe,
    status,
};

const REFLECTION: [&str; 2] =
    [v1::server_reflection_server::SERVICE_NAME, v1alpha::server_reflection_server::SERVICE_NAME];

/// A set of services.
#[derive(Debug, Clone, Default)]
pub struct Services {
    routes: Routes,
    names: Vec<&'static str>,
}

impl Services {
    /// Adds any generated server.
    pub fn with<S>(mut self, server: S) -> Self
    where
        S: Service<Request, Response = Response, Error = Infallible> + NamedService + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
    {
        self.names.push(S::NAME);
        Self { routes: self.routes.add_service(server), names: self.names }
    }

    /// Adds a generator.
    pub fn generator(self, service: impl GeneratorService) -> Self {
        self.with(GeneratorServiceServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// Adds a checker.
    pub fn checker(self, service: impl CheckerService) -> Self {
        self.with(CheckerServiceServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// Adds a library.
    pub fn library(self, service: impl LibraryService) -> Self {
        self.with(LibraryServiceServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// A channel to these services within this process: encoded gRPC messages, and no port or token.
    pub fn into_channel(self) -> Channel {
        let routes = self.routes.prepare();
        Channel::over(Transport::new(service_fn(move |request| observe::call(request, |it| dispatch(&routes, it)))))
    }
}

fn dispatch(routes: &Routes, request: Request) -> Reply {
    Box::pin(routes.clone().oneshot(request).map_err(|never| match never {}))
}

/// Why a port cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, #[source] io::Error),
    /// Serving broke off.
    #[error("cannot serve: {}", status::root_cause(.0))]
    Serve(#[from] tonic::transport::Error),
    /// The embedded contracts cannot be read.
    #[error("cannot serve reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// A bound port, whose calls must pass a guard.
pub struct Server {
    incoming: TcpIncoming,
    address: SocketAddr,
    guard: Guard,
    identity: Option<Identity>,
    health: Health,
    probes: Option<TcpIncoming>,
}

fn listen(address: SocketAddr) -> Result<(TcpIncoming, SocketAddr), ServerError> {
    let unbound = |error| ServerError::Bind(address, error);
    let incoming = TcpIncoming::bind(address).map_err(unbound)?.with_nodelay(Some(true));
    let address = incoming.local_addr().map_err(unbound)?;
    Ok((incoming, address))
}

impl Server {
    /// Binds. With an identity, the port speaks only TLS.
    pub fn bind(address: SocketAddr, guard: Guard, identity: Option<Identity>) -> Result<Self, ServerError> {
        let (incoming, address) = listen(address)?;
        Ok(Self { incoming, address, guard, identity, health: Health::default(), probes: None })
    }

    /// Also offers health alone, unencrypted, since a kubelet's gRPC probe cannot speak TLS. Returns where.
    pub fn bind_probes(&mut self, address: SocketAddr) -> Result<SocketAddr, ServerError> {
        let (incoming, address) = listen(address)?;
        self.probes = Some(incoming);
        Ok(address)
    }

    /// Where it listens, with the port that the system chose in place of 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What it tells probes.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Serves, with health and reflection, until `shutdown` and then until the calls under way have ended.
    pub async fn serve(self, services: Services, shutdown: impl Future<Output = ()>) -> Result<(), ServerError> {
        let services = services.with(self.health.server());
        self.health.announce(&services.names).await;
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(preflight_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(v1alpha::FILE_DESCRIPTOR_SET)
                .include_reflection_service(false);
            services.names.iter().chain(&REFLECTION).fold(builder, |builder, name| builder.with_service_name(*name))
        };
        let (current, alpha) = (reflection().build_v1()?, reflection().build_v1alpha()?);
        let routes = services.routes.add_service(current).add_service(alpha).prepare();

        let door = Arc::new((self.guard, routes));
        let guarded = service_fn(move |request| observe::call(request, |it| Box::pin(enter(door.clone(), it))));
        let transport = || {
            tonic::transport::Server::builder()
                .max_frame_size(crate::MAX_FRAME_BYTES)
                .http2_keepalive_interval(Some(Duration::from_secs(10)))
                .http2_keepalive_timeout(Some(Duration::from_secs(20)))
        };
        let calls = async {
            match self.identity {
                Some(identity) => {
                    transport().serve_with_incoming_shutdown(guarded, identity.accept(self.incoming), shutdown).await
                }
                None => transport().serve_with_incoming_shutdown(guarded, self.incoming, shutdown).await,
            }
        };
        let Some(probes) = self.probes else { return Ok(calls.await?) };
        tokio::select! {
            served = calls => Ok(served?),
            served = transport().serve_with_incoming(Routes::new(self.health.server()), probes) => Ok(served?),
        }
    }
}

async fn enter(door: Arc<(Guard, Routes)>, request: Request) -> Result<Response, Status> {
    let ((guard, routes), (head, body)) = (&*door, request.into_parts());
    match guard.admit(head).await {
        Ok(head) => dispatch(routes, Request::from_parts(head, body)).await,
        Err(status) => Ok(status.into_http()),
    }
}
