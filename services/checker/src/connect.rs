//! A Kubernetes client that can follow a thousand busy logs in little memory.

use std::sync::{Arc, OnceLock};

use hyper_util::{client::legacy, rt::TokioExecutor};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use tower::{BoxError, ServiceBuilder};

/// hyper's default lets each connection that has ever had a backlog keep 400 kB, and kube has no setting for it.
const READ_BUFFER_BYTES: usize = 16 << 10;

/// As `Client::try_from`, but logs are read over connections with small buffers, unless they go through a proxy.
pub fn connect(config: Config) -> kube::Result<Client> {
    let (usual, namespace) = (Client::try_from(config.clone())?, config.default_namespace.clone());
    if config.proxy_url.is_some() {
        return Ok(usual);
    }
    // Made on first use, since making a client may run a credential plugin.
    let for_logs = Arc::new(OnceLock::new());
    let route = tower::service_fn(move |request: http::Request<Body>| {
        let lean = request.uri().path().ends_with("/log").then(|| for_logs.get_or_init(|| lean_client(&config).ok()));
        let client = lean.and_then(Option::as_ref).unwrap_or(&usual).clone();
        async move { client.send(request).await }
    });
    Ok(Client::new(route, namespace))
}

fn lean_client(config: &Config) -> kube::Result<Client> {
    let connector = config.rustls_https_connector()?;
    let http = legacy::Client::builder(TokioExecutor::new()).http1_max_buf_size(READ_BUFFER_BYTES).build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
