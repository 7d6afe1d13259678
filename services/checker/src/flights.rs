//! The hardware checks under way, and who is waiting for each. Identical requests share one.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use futures::Stream;
use preflight_core::verdict::Level;
use preflight_judge::Cause;
use preflight_proto::v1::{CheckResponse, CheckResult, Outcome, Progress, Usage, check_response::Update};
use preflight_rpc::{convert, status};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, WaitForCancellationFuture};
use tonic::Status;

/// How many ended runs, and how many cancellations, are remembered for callers that come late.
const REMEMBERED: usize = 256;
/// Progress is repeated this often, so that an hour in a queue does not look like a dead stream.
const HEARTBEAT: Duration = Duration::from_secs(3);

/// One hardware check.
pub(crate) struct Flight {
    key: String,
    fingerprint: String,
    state: watch::Sender<State>,
    cancel: CancellationToken,
}

#[derive(Default)]
struct State {
    progress: Option<Progress>,
    told: Option<Instant>,
    result: Option<Result<CheckResult, Status>>,
    /// The run names of those who want it. The first is charged for it.
    seats: Vec<String>,
}

impl Flight {
    pub(crate) fn tell(&self, progress: Progress) {
        self.state.send_if_modified(|state| {
            let is_news =
                state.progress.as_ref() != Some(&progress) || state.told.is_none_or(|at| at.elapsed() >= HEARTBEAT);
            if is_news {
                (state.progress, state.told) = (Some(progress), Some(Instant::now()));
            }
            is_news
        });
    }

    /// Ends once nobody wants the check any more.
    pub(crate) fn cancelled(&self) -> WaitForCancellationFuture<'_> {
        self.cancel.cancelled()
    }

    /// The same, for work that takes a token.
    pub(crate) fn cancellation(&self) -> &CancellationToken {
        &self.cancel
    }

    /// What it spent, once it has ended.
    pub(crate) async fn usage(&self) -> Usage {
        let mut state = self.state.subscribe();
        let ended = state.wait_for(|state| state.result.is_some()).await;
        ended.ok().and_then(|state| state.result.as_ref()?.as_ref().ok()?.usage).unwrap_or_default()
    }

    /// The updates that one caller sees. The last is the result.
    pub(crate) fn updates(&self, seat: String) -> impl Stream<Item = Result<CheckResponse, Status>> + use<> {
        let mut state = self.state.subscribe();
        state.mark_changed();
        futures::stream::unfold(Some((state, seat)), async |open| {
            let (mut state, seat) = open?;
            let update = loop {
                state.changed().await.ok()?;
                if let Some(update) = state.borrow_and_update().for_seat(&seat) {
                    break update;
                }
            };
            let open = matches!(update, Ok(Update::Progress(_))).then_some((state, seat));
            Some((update.map(|update| CheckResponse { update: Some(update) }), open))
        })
    }
}

impl State {
    fn for_seat(&self, seat: &str) -> Option<Result<Update, Status>> {
        let Some(place) = self.seats.iter().position(|it| it == seat) else {
            return Some(Ok(Update::Result(cancelled())));
        };
        Some(match self.result.clone() {
            Some(Ok(result)) if place > 0 => {
                let passed = result.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Pass);
                Ok(Update::Result(CheckResult { reused: passed, usage: Some(Usage::default()), ..result }))
            }
            Some(result) => result.map(Update::Result),
            None => Ok(Update::Progress(self.progress.clone()?)),
        })
    }
}

/// The result for a caller who left, or whose run was ended before it began.
pub(crate) fn cancelled() -> CheckResult {
    let verdict = Some(convert::verdict(&Cause::Cancelled.verdict(Level::Static, "")));
    CheckResult { verdict, usage: Some(Usage::default()), ..CheckResult::default() }
}

/// Who asks for what.
pub(crate) struct Ticket<'a> {
    pub derivation_id: &'a str,
    /// The name that the caller's own run would have.
    pub seat: &'a str,
    pub fingerprint: &'a str,
    /// Equal for requests that one run can answer.
    pub key: String,
}

