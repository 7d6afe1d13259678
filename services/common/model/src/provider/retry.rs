//! Which failures are tried again, and when. They are told apart by status and type, never by their text.

use std::{error::Error, io, iter, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use preflight_core::json::Json;
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

const ATTEMPTS: usize = 10;
/// Nothing is streamed, so this covers all of a model's thinking.
const ATTEMPT_DEADLINE: Duration = Duration::from_mins(5);
const MAX_DELAY: Duration = Duration::from_secs(60);

/// Why one attempt gave no reply.
#[derive(Debug, PartialEq)]
pub struct Failure {
    pub message: String,
    pub transient: bool,
    /// The least wait that the server asked for.
    pub retry_after: Duration,
}

impl Failure {
    pub fn lasting(message: impl Into<String>) -> Self {
        Self { message: message.into(), transient: false, retry_after: Duration::ZERO }
    }

    pub fn transient(message: &str) -> Self {
        Self { transient: true, ..Self::lasting(message) }
    }

    /// A connection that broke may work next time. One that was refused, or a bad name or certificate, is a setting.
    pub fn of_error(doing: &str, error: &(dyn Error + 'static)) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
        let causes = || iter::successors(Some(error), |error| (*error).source());
        let transient = causes().any(|cause| {
            cause.downcast_ref().is_some_and(reqwest::Error::is_timeout)
                || cause.downcast_ref().is_some_and(|error: &hyper::Error| !error.is_parse() && !error.is_user())
                || cause.downcast_ref().map(io::Error::kind).is_some_and(|kind| {
                    matches!(kind, BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof)
                })
        });
        Self { transient, ..Self::lasting(format!("{doing}: {}", causes().last().unwrap_or(error))) }
    }

    /// Every provider explains itself in `error.message`. `advice` is for credentials that were turned down.
    pub fn of_status(status: StatusCode, headers: &HeaderMap, body: &[u8], advice: &str) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        // Google's compatible endpoints wrap the error in a list.
        let error = &json.get(0).unwrap_or(&json)["error"];
        let said = error["message"].as_str().map_or_else(|| String::from_utf8_lossy(body), Into::into);
        let status = status.as_u16();
        let advice = if matches!(status, 401 | 403) { format!(" ({advice})") } else { String::new() };
        Self {
            message: format!("HTTP {status}{advice}: {}", said.trim()),
            // 529 is Anthropic's "overloaded". OpenAI also answers 429 for an account that has no credit.
            transient: matches!(status, 429 | 500 | 502..=504 | 529) && error["code"] != "insufficient_quota",
            retry_after: retry_after(headers, error, Timestamp::now()).unwrap_or_default(),
        }
    }
}

/// `Retry-After` is seconds or a date. Google puts a `RetryInfo` in the body instead.
fn retry_after(headers: &HeaderMap, error: &Value, now: Timestamp) -> Option<Duration> {
    let seconds = |text: &str| SignedDuration::try_from_secs_f64(text.parse().ok()?).ok();
    let date = |text: &str| Some(now.duration_until(DateTimeParser::new().parse_timestamp(text).ok()?));
    let header = headers.get("retry-after").and_then(|value| value.to_str().ok());
    let in_body = || error["details"].items().iter().find_map(|detail| detail["retryDelay"].text().strip_suffix('s'));
    header.and_then(|text| seconds(text).or_else(|| date(text))).or_else(|| seconds(in_body()?))?.try_into().ok()
}

/// An attempt only asks for a reply, so making it again repeats no tool's effect.
pub async fn with_retries<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, String>
where
    F: Future<Output = Result<T, Failure>>,
{
    let in_time = || {
        let outcome = tokio::time::timeout(ATTEMPT_DEADLINE, attempt());
        async { outcome.await.unwrap_or_else(|_| Err(Failure::transient("no answer within 5 minutes"))) }
    };
    // Jitter adds up to as much again.
    let backoff = ExponentialBuilder::new().with_max_delay(MAX_DELAY / 2).with_max_times(ATTEMPTS - 1).with_jitter();
    let outcome = in_time
        .retry(backoff)
        .when(|failure| failure.transient)
        .adjust(|failure, delay| Some(delay?.max(failure.retry_after).min(MAX_DELAY)))
        .notify(|failure, delay| tracing::warn!("asking the model again in {delay:.0?}: {}", failure.message))
        .await;
    outcome.map_err(
        |Failure { message, transient, .. }| {
            if transient { format!("{message} (the last of {ATTEMPTS} attempts)") } else { message }
        },
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::Instant;

    use super::*;

    /// The outcome, and the seconds from the start of each attempt to the start of the next.
    async fn gaps<F>(attempt: impl Fn(usize) -> F) -> (Result<(), String>, Vec<f64>)
    where
        F: Future<Output = Result<(), Failure>>,
    {
        let mut starts = Vec::new();
        let outcome = with_retries(|| {
            starts.push(Instant::now());
            attempt(starts.len())
        })
        .await;
        (outcome, starts.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect())
    }

    #[tokio::test(start_paused = true)]
    async fn ten_attempts_are_made_with_growing_jittered_waits_of_at_most_a_minute() {
        let busy = async |_| Err(Failure::transient("busy"));
        let (outcome, waits) = gaps(busy).await;
        assert_eq!(outcome, Err("busy (the last of 10 attempts)".into()));
        assert_eq!(waits.len(), 9);
        for (wait, least) in waits.iter().zip([1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0, 30.0, 30.0]) {
            assert!((least..=least * 2.0 + 0.002).contains(wait), "{waits:?}");
        }
        assert_ne!(waits, gaps(busy).await.1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_servers_wait_is_honoured_up_to_a_minute_and_buys_no_more_attempts() {
        let asking = |seconds| Err(Failure { retry_after: Duration::from_secs(seconds), ..Failure::transient("429") });
        let (_, waits) = gaps(async |attempt| asking(if attempt == 1 { 45 } else { 86_400 })).await;
        assert_eq!(waits, [45.0, 60.0, 60.0, 60.0, 60.0, 60.0, 60.0, 60.0, 60.0]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_that_hangs_is_given_up_at_its_own_deadline() {
        let (outcome, waits) =
            gaps(async |attempt| if attempt < 3 { std::future::pending().await } else { Ok(()) }).await;
        assert_eq!((outcome, waits.len()), (Ok(()), 2));
        assert!(waits.iter().all(|wait| (301.0..305.0).contains(wait)), "{waits:?}");
    }

    #[test]
    fn only_throttling_and_overload_are_transient_whatever_the_body_says() {
        let body = br#"{"error": {"message": "429 503 UNAVAILABLE: connection reset, EOF"}}"#;
        let transient = |code: &u16| {
            Failure::of_status(StatusCode::from_u16(*code).unwrap(), &HeaderMap::new(), body, "").transient
        };
        assert_eq!((300..600).filter(transient).collect::<Vec<_>>(), [429, 500, 502, 503, 504, 529]);
    }

    #[test]
    fn a_wait_is_read_as_seconds_as_a_date_or_from_googles_details() {
        let now = "2027-01-02T10:00:00Z".parse().unwrap();
        let details = json!({"details": [{"violations": []}, {"retryDelay": "2.5s"}]});
        for (header, error, milliseconds) in [
            ("7", &details, Some(7000)),
            ("Sat, 02 Jan 2027 10:00:30 GMT", &Value::Null, Some(30_000)),
            ("Sat, 02 Jan 2027 09:00:00 GMT", &Value::Null, None),
            ("", &details, Some(2500)),
            ("-3", &Value::Null, None),
            ("NaN", &Value::Null, None),
            ("soon", &Value::Null, None),
        ] {
            let headers = HeaderMap::from_iter([(reqwest::header::RETRY_AFTER, header.parse().unwrap())]);
            assert_eq!(retry_after(&headers, error, now), milliseconds.map(Duration::from_millis), "{header}");
        }
    }
}
