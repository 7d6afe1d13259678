//! Gathers services, and offers them in memory or on a port.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use futures::TryFutureExt;
use preflight_proto::v1::{
    checker_service_server::{CheckerService, CheckerServiceServer},
    generator_service_server::{GeneratorService, GeneratorServiceServer},
    library_service_server::{LibraryService, LibraryServiceServer},
};
use tonic::{
    Status,
    server::NamedService,
    service::Routes,
    transport::{Identity, ServerTlsConfig, server::TcpIncoming},
};
use tonic_health::ServingStatus;
use tonic_reflection::pb::{v1, v1alpha};
use tower::{Service, ServiceExt, service_fn};

use crate::{Channel, MAX_MESSAGE_BYTES, Reply, Request, Response, Token, channel::Transport, observe, status};

/// Probes carry no token, and reflection tells only what the published contracts do.
const OPEN_TO_ALL: [&str; 2] = ["/grpc.health.v1.Health/", "/grpc.reflection."];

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
        Channel::over(Transport::new(service_fn(move |request| dispatch(&routes, request))))
    }
}

fn dispatch(routes: &Routes, request: Request) -> Reply {
    observe::call(request, |request| Box::pin(routes.clone().oneshot(request).map_err(|never| match never {})))
}

/// Why a port cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, #[source] io::Error),
    /// The certificate or key is unusable.
    #[error("cannot use the TLS certificate and key: {}", status::root_cause(.0))]
    Tls(#[source] tonic::transport::Error),
    /// Serving broke off.
    #[error("cannot serve: {}", status::root_cause(.0))]
    Serve(#[from] tonic::transport::Error),
    /// The embedded contracts cannot be read.
    #[error("cannot serve reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// A bound port that wants a bearer token.
pub struct Server {
    transport: tonic::transport::Server,
    incoming: TcpIncoming,
    address: SocketAddr,
    token: Token,
    closed: Vec<String>,
}

impl Server {
    /// Checks the certificate and key, if any, and then binds.
    pub fn bind(address: SocketAddr, token: Token, identity: Option<Identity>) -> Result<Self, ServerError> {
        let mut transport = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(Duration::from_secs(10)))
            .http2_keepalive_timeout(Some(Duration::from_secs(20)));
        if let Some(identity) = identity {
            transport = transport.tls_config(ServerTlsConfig::new().identity(identity)).map_err(ServerError::Tls)?;
        }
        let unbound = |error| ServerError::Bind(address, error);
        let incoming = TcpIncoming::bind(address).map_err(unbound)?.with_nodelay(Some(true));
        let address = incoming.local_addr().map_err(unbound)?;
        Ok(Self { transport, incoming, address, token, closed: Vec::new() })
    }

    /// Where it listens, with the port that the system chose in place of 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Refuses a call, named as `preflight.v1.Service/Method`, whatever the token.
    pub fn close(&mut self, method: &str) {
        self.closed.push(format!("/{method}"));
    }

    /// Serves, with health and reflection, until `shutdown` and then until the calls under way have ended.
    pub async fn serve(self, services: Services, shutdown: impl Future<Output = ()>) -> Result<(), ServerError> {
        let (reporter, health) = tonic_health::server::health_reporter();
        let services = services.with(health);
        for name in &services.names {
            reporter.set_service_status(name, ServingStatus::Serving).await;
        }
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(preflight_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(v1alpha::FILE_DESCRIPTOR_SET)
                .include_reflection_service(false);
            services.names.iter().chain(&REFLECTION).fold(builder, |builder, name| builder.with_service_name(*name))
        };
        let (current, alpha) = (reflection().build_v1()?, reflection().build_v1alpha()?);
        let routes = services.routes.add_service(current).add_service(alpha).prepare();

        let guard = Arc::new((self.token, self.closed));
        let guarded = service_fn(move |request: Request| -> Reply {
            match admit(&request, &guard.0, &guard.1) {
                Ok(()) => dispatch(&routes, request),
                Err(status) => Box::pin(std::future::ready(Ok(status.into_http()))),
            }
        });
        Ok(self.transport.serve_with_incoming_shutdown(guarded, self.incoming, shutdown).await?)
    }
}

fn admit(request: &Request, token: &Token, closed: &[String]) -> Result<(), Status> {
    let path = request.uri().path();
    if !OPEN_TO_ALL.iter().any(|prefix| path.starts_with(prefix)) && !token.is_shown_in(request.headers()) {
        return Err(Status::unauthenticated("the token is missing or wrong; send `authorization: Bearer TOKEN`"));
    }
    if closed.iter().any(|method| method == path) {
        return Err(Status::permission_denied(format!("{path} is only for this server's own services")));
    }
    Ok(())
}
