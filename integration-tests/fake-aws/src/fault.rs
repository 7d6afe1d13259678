//! Scripted faults.

use std::{collections::HashMap, sync::Mutex};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

/// What happens to a call in place of being served.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Nothing: it is served. For putting a fault on a later call.
    Pass,
    /// It does nothing, and is answered with this status and code.
    Error(u16, &'static str),
    /// It does nothing, and is answered with 200 and this body.
    Answer(Value),
    /// It does nothing, and is answered with an event stream of just these frames.
    Stream(Vec<crate::agentcore::Frame>),
    /// It is carried out, and its connection dropped in place of a reply.
    LoseReply,
    /// It waits for the gate, and is then served, whether or not its caller is still there.
    Hold(Gate),
}

/// Holds calls back until it is opened.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    reached: CancellationToken,
    opened: CancellationToken,
}

impl Gate {
    /// Returns once a call has come to it.
    pub async fn reached(&self) {
        self.reached.cancelled().await;
    }

    /// Lets every call through.
    pub fn open(&self) {
        self.opened.cancel();
    }

    pub(crate) async fn pass(&self) {
        self.reached.cancel();
        self.opened.cancelled().await;
    }
}

/// For each operation, its faults in order, each with how many calls it has still to meet.
#[derive(Default)]
pub struct Script(Mutex<HashMap<String, Vec<(usize, Fault)>>>);

impl Script {
    pub fn push(&self, operation: &str, times: usize, fault: Fault) {
        self.0.lock().unwrap().entry(operation.into()).or_default().push((times, fault));
    }

    pub fn next(&self, operation: &str) -> Fault {
        let mut script = self.0.lock().unwrap();
        let next = script.get_mut(operation).and_then(|faults| faults.iter_mut().find(|(times, _)| *times > 0));
        let Some((times, fault)) = next else { return Fault::Pass };
        *times -= 1;
        fault.clone()
    }
}
