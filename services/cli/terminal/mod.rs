//! What the user sees. Results go to standard output, and everything else to standard error.

pub mod agents;
pub mod gaps;
pub mod listing;
mod page;
pub mod progress;
pub mod report;
pub mod words;

use std::io::{self, IsTerminal, Write};

use console::Style;
use preflight_proto::v1::Derivation;
use serde::Serialize;

pub use self::page::{Page, inert};
use self::report::Detail;
use crate::{
    failure::{self, Failure, Result},
    flags::Format,
    junit,
    telemetry::logs,
};

/// console lets `CLICOLOR_FORCE` win over `NO_COLOR`, and clap does not.
pub fn heed_no_color() {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
}

/// Whether someone is watching standard error.
pub fn is_interactive() -> bool {
    io::stderr().is_terminal()
}

/// Writes a result. A reader that has left, as `head` does, is no error and changes no exit code.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::unable(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a message as canonical proto JSON, or as text.
pub fn print_as<T: Serialize>(json: bool, message: &T, text: impl FnOnce(&T) -> Page) -> Result<()> {
    if json {
        print(&(serde_json::to_string_pretty(message).map_err(Failure::unable)? + "\n"))
    } else {
        print(&text(message).render(console::colors_enabled()))
    }
}

pub fn print_derivation(derivation: &Derivation, format: Format, detail: Detail) -> Result<()> {
    if matches!(format, Format::Text | Format::Json) {
        return print_as(format == Format::Json, derivation, |derivation| report::derivation(derivation, detail));
    }
    tell(&report::derivation(derivation, Detail::Verdict));
    if format == Format::Junit {
        return junit::print(derivation);
    }
    let preflight = derivation.preflight.as_ref().filter(|_| failure::passed(derivation));
    preflight.map_or(Ok(()), |preflight| print(&preflight.manifest))
}

pub fn note(text: &str) {
    if logs::are_json() {
        return tracing::info!("{text}");
    }
    tell(Page::default().text(0, &Style::new(), text));
}

pub fn error(text: &str) {
    if logs::are_json() {
        return tracing::error!("{text}");
    }
    tell(Page::default().labelled(0, ("error: ", &Style::new().red().bold()), text));
}

/// There is nowhere to report a failure to write to standard error.
fn tell(page: &Page) {
    io::stderr().write_all(page.render(console::colors_enabled_stderr()).as_bytes()).ok();
}
