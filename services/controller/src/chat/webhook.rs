//! Posts to a webhook, whose URL is a secret: whoever has it can write to the channel.

use std::{fmt, net::IpAddr, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use preflight_rpc::status::root_cause;
use reqwest::{Client, Url, header::RETRY_AFTER, redirect};
use serde_json::json;

use super::notice::Service;

/// Both services take one message a second.
pub(super) const PACE: Duration = Duration::from_millis(1_100);
const ATTEMPTS: usize = 6;
const LONGEST_WAIT: Duration = Duration::from_mins(10);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(60);

/// A Google Chat or Slack incoming webhook. Nothing prints more of it than its host.
#[derive(Clone)]
pub struct Webhook(Url);

/// Why a text is no webhook. It never quotes the text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadUrl {
    /// It is no URL, or of another scheme.
    #[error("expected a URL that starts with https://")]
    Malformed,
    /// It is plain HTTP to another machine.
    #[error("the URL is a secret, and would leave this machine unencrypted; use https")]
    Unencrypted,
}

/// Why a message was not posted. It holds nothing of the answer's body, which might quote the URL.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot connect: {0}")]
    Unreached(String),
    #[error("HTTP {status}")]
    Busy { status: u16, retry_after: Option<Duration> },
    #[error("HTTP {0}; check that the webhook still exists")]
    Refused(u16),
    #[error("no answer, so it may have been posted, and is not sent again: {0}")]
    Unanswered(String),
}

impl fmt::Debug for Webhook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a webhook at {}", self.host())
    }
}

impl Webhook {
    /// Reads a URL. Space around it, as a Secret made from a file has, is ignored.
    pub fn parse(text: &str) -> Result<Self, BadUrl> {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let webhook = Self(url.ok_or(BadUrl::Malformed)?);
        if webhook.0.scheme() == "http" && !webhook.is_local() { Err(BadUrl::Unencrypted) } else { Ok(webhook) }
    }

    fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    fn is_local(&self) -> bool {
        let host = self.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// The path tells, so that a relay will do. Other services' webhooks mostly follow Slack's.
    pub(super) fn service(&self) -> Service {
        if self.0.path().contains("/v1/spaces/") { Service::GoogleChat } else { Service::Slack }
    }

    pub(super) fn client(&self) -> reqwest::Result<Client> {
        // This fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring is the one provider, as it builds without cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = Client::builder().connect_timeout(CONNECT_DEADLINE).timeout(DEADLINE);
        // A redirect would give the URL to another host, as the referrer.
        let builder = builder.redirect(redirect::Policy::none()).retry(reqwest::retry::never());
        if self.is_local() { builder.no_proxy() } else { builder }.build()
    }

    pub(super) async fn post(&self, client: &Client, text: &str) -> Result<(), Failure> {
        with_retries(|| self.attempt(client, text)).await
    }

    async fn attempt(&self, client: &Client, text: &str) -> Result<(), Failure> {
        let body = match self.service() {
            Service::GoogleChat => json!({"text": text}),
            Service::Slack => json!({"text": text, "unfurl_links": false, "unfurl_media": false}),
        };
        let answer = client.post(self.0.clone()).json(&body).send().await.map_err(|error| {
            let kind = if error.is_connect() { Failure::Unreached } else { Failure::Unanswered };
            kind(root_cause(&error.without_url()))
        })?;
        let seconds = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        match answer.status().as_u16() {
            200..300 => Ok(()),
            status @ (429 | 500 | 502 | 503) => {
                Err(Failure::Busy { status, retry_after: seconds.map(Duration::from_secs) })
            }
            504 => Err(Failure::Unanswered("HTTP 504".to_owned())),
            status => Err(Failure::Refused(status)),
        }
    }
}

/// Tries again only where the message was not taken, and never sooner than the service asks.
async fn with_retries<F: Future<Output = Result<(), Failure>>>(attempt: impl FnMut() -> F) -> Result<(), Failure> {
    let backoff = ExponentialBuilder::new().with_min_delay(2 * PACE).with_max_times(ATTEMPTS - 1);
    let wait = |failure: &Failure, usual: Option<Duration>| match failure {
        Failure::Busy { retry_after: Some(asked), .. } => Some(usual?.max(*asked)).filter(|wait| *wait <= LONGEST_WAIT),
        Failure::Busy { .. } | Failure::Unreached(_) => usual,
        Failure::Refused(_) | Failure::Unanswered(_) => None,
    };
    attempt.retry(backoff).adjust(wait).await
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// The whole seconds after which each attempt is made, when all end alike.
    async fn attempts(failure: impl Fn() -> Failure) -> Vec<u64> {
        let (began, mut times) = (Instant::now(), Vec::new());
        let failing = || {
            times.push(began.elapsed().as_secs());
            std::future::ready(Err(failure()))
        };
        with_retries(failing).await.unwrap_err();
        times
    }

    #[tokio::test(start_paused = true)]
    async fn retries_are_bounded_wait_as_asked_and_never_risk_a_repeat() {
        let limited = |seconds| move || Failure::Busy { status: 429, retry_after: Some(Duration::from_secs(seconds)) };
        assert_eq!(attempts(|| Failure::Unreached(String::new())).await, [0, 2, 6, 15, 33, 68]);
        assert_eq!(attempts(limited(60)).await, [0, 60, 120, 180, 240, 300]);
        assert_eq!(attempts(limited(86_400)).await, [0]);
        assert_eq!(attempts(|| Failure::Refused(404)).await, [0]);
        assert_eq!(attempts(|| Failure::Unanswered(String::new())).await, [0]);
    }

    #[test]
    fn a_url_is_checked_and_never_shown() {
        let chat = Webhook::parse("https://chat.googleapis.com/v1/spaces/A/messages?key=k&token=hush\r\n").unwrap();
        let slack = Webhook::parse("https://hooks.slack.com/services/T/B/hush").unwrap();
        assert_eq!((chat.service(), slack.service()), (Service::GoogleChat, Service::Slack));
        assert_eq!(format!("{chat:?}"), "a webhook at chat.googleapis.com");
        assert_eq!(Webhook::parse("http://hooks.slack.com/services/hush").unwrap_err(), BadUrl::Unencrypted);
        assert_eq!(Webhook::parse("hooks.slack.com/services/hush").unwrap_err(), BadUrl::Malformed);
    }
}
