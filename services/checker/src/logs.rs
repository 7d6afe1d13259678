//! Reads one container's log from its start to its end, across broken streams.

use std::{
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};
use preflight_judge::{Scanner, log::Reach};
use preflight_live::{code, explain};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    watch::{Update, now},
};

/// This much of each end of what has been read is kept, to know the same log again.
const EDGE_BYTES: usize = 512;
/// Once a container has ended, a stream that is silent for this long is taken for dead.
const STALL: Duration = Duration::from_secs(5);
/// How many refusals running, after the container's end, show that its log is not to be had.
const REFUSALS: u32 = 12;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What a reader shares with the run that it serves.
pub(crate) struct Tap {
    scanner: Mutex<Scanner>,
    /// Nothing that the container writes from now on matters.
    pub ended: CancellationToken,
}

impl Tap {
    pub(crate) fn new(scanner: Scanner) -> Arc<Self> {
        Arc::new(Self { scanner: Mutex::new(scanner), ended: CancellationToken::new() })
    }

    pub(crate) fn scanner(&self) -> MutexGuard<'_, Scanner> {
        self.scanner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Reader {
    pub api: Api<Pod>,
    pub pod: String,
    pub container: String,
    /// A server never ends, and its pod may be removed as soon as the trainers have.
    pub serves: bool,
    pub tap: Arc<Tap>,
    pub updates: mpsc::Sender<Update>,
}

/// What has been read so far.
#[derive(Default)]
struct Progress {
    opened: bool,
    bytes: u64,
    first: Vec<u8>,
    last: Vec<u8>,
}

enum Break {
    /// The server refused, or could not be reached.
    Call(kube::Error),
    /// The stream broke or stalled.
    Stream,
    /// The log no longer starts as it did.
    Replaced,
}

fn keep_end(end: &mut Vec<u8>, bytes: &[u8]) {
    end.extend_from_slice(&bytes[bytes.len().saturating_sub(EDGE_BYTES)..]);
    end.drain(..end.len().saturating_sub(EDGE_BYTES));
}

impl Reader {
    pub(crate) async fn run(self) {
        let reach = self.read_to_end().await;
        self.tap.scanner().close(reach);
        self.announce().await;
    }

    async fn announce(&self) {
        // Nobody listens once the run is decided.
        self.updates.send(Update::Log(self.pod.clone(), self.container.clone())).await.ok();
    }

    async fn read_to_end(&self) -> Reach {
        let mut read = Progress::default();
        let (mut refusals, mut pause) = (0, Duration::from_millis(100));
        loop {
            // A stream that is followed may end early without any error, so its end proves nothing. Only what is asked
            // for after the container's end does.
            let ended = self.tap.ended.is_cancelled();
            let outcome = if ended && read.opened && self.has_all(&read).await {
                Ok(())
            } else {
                self.stream(&mut read, !ended).await
            };
            match outcome {
                Ok(()) if ended => return Reach::Whole,
                Err(Break::Replaced) => return Reach::Lost("it was rotated while it could not be read".to_owned()),
                Err(Break::Call(error)) if ended => {
                    let gone = code(&error) == Some(404);
                    refusals += u32::from(code(&error).is_some());
                    if gone && self.serves && read.opened {
                        return Reach::Whole;
                    } else if gone || refusals == REFUSALS {
                        return Reach::Lost(explain(&error));
                    }
                }
                _ => {}
            }
            if ended {
                tokio::time::sleep(pause).await;
            } else {
                // The usual reason for a stream to end is a container's end that the watch has yet to report.
                tokio::time::timeout(pause * 5, self.tap.ended.cancelled()).await.ok();
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Whether the log ends as what has been read does.
    async fn has_all(&self, read: &Progress) -> bool {
        let params = LogParams { tail_lines: Some(3), ..self.params(false) };
        let mut end = Vec::new();
        let whole = self.each_chunk(&params, |chunk| {
            keep_end(&mut end, chunk);
            Ok(false)
        });
        whole.await.is_ok() && read.last.ends_with(&end) && end.is_empty() == read.last.is_empty()
    }

    /// Reads the log from its start, and scans whatever lies beyond what has been read before.
    async fn stream(&self, read: &mut Progress, follow: bool) -> Result<(), Break> {
        let mut offset = 0;
        let scan = |chunk: &[u8]| {
            read.opened = true;
            let known = read.first.get(offset as usize..).unwrap_or_default();
            if known.iter().zip(chunk).any(|(before, now)| before != now) {
                return Err(Break::Replaced);
            }
            let new = chunk.get((read.bytes - offset) as usize..).unwrap_or_default();
            offset += chunk.len() as u64;
            read.bytes += new.len() as u64;
            read.first.extend(new.iter().take(EDGE_BYTES - read.first.len()));
            keep_end(&mut read.last, new);
            Ok(self.tap.scanner().feed(new, now()))
        };
        self.each_chunk(&self.params(follow), scan).await?;
        if !follow && offset < read.bytes { Err(Break::Replaced) } else { Ok(()) }
    }

    fn params(&self, follow: bool) -> LogParams {
        LogParams { container: Some(self.container.clone()), follow, ..LogParams::default() }
    }

    /// Hands over each chunk of one response. The first and the last are empty. `each` says whether one held news.
    async fn each_chunk(
        &self,
        params: &LogParams,
        mut each: impl FnMut(&[u8]) -> Result<bool, Break>,
    ) -> Result<(), Break> {
        let given_up = || async {
            self.tap.ended.cancelled().await;
            tokio::time::sleep(match (params.follow, self.serves) {
                (true, true) => Duration::ZERO,
                (true, false) => STALL / 10,
                (false, _) => STALL * 6,
            })
            .await;
        };
        let mut stream = pin!(tokio::select! {
            stream = api::bounded(self.api.log_stream(&self.pod, params)) => stream.map_err(Break::Call)?,
            () = given_up() => return Err(Break::Stream),
        });
        each(&[])?;
        loop {
            let chunk = tokio::select! {
                biased;
                chunk = stream.fill_buf() => chunk.map_err(|_| Break::Stream)?,
                () = given_up() => return Err(Break::Stream),
            };
            let length = chunk.len();
            if each(chunk)? {
                self.announce().await;
            }
            if length == 0 {
                return Ok(());
            }
            stream.consume_unpin(length);
            // A thousand busy logs must not keep the run's own task from its turn.
            tokio::task::yield_now().await;
        }
    }
}
