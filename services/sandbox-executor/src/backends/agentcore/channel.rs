//! Sealed requests to the helper in one session.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use preflight_aws::{Aws, agentcore::Session};
use ring::error::Unspecified;
use serde_json::Value;

use super::{
    Fault,
    answer::{Answer, garbled},
    seal::{Keys, Offer},
};

const HELPER: &str = include_str!("helper.py");
/// For a command that takes no time of its own.
pub const BRIEF: Duration = Duration::from_secs(60);
/// The pauses between tries of a session's first command, in seconds.
const WARM_UP_PAUSES: [u64; 7] = [4, 8, 16, 30, 30, 30, 30];
/// Base64 in one command, well under AWS's limit.
const PART_BYTES: usize = 24 << 10;
const PARTS_AT_ONCE: usize = 8;

pub struct Channel {
    pub session: Session,
    /// Holds the helper and its keys. AWS silently replaces a microVM that has ended, and then it is gone.
    folder: String,
    keys: Keys,
}

/// A request that is ready to be served.
pub struct Staged {
    pub name: String,
    /// The shell command that serves it. It holds nothing in the clear.
    pub command: String,
}

impl From<Unspecified> for Fault {
    fn from(_: Unspecified) -> Self {
        Self::Session("no keys could be agreed with it".into())
    }
}

fn random_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Every script is made of our own words, hex and base64, so none holds a single quote.
async fn invoke(session: &Session, script: &str, timeout: Duration) -> Result<Answer, Fault> {
    Ok(Answer::new(session.invoke(&format!("/bin/bash -c '{script}'"), timeout).await?))
}

impl Channel {
    /// Starts the session's microVM, or leaves none.
    pub async fn open(aws: &Aws, runtime_arn: &str, id: &str) -> Result<Self, Fault> {
        let session = Session::new(aws.clone(), runtime_arn, id.into());
        let mut pauses = WARM_UP_PAUSES.into_iter();
        loop {
            let fault = match Self::install(&session).await {
                Ok(channel) => return Ok(channel),
                Err(fault) => fault,
            };
            let Some(pause) = pauses.next().filter(|_| is_booting(&fault)) else {
                stop(&session).await;
                return Err(fault);
            };
            tracing::debug!(%fault, "waiting for the microVM");
            aws.clock().sleep(Duration::from_secs(pause)).await;
        }
    }

    /// Each try has a folder and keys of its own, so one that runs late harms nothing.
    async fn install(session: &Session) -> Result<Self, Fault> {
        let (folder, offer) = (format!("/tmp/.preflight-{}", random_name()), Offer::new()?);
        let (helper, key) = (BASE64_STANDARD.encode(HELPER), BASE64_STANDARD.encode(&offer.public));
        let script = format!(
            "mkdir -m 700 {folder} && echo {helper} | base64 -d > {folder}/helper.py && \
             exec python3 -I {folder}/helper.py open {key}"
        );
        let theirs = invoke(session, &script, BRIEF).await?.collect(32).await?.map_err(|_| garbled())?;
        Ok(Self { session: session.clone(), folder, keys: offer.agree(&theirs)? })
    }

    /// Seals a request, and sends ahead all of it but the last `room` bytes at most.
    pub async fn stage(&self, request: &Value, data: &[u8], room: usize) -> Result<Staged, Fault> {
        let text = BASE64_STANDARD.encode(self.keys.seal(&[request.to_string().as_bytes(), b"\n", data])?);
        let (ahead, tail) = text.split_at(text.len().saturating_sub(room.min(PART_BYTES)));
        let (name, parts) = (random_name(), ahead.len().div_ceil(PART_BYTES));
        let send = |index: usize| {
            let part = &ahead[index * PART_BYTES..ahead.len().min((index + 1) * PART_BYTES)];
            self.write(format!("{name}.{index}"), part)
        };
        stream::iter(0..parts).map(send).buffer_unordered(PARTS_AT_ONCE).try_collect::<()>().await?;
        let command = format!("exec python3 -I {}/helper.py serve {name} {parts} \"{tail}\"", self.folder);
        Ok(Staged { name, command })
    }

    /// Stages a request and starts it. Gives its name too.
    pub async fn ask(&self, request: &Value, data: &[u8], timeout: Duration) -> Result<(String, Answer), Fault> {
        let Staged { name, command } = self.stage(request, data, PART_BYTES).await?;
        Ok((name, self.invoke(&command, timeout).await?))
    }

    /// Writes a file in the helper's folder.
    pub async fn write(&self, name: String, base64: &str) -> Result<(), Fault> {
        let script = format!("printf %s \"{base64}\" > {}/{name} && echo exit 0", self.folder);
        self.invoke(&script, BRIEF).await?.collect(0).await?.map(drop).map_err(|_| garbled())
    }

    async fn invoke(&self, script: &str, timeout: Duration) -> Result<Answer, Fault> {
        let script = format!("test -f {}/keys || exec echo replaced 0; {script}", self.folder);
        invoke(&self.session, &script, timeout).await
    }
}

/// A runtime is ready before any microVM is, and the first commands on a cold image fail while one boots.
fn is_booting(fault: &Fault) -> bool {
    match fault {
        Fault::Aws(error) => {
            error.status() == Some(424)
                || error.is("RuntimeClientError")
                || matches!(error.cause, preflight_aws::Cause::Lost(_))
        }
        other => matches!(other, Fault::Stalled),
    }
}

pub async fn stop(session: &Session) {
    if let Err(error) = session.stop().await {
        tracing::warn!("a microVM was not stopped, and will run until --agentcore-idle-timeout: {error}");
    }
}
