//! Turns the signals that would end the process into a request to release the chips first.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    failure::{Failure, INCONCLUSIVE, Result},
    terminal,
};

/// Cancelled by the first Ctrl-C or SIGTERM, or when the terminal closes. A second Ctrl-C ends the process at once.
pub fn interruption() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).map_err(|error| Failure::unable(format!("cannot handle signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    // With no terminal to lose, a hang-up is left as it was inherited, which under `nohup` is ignored.
    let mut hang_up = terminal::is_interactive().then(|| listen(SignalKind::hangup())).transpose()?;
    let token = CancellationToken::new();
    let interrupted = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hang_up.as_mut()?.recv().await } => {}
        }
        interrupted.cancel();
        interrupt.recv().await;
        terminal::error("left without waiting; any run still there ends by its own deadlines");
        std::process::exit(INCONCLUSIVE.into());
    });
    Ok(token)
}
