//! Where a provider is, and one attempt to call it.

use std::{fmt, net::IpAddr, time::Duration};

use preflight_core::mask::{REDACTED, mask};
use reqwest::{Client, RequestBuilder, Response, Url, header::HeaderValue, redirect};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Exchange, Provider, anthropic, credentials::Credentials, retry::Failure};
use crate::{Reply, SettingsError};

const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_MESSAGE_CHARS: usize = 600;
const CONNECT_DEADLINE: Duration = Duration::from_secs(20);

/// A provider's API. Making one opens no connection and builds no client.
pub struct Endpoint {
    pub provider: Provider,
    url: Url,
    credentials: Credentials,
    client: OnceCell<Client>,
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {}", self.provider, self.url.authority())
    }
}

impl Endpoint {
    pub fn new(
        provider: Provider,
        base_url: Option<&str>,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, SettingsError> {
        // A Secret made from a file ends in a newline.
        let variable = |name: &str| Some(variable(name)?.trim().to_owned()).filter(|value| !value.is_empty());
        let credentials = Credentials::find(provider, base_url.is_some(), &variable)?;
        let base = |default: &str| checked(base_url.unwrap_or(default), &credentials);
        let url = match provider {
            Provider::Gemini => base("https://generativelanguage.googleapis.com/v1beta")?,
            Provider::Anthropic => base("https://api.anthropic.com/v1")?,
            Provider::Openai => base("https://api.openai.com/v1")?,
            Provider::Vertex => {
                let project = variable("GOOGLE_CLOUD_PROJECT").or_else(|| credentials.project());
                let project =
                    project.ok_or(SettingsError::Needs("--provider vertex".into(), "GOOGLE_CLOUD_PROJECT"))?;
                let location = variable("GOOGLE_CLOUD_LOCATION").unwrap_or("global".into());
                below(&base(&vertex_url(&location)?)?, &["projects", &project, "locations", &location])
            }
        };
        Ok(Self { provider, url, credentials, client: OnceCell::new() })
    }

    /// A failure's message is safe to log: providers quote keys and prompts in theirs.
    pub(super) async fn send(&self, exchange: &Exchange) -> Result<Reply, Failure> {
        let secret = self.credentials.secret().await?;
        self.attempt(exchange, secret.as_deref()).await.map_err(|failure| {
            // A shorter one is a placeholder such as "none", which may well be a word of the message.
            let message = match secret.filter(|secret| secret.len() >= 8) {
                Some(secret) => failure.message.replace(&secret, REDACTED),
                None => failure.message,
            };
            let printable = |c: char| if c.is_control() { ' ' } else { c };
            Failure { message: mask(&message).chars().take(MAX_MESSAGE_CHARS).map(printable).collect(), ..failure }
        })
    }

    async fn attempt(&self, exchange: &Exchange, secret: Option<&str>) -> Result<Reply, Failure> {
        let broken = |error: reqwest::Error| {
            Failure::of_error(&format!("calling {}", self.url.authority()), &error.without_url())
        };
        let client = self.client.get_or_try_init(async || self.build_client()).await.map_err(broken)?;
        let request = self.authorised(client.post(below(&self.url, &exchange.path)), secret);
        let mut response = request.json(&exchange.body).send().await.map_err(broken)?;
        let bytes = read_bounded(&mut response).await.map_err(broken)?;
        let bytes = bytes.ok_or_else(|| Failure::lasting("the answer is larger than 16 MiB"))?;
        if !response.status().is_success() {
            return Err(Failure::of_status(response.status(), response.headers(), &bytes, &self.credentials.advice()));
        }
        match serde_json::from_slice::<Value>(&bytes) {
            Ok(body) if body["error"].is_null() => (exchange.read)(&body).map_err(Failure::lasting),
            Ok(body) => Err(Failure::lasting(format!("the answer is an error: {}", body["error"]))),
            Err(error) if error.is_eof() => Err(Failure::transient("the answer ended early")),
            Err(_) => Err(Failure::lasting("the answer is not JSON; check --model-base-url")),
        }
    }

    fn build_client(&self) -> reqwest::Result<Client> {
        // This fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring is the one provider, as it builds without cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = Client::builder()
            .user_agent(concat!("preflight/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_DEADLINE)
            // A redirect would carry the key and the prompt to a host that nobody named.
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never());
        if is_local(&self.url) { builder.no_proxy() } else { builder }.build()
    }

    fn authorised(&self, mut request: RequestBuilder, secret: Option<&str>) -> RequestBuilder {
        if self.provider == Provider::Anthropic {
            request = request.header("anthropic-version", anthropic::VERSION);
        }
        match secret {
            None => request,
            Some(key) if self.provider == Provider::Gemini => {
                let mut key = HeaderValue::from_str(key).expect("a key was checked to be ASCII text");
                key.set_sensitive(true);
                request.header("x-goog-api-key", key)
            }
            Some(secret) => request.bearer_auth(secret),
        }
    }
}

async fn read_bounded(response: &mut Response) -> reqwest::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if bytes.len() + chunk.len() > MAX_ANSWER_BYTES {
            return Ok(None);
        }
        bytes.extend(chunk);
    }
    Ok(Some(bytes))
}

/// Messages leave the URL out, since it may hold a key.
fn checked(text: &str, credentials: &Credentials) -> Result<Url, SettingsError> {
    let refuse = |problem: &str| Err(SettingsError::unusable("--model-base-url", problem));
    let Some(url) = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
        return refuse("expected a URL that starts with https:// or http://");
    };
    if !url.username().is_empty() || url.password().is_some() {
        return refuse("it holds a user name or password; put the key in the provider's variable");
    }
    if url.scheme() == "http" && !is_local(&url) && !matches!(credentials, Credentials::None) {
        return refuse("the key would leave this machine unencrypted; use https, or unset the key if none is needed");
    }
    Ok(url)
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Each segment is escaped, and the query stays.
fn below(base: &Url, segments: &[impl AsRef<str>]) -> Url {
    let mut url = base.clone();
    url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(segments);
    url
}

fn vertex_url(location: &str) -> Result<String, SettingsError> {
    if !location.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Err(SettingsError::unusable("GOOGLE_CLOUD_LOCATION", "expected a name such as global or us-central1"));
    }
    Ok(match location {
        "global" => "https://aiplatform.googleapis.com/v1".into(),
        "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com/v1"),
        region => format!("https://{region}-aiplatform.googleapis.com/v1"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_provider_is_at_its_published_address() {
        let url = |provider, location: &str| {
            let variable = |name: &str| match name {
                "GOOGLE_APPLICATION_CREDENTIALS" => None,
                "GOOGLE_CLOUD_LOCATION" => Some(location.into()),
                _ => Some("p".into()),
            };
            Endpoint::new(provider, None, &variable).map(|endpoint| endpoint.url.to_string())
        };
        for (provider, location, expected) in [
            (Provider::Gemini, "", "generativelanguage.googleapis.com/v1beta"),
            (Provider::Anthropic, "", "api.anthropic.com/v1"),
            (Provider::Openai, "", "api.openai.com/v1"),
            (Provider::Vertex, "", "aiplatform.googleapis.com/v1/projects/p/locations/global"),
            (Provider::Vertex, "eu", "aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu"),
            (Provider::Vertex, "us-east5", "us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5"),
        ] {
            assert_eq!(url(provider, location).unwrap(), format!("https://{expected}"));
        }
        assert!(url(Provider::Vertex, "elsewhere.example/").is_err());
    }
}
