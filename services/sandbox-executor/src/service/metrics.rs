//! What the executor tells Prometheus.

use std::time::Duration;

use preflight_rpc::metrics::{Gauge, Histogram};

use crate::backend::{Ending, Error};

pub static OPEN: Gauge<1> = Gauge::new("sandboxes", "Sandboxes that are open", ["backend"]);
static COMMANDS: Histogram<1> = Histogram::new("sandbox_command_seconds", "Time that a command took", ["result"]);

pub fn count_command(ending: &Result<Ending, Error>, time: Duration) {
    let result = match ending {
        Ok(Ending::Exited(0)) => "succeeded",
        Ok(Ending::Exited(_)) => "failed",
        Ok(Ending::TimedOut) => "timed_out",
        Err(_) => "error",
    };
    COMMANDS.observe([result], time);
}
