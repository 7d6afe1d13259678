//! Sends signed requests.

use std::{sync::Arc, time::Duration};

use aws_config::{BehaviorVersion, Region, SdkConfig, meta::region::RegionProviderChain};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_types::service_config::ServiceConfigKey;

use crate::{Cause, Clock, Error, Request, Response, SystemClock, request::Body, service::Service, signing::Signer};

const DEFAULT_REGION: &str = "us-west-2";

/// One identity in one region. Clones share credentials and connections.
#[derive(Clone)]
pub struct Aws(Arc<Inner>);

struct Inner {
    config: SdkConfig,
    region: String,
    signer: Signer,
    http: reqwest::Client,
    clock: Arc<dyn Clock>,
}

impl Aws {
    /// Takes credentials, endpoints and, unless given, the region from where the AWS CLI would. Makes no call.
    pub async fn from_env(region: Option<String>) -> Result<Self, Error> {
        // Not the default chain, which ends by asking the instance metadata service.
        let region = RegionProviderChain::first_try(region.map(Region::new))
            .or_else(aws_config::environment::EnvironmentVariableRegionProvider::new())
            .or_else(aws_config::profile::ProfileFileRegionProvider::new())
            .or_else(DEFAULT_REGION);
        let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
            let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
        });
        let config = aws_config::defaults(BehaviorVersion::latest()).region(region).http_client(http).load().await;
        Self::new(config, Arc::new(SystemClock))
    }

    /// Sends every service's calls to one endpoint, and reads nothing from the environment.
    pub fn at(endpoint: &str, region: &str, credentials: Credentials, clock: Arc<dyn Clock>) -> Result<Self, Error> {
        let config = SdkConfig::builder().endpoint_url(endpoint).region(Region::new(region.to_owned()));
        Self::new(config.credentials_provider(SharedCredentialsProvider::new(credentials)).build(), clock)
    }

    fn new(config: SdkConfig, clock: Arc<dyn Clock>) -> Result<Self, Error> {
        let failed = |cause| Error { operation: "settings", cause };
        let region = config.region().map_or_default(ToString::to_string);
        // It becomes part of a host's name.
        if region.is_empty() || !region.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
            return Err(failed(Cause::Setup(format!("{region:?} is not a region, such as {DEFAULT_REGION}"))));
        }
        let provider = config.credentials_provider().ok_or_else(|| failed(Cause::Setup("no credentials".into())))?;
        // It fails only if a provider is there already.
        #[expect(deprecated, reason = "the other provider needs cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder()
            .user_agent(concat!("preflight/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            // A shell's upgrade needs HTTP/1.1. Nothing may be sent again, or elsewhere, behind a call's back.
            .http1_only()
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            // A request written to a connection that the server is closing is lost, and some cannot be repeated.
            .pool_idle_timeout(Duration::from_secs(4));
        let http = http.build().map_err(|error| failed(Cause::from_transport(error)))?;
        Ok(Self(Arc::new(Inner { config, region, signer: Signer::new(provider), http, clock })))
    }

    /// Such as `us-west-2`.
    pub fn region(&self) -> &str {
        &self.0.region
    }

    /// The clock for every pause and lease.
    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.0.clock
    }

    fn endpoint(&self, service: Service) -> String {
        let Inner { config, region, .. } = &*self.0;
        let key = ServiceConfigKey::builder().service_id(service.id).env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let own = config.service_config().zip(key.build().ok()).and_then(|(all, key)| all.load_config(key));
        match own.as_deref().or(config.endpoint_url()) {
            Some(url) => url.trim_end_matches('/').into(),
            None if region.starts_with("cn-") => format!("https://{}.{region}.amazonaws.com.cn", service.host),
            None => format!("https://{}.{region}.amazonaws.com", service.host),
        }
    }

    /// Makes a call, and reads its whole reply.
    pub async fn send(&self, request: Request) -> Result<Response, Error> {
        self.retrying(&request, || async {
            let response = self.try_once(&request).await?;
            let headers = response.headers().clone();
            let body = response.bytes().await.map_err(Cause::from_transport)?;
            Ok(Response { operation: request.operation, headers, body })
        })
        .await
    }

    /// Makes a call, and returns once its reply has begun. Nothing after that is tried again.
    pub(crate) async fn begin(&self, request: Request) -> Result<reqwest::Response, Error> {
        self.retrying(&request, || self.try_once(&request)).await
    }

    async fn retrying<T, F>(&self, request: &Request, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Cause>>,
    {
        let mut pauses = request.retry.pauses();
        loop {
            let error = match attempt().await {
                Ok(done) => return Ok(done),
                Err(cause) => Error { operation: request.operation, cause },
            };
            let Some(pause) = pauses.next().filter(|_| (request.retry.when)(&error)) else { return Err(error) };
            tracing::debug!(%error, ?pause, "trying again");
            self.0.clock.sleep(pause).await;
        }
    }

    async fn try_once(&self, request: &Request) -> Result<reqwest::Response, Cause> {
        let url = self.endpoint(request.service) + &request.target;
        let mut call = self.0.http.request(request.method.clone(), &url);
        for (name, value) in self.0.signer.headers(request, &url, self.region()).await? {
            call = call.header(name, value);
        }
        call = match &request.body {
            Body::Bytes(bytes) if matches!(request.method.as_str(), "PUT" | "POST") => {
                call.header("content-length", bytes.len()).body(bytes.clone())
            }
            Body::Bytes(_) => call,
            Body::File(path) => {
                let unreadable = |error| Cause::Setup(format!("cannot read {}: {error}", path.display()));
                let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
                call.header("content-length", file.metadata().await.map_err(unreadable)?.len()).body(file)
            }
        };
        let response = call.timeout(request.timeout).send().await.map_err(Cause::from_transport)?;
        let status = response.status();
        if status.as_u16() < 300 {
            return Ok(response);
        }
        let headers = response.headers().clone();
        Err(Cause::from_reply(status, &headers, &response.bytes().await.unwrap_or_default()))
    }
}
