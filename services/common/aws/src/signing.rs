//! Credentials, and Signature Version 4.

use std::time::{Duration, SystemTime};

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_sigv4::{
    http_request::{
        PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4::SigningParams,
};
use tokio::sync::Mutex;

use crate::{Cause, Request, error::with_sources, request::Body, service::S3};

/// Credentials are fetched anew this long before they expire.
const MARGIN: Duration = Duration::from_mins(5);

pub struct Signer {
    provider: SharedCredentialsProvider,
    /// The chain caches nothing, and may run a program or call STS each time it is asked.
    cached: Mutex<Option<Credentials>>,
}

impl Signer {
    pub fn new(provider: SharedCredentialsProvider) -> Self {
        Self { provider, cached: Mutex::default() }
    }

    async fn credentials(&self) -> Result<Credentials, Cause> {
        let mut cached = self.cached.lock().await;
        let fresh = |credentials: &&Credentials| credentials.expiry().is_none_or(|at| SystemTime::now() + MARGIN < at);
        if let Some(credentials) = cached.as_ref().filter(fresh) {
            return Ok(credentials.clone());
        }
        let credentials = self.provider.provide_credentials().await;
        let credentials =
            credentials.map_err(|error| Cause::Setup(format!("no credentials: {}", with_sources(&error))));
        Ok(cached.insert(credentials?).clone())
    }

    /// The headers to send, the request's own among them.
    pub async fn headers(&self, request: &Request, url: &str, region: &str) -> Result<Vec<(&str, String)>, Cause> {
        let invalid = |error: &dyn std::error::Error| Cause::Setup(with_sources(error));
        let mut settings = SigningSettings::default();
        if request.service.id == S3.id {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }
        let identity = self.credentials().await?.into();
        let params = SigningParams::builder().identity(&identity).region(region).name(request.service.signing_name);
        let params = params.time(SystemTime::now()).settings(settings).build().map_err(|error| invalid(&error))?;
        let body = match &request.body {
            Body::Bytes(bytes) => SignableBody::Bytes(bytes),
            Body::File(_) => SignableBody::UnsignedPayload,
        };
        let own = request.headers.iter().map(|(name, value)| (*name, value.as_str()));
        let signable =
            SignableRequest::new(request.method.as_str(), url, own, body).map_err(|error| invalid(&error))?;
        let (instructions, _) = sign(signable, &params.into()).map_err(|error| invalid(&error))?.into_parts();
        let added = instructions.into_parts().0.into_iter().map(|header| (header.name(), header.value().to_owned()));
        Ok(request.headers.iter().chain(&request.unsigned_headers).cloned().chain(added).collect())
    }
}
