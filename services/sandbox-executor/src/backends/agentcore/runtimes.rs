//! Provisions each runtime once, however many sandboxes ask for it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use preflight_aws::Aws;

use super::{
    Fault,
    lease::Lease,
    provision::{Wanted, provision},
};

/// A runtime that was ready when it was provisioned.
pub struct Runtime {
    pub arn: String,
    pub lease: Lease,
}

type Flight = Shared<BoxFuture<'static, Result<Arc<Runtime>, Fault>>>;

pub struct Runtimes {
    aws: Aws,
    /// By name and image, so that new bytes under an old name lead to an update.
    flights: Mutex<HashMap<(String, String), Flight>>,
}

impl Runtimes {
    pub fn new(aws: Aws) -> Self {
        Self { aws, flights: Mutex::default() }
    }

    fn flights(&self) -> MutexGuard<'_, HashMap<(String, String), Flight>> {
        self.flights.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A success is remembered, and a failure is not. Dropping the future harms no other caller.
    pub async fn ensure(&self, wanted: Wanted) -> Result<Arc<Runtime>, Fault> {
        let flight = {
            let mut flights = self.flights();
            flights.retain(|_, flight| !matches!(flight.clone().now_or_never(), Some(Err(_))));
            let key = (wanted.name.clone(), wanted.configuration.image.clone());
            flights.entry(key).or_insert_with(|| self.take_off(wanted)).clone()
        };
        flight.await
    }

    /// In a task of its own, so that it goes on while no caller waits.
    fn take_off(&self, wanted: Wanted) -> Flight {
        let (aws, name) = (self.aws.clone(), wanted.name.clone());
        let task = tokio::spawn(async move {
            let now = aws.clock().now();
            let arn = provision(&aws, &wanted, now).await?.arn;
            Ok(Arc::new(Runtime { arn, lease: Lease::new(wanted.configuration.lifecycle, now) }))
        });
        task.map(|ended| ended.map_err(|error| Fault::Runtime { name, problem: error.to_string() })?).boxed().shared()
    }

    /// Makes the next caller provision again, unless one has done so since.
    pub fn forget(&self, gone: &Arc<Runtime>) {
        self.flights().retain(|_, flight| !matches!(flight.peek(), Some(Ok(known)) if Arc::ptr_eq(known, gone)));
    }
}