pub(crate) enum Boarding {
    /// The caller must make the check, and then call [`Flights::land`].
    Lead(Arc<Flight>),
    Join(Arc<Flight>),
    Cancelled,
}

#[derive(Default)]
pub(crate) struct Flights(Mutex<Board>);

#[derive(Default)]
struct Board {
    open: HashMap<String, Arc<Flight>>,
    /// By run name: the derivation, and its flight.
    seats: HashMap<String, (String, Arc<Flight>)>,
    landed: VecDeque<String>,
    cancelled: VecDeque<String>,
}

impl Flights {
    fn lock(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn board(&self, ticket: Ticket<'_>) -> Result<Boarding, Status> {
        let mut board = self.lock();
        match board.seats.get(ticket.seat) {
            Some((_, flight)) if flight.fingerprint == ticket.fingerprint => {
                return Ok(Boarding::Join(Arc::clone(flight)));
            }
            Some(_) => {
                return Err(status::invalid("this derivation and attempt were already used for another candidate"));
            }
            None if board.cancelled.iter().any(|id| id == ticket.derivation_id) => return Ok(Boarding::Cancelled),
            None => {}
        }
        let leads = !board.open.contains_key(&ticket.key);
        let flight = Arc::clone(board.open.entry(ticket.key.clone()).or_insert_with(|| {
            let (state, cancel) = Default::default();
            Arc::new(Flight { key: ticket.key, fingerprint: ticket.fingerprint.to_owned(), state, cancel })
        }));
        flight.state.send_modify(|state| state.seats.push(ticket.seat.to_owned()));
        board.seats.insert(ticket.seat.to_owned(), (ticket.derivation_id.to_owned(), Arc::clone(&flight)));
        Ok(if leads { Boarding::Lead(flight) } else { Boarding::Join(flight) })
    }

    pub(crate) fn land(&self, flight: &Arc<Flight>, result: Result<CheckResult, Status>) {
        let mut board = self.lock();
        board.close(flight);
        // What took no chips may simply be done again.
        let ran = result.as_ref().is_ok_and(|result| result.usage.is_some_and(|usage| usage.slice_runs > 0));
        flight.state.send_modify(|state| state.result = Some(result));
        for seat in flight.state.borrow().seats.clone() {
            let forgotten = if ran { remember(&mut board.landed, seat) } else { Some(seat) };
            forgotten.map(|seat| board.seats.remove(&seat));
        }
    }

    /// Takes a derivation off its flights, and stops those that nobody else wants. Returns the ones that it is charged
    /// for, or nothing if this checker does not know the derivation.
    pub(crate) fn cancel(&self, derivation_id: &str) -> Option<Vec<Arc<Flight>>> {
        let mut board = self.lock();
        remember(&mut board.cancelled, derivation_id.to_owned());
        let its_own = board.seats.iter().filter(|(_, (id, _))| id == derivation_id);
        let seats: Vec<_> = its_own.map(|(seat, (_, flight))| (seat.clone(), Arc::clone(flight))).collect();
        let mut charged = (!seats.is_empty()).then(Vec::new)?;
        for (seat, flight) in seats {
            let (ended, riders) = {
                let state = flight.state.borrow();
                (state.result.is_some(), state.seats.clone())
            };
            if !ended && riders.len() > 1 {
                flight.state.send_modify(|state| state.seats.retain(|other| *other != seat));
                board.seats.remove(&seat);
            } else if riders.first() == Some(&seat) {
                board.close(&flight);
                flight.cancel.cancel();
                charged.push(flight);
            }
        }
        Some(charged)
    }
}

impl Board {
    /// Lets nobody else join.
    fn close(&mut self, flight: &Arc<Flight>) {
        if self.open.get(&flight.key).is_some_and(|open| Arc::ptr_eq(open, flight)) {
            self.open.remove(&flight.key);
        }
    }
}

/// Returns the oldest, if it must now be forgotten.
fn remember(memory: &mut VecDeque<String>, item: String) -> Option<String> {
    memory.push_back(item);
    if memory.len() > REMEMBERED { memory.pop_front() } else { None }
}
