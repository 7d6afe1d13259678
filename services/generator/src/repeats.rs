//! Records the answers whose bulk the library should have already. Those that wait together go in one call.

use std::time::Duration;

use futures::{StreamExt, stream};
use preflight_proto::v1::{RecordRepeatsRequest, Repeat};
use preflight_rpc::LibraryClient;
use tokio::sync::{mpsc, oneshot};

const MOST_WAITING: usize = 1024;
const MOST_A_CALL: usize = 64;
/// While one call waits for the disk, the next is made ready. More would only make each of them smaller.
const CALLS_AT_ONCE: usize = 2;
/// A replica of the library that has frozen must not hold up every caller.
const PATIENCE: Duration = Duration::from_secs(2);

type Waiting = (Repeat, oneshot::Sender<bool>);

#[derive(Clone)]
pub(crate) struct Repeats(mpsc::Sender<Waiting>);

impl Repeats {
    /// Its task ends when the last clone is dropped.
    pub(crate) fn to(library: LibraryClient) -> Self {
        let (sender, mut receiver) = mpsc::channel(MOST_WAITING);
        let batches = stream::poll_fn(move |context| receiver.poll_recv(context)).ready_chunks(MOST_A_CALL);
        tokio::spawn(batches.for_each_concurrent(CALLS_AT_ONCE, move |batch| send(library.clone(), batch)));
        Self(sender)
    }

    /// Whether it is known to be recorded. If not, `OpenDerivation` settles it.
    pub(crate) async fn record(&self, repeat: Repeat) -> bool {
        let (caller, answer) = oneshot::channel();
        self.0.try_send((repeat, caller)).is_ok() && tokio::time::timeout(PATIENCE, answer).await == Ok(Ok(true))
    }
}

async fn send(mut library: LibraryClient, batch: Vec<Waiting>) {
    let (repeats, callers): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let Ok(answer) = library.record_repeats(RecordRepeatsRequest { repeats }).await else { return };
    for (caller, recorded) in callers.into_iter().zip(answer.into_inner().recorded) {
        caller.send(recorded).ok();
    }
}
