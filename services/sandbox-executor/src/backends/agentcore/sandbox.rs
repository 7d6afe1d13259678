//! A session, as a sandbox.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use preflight_aws::agentcore::MAX_COMMAND_TIME;
use serde_json::{Value, json};

use super::{
    answer::{End, Piece},
    channel::{self, BRIEF, Channel},
    shell,
};
use crate::{
    backend::{Command, Ending, Error, Sandbox, Shell, Watcher, WorkspacePath},
    limits::OUTPUT_BYTES,
};

/// The helper keeps a command's time, and AWS ends one only if the helper does not.
const SLACK: Duration = Duration::from_secs(10);

impl Channel {
    async fn transfer(
        &self,
        mut request: Value,
        path: &WorkspacePath,
        data: &[u8],
        most: usize,
    ) -> Result<Bytes, Error> {
        (request["folders"], request["name"], request["most"]) = (json!(path.folders), json!(path.name), json!(most));
        let (_, answer) = self.ask(&request, data, 5 * BRIEF).await?;
        answer.collect(most).await?.map(Into::into).map_err(|reason| Error::Refused(format!("{path}: {reason}")))
    }
}

#[async_trait]
impl Sandbox for Channel {
    async fn run(&mut self, Command { script, env, timeout }: Command, watcher: Watcher) -> Result<Ending, Error> {
        let timeout = timeout.min(MAX_COMMAND_TIME - SLACK);
        let (seconds, keep) = (timeout.as_secs_f64(), OUTPUT_BYTES.end());
        let request = json!({ "do": "run", "script": script, "env": env, "seconds": seconds, "keep": keep });
        let (name, mut answer) = self.ask(&request, &[], timeout + SLACK).await?;
        let relaying = async {
            loop {
                match answer.next().await? {
                    Piece::Output(output) => drop(watcher.output.send(output).await),
                    Piece::End(End::Ran(ending)) => return Ok(ending),
                    Piece::End(End::Refused(reason)) => return Err(Error::Refused(reason)),
                }
            }
        };
        let killing = async {
            watcher.kill.cancelled().await;
            self.write(format!("{name}.kill"), "").await
        };
        tokio::select! { ending = relaying => ending, Err(fault) = killing => Err(fault.into()) }
    }

    async fn shell(&mut self, shell: Shell, watcher: Watcher) -> Result<Ending, Error> {
        Ok(shell::run(self, shell, watcher).await?)
    }

    async fn upload(&mut self, path: &WorkspacePath, data: Bytes, executable: bool) -> Result<(), Error> {
        self.transfer(json!({ "do": "upload", "executable": executable }), path, &data, 0).await.map(drop)
    }

    async fn download(&mut self, path: &WorkspacePath, max_bytes: usize) -> Result<Bytes, Error> {
        self.transfer(json!({ "do": "download" }), path, &[], max_bytes).await
    }

    async fn close(self: Box<Self>) {
        channel::stop(&self.session).await;
    }
}
