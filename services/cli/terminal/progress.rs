//! Live progress: redrawn in place on a terminal, and plain lines otherwise.

use std::time::{Duration, Instant};

use console::{Style, Term};
use indicatif::{ProgressBar, ProgressStyle};
use preflight_proto::v1::{Derivation, HostState, Phase, Progress};

use super::{page::Page, words};

/// In a log, a change within a phase is worth a line only this often.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);
const GRID_ROWS: usize = 8;

pub struct Display {
    started: Instant,
    bar: Option<ProgressBar>,
    last_line: Option<(Phase, String, Instant)>,
    last_note: &'static str,
}

impl Display {
    pub fn new() -> Self {
        Self { started: Instant::now(), bar: None, last_line: None, last_note: "" }
    }

    pub fn show(&mut self, derivation: &Derivation) {
        // Static checks are over before anyone could read about them.
        let Some(progress) =
            derivation.progress.as_ref().filter(|_| derivation.level() > preflight_proto::v1::Level::Static)
        else {
            return;
        };
        if self.bar.is_none() && self.last_line.is_none() {
            super::note(&format!("Derivation {} of {}", derivation.id, derivation.source));
        }
        self.last_note = "";
        let terminal = Term::stderr();
        if terminal.is_term() && !console::is_dumb() {
            let (heading, body) = frame(progress, terminal.size().1.into());
            let bar = self.bar.get_or_insert_with(spinner);
            bar.set_prefix(heading);
            bar.set_message(body.render(console::colors_enabled_stderr()));
        } else {
            self.log(progress);
        }
    }

    pub fn note(&mut self, text: &'static str) {
        if std::mem::replace(&mut self.last_note, text) != text {
            match &self.bar {
                Some(bar) => bar.suspend(|| super::note(text)),
                None => super::note(text),
            }
        }
    }

    fn log(&mut self, progress: &Progress) {
        let state = [tally(&progress.hosts().collect::<Vec<_>>()), progress.detail.clone()];
        let state = state.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
        let is_news = self.last_line.as_ref().is_none_or(|(phase, shown, time)| {
            *phase != progress.phase() || *shown != state && time.elapsed() >= PLAIN_INTERVAL
        });
        if is_news {
            let elapsed = words::span(self.started.elapsed().as_secs());
            super::note(format!("[{elapsed:>6}] {:<9} {state}", phase(progress)).trim_end());
            self.last_line = Some((progress.phase(), state, Instant::now()));
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed_precise}  {prefix:.bold}\n{msg}");
    let bar = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

fn phase(progress: &Progress) -> String {
    words::of_enum(progress.phase().as_str_name())
}

/// Each state with its mark and colour, those that most need attention first. The marks differ without colour too.
fn legend() -> [(HostState, &'static str, Style); 6] {
    [
        (HostState::Failed, "✗", Style::new().red().bold()),
        (HostState::Pending, "·", Style::new().dim()),
        (HostState::Starting, "○", Style::new().yellow()),
        (HostState::Running, "●", Style::new().cyan()),
        (HostState::Stopped, "-", Style::new().dim()),
        (HostState::Succeeded, "✓", Style::new().green()),
    ]
}

fn tally(hosts: &[HostState]) -> String {
    let counts = legend().into_iter().filter_map(|(state, ..)| {
        let number = hosts.iter().filter(|host| **host == state).count();
        (number > 0).then(|| format!("{number} {}", words::of_enum(state.as_str_name())))
    });
    counts.collect::<Vec<_>>().join(", ")
}

/// The heading, and the grid with its caption. In a gang too large for the screen, a mark stands for several hosts.
fn frame(progress: &Progress, width: usize) -> (String, Page) {
    let hosts: Vec<_> = progress.hosts().collect();
    let columns = 1 << (width.saturating_sub(2) / 2).clamp(1, 32).ilog2();
    let per_mark = hosts.len().div_ceil(columns * GRID_ROWS).max(1);
    let (legend, plain, mut page) = (legend(), Style::new(), Page::default());
    for row in hosts.chunks(columns * per_mark) {
        let marks = row.chunks(per_mark).flat_map(|group| {
            let (_, mark, style) = legend.iter().find(|(state, ..)| group.contains(state)).unwrap_or(&legend[1]);
            [(" ", &plain), (*mark, style)]
        });
        page.parts([(" ", &plain)].into_iter().chain(marks));
    }
    let mut heading = phase(progress);
    if !hosts.is_empty() {
        let scale = if per_mark > 1 { format!(" ({per_mark} to a mark)") } else { String::new() };
        page.text(2, &plain, &format!("{}{scale}: {}", words::count(hosts.len(), "host"), tally(&hosts)));
        heading += &format!("  {:.0} chip-seconds", progress.chip_seconds);
    }
    page.text(2, &Style::new().dim(), &progress.detail);
    (heading, page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failed_host_of_a_thousand_shows_in_a_grid_that_fits() {
        let mut progress = Progress { hosts: vec![HostState::Running.into(); 1024], ..Default::default() };
        progress.hosts[701] = HostState::Failed.into();
        let shown = frame(&progress, 80).1.render(false);
        assert_eq!((shown.matches('✗').count(), shown.lines().count()), (1, GRID_ROWS + 1));
        assert!(shown.lines().all(|line| line.chars().count() <= 80));
        assert!(shown.ends_with("1024 hosts (4 to a mark): 1 failed, 1023 running\n"), "{shown}");
    }
}
