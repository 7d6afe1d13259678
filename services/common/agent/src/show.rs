//! Text for a model's eyes.

use std::fmt::Write;

use preflight_core::mask::mask;
use preflight_model::as_data;
use preflight_proto::v1::{Change, Verdict};

/// What a model is shown of a text that it did not ask for.
pub const UNASKED_BYTES: usize = 16 << 10;
/// What it is shown of one that it asked for.
pub const ASKED_BYTES: usize = 96 << 10;
const FINDINGS: usize = 6;

/// The start and the end of a text, since crashes sit at the end. It is masked first, as a cut could halve a credential.
pub fn clip(text: &str, most: usize) -> String {
    let text = mask(text);
    if text.len() <= most {
        return text.into_owned();
    }
    let (head, tail) = (text.floor_char_boundary(most / 2), text.ceil_char_boundary(text.len() - most / 2));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Someone else's text, clipped and marked as data.
pub fn data(source: &str, text: &str, most: usize) -> String {
    as_data(source, &clip(text, most))
}

/// A verdict and its findings. They quote logs, so all of it is data.
pub fn verdict(verdict: &Verdict) -> String {
    let mut text = format!("{} at {}", verdict.outcome().as_str_name(), verdict.level().as_str_name());
    if verdict.findings.first().is_none_or(|finding| finding.message != verdict.summary) {
        let _ = write!(text, ": {}", verdict.summary);
    }
    for finding in verdict.findings.iter().take(FINDINGS) {
        let _ = write!(text, "\n{}: {}\n{}", finding.code, finding.message, finding.log_excerpt);
    }
    data("verdict", &text, UNASKED_BYTES)
}

/// The differences from the source, one a line.
pub fn changes(changes: &[Change]) -> String {
    let line = |Change { path, from, to, reason }: &Change| format!("{path}: {from:?} -> {to:?} ({reason})\n");
    data("changes", &changes.iter().map(line).collect::<String>(), ASKED_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_no_half_of_a_credential() {
        let text = format!("ééé hf_{} {} Traceback", "a".repeat(34), "é".repeat(500));
        let shown = clip(&text, 41);
        assert!(shown.starts_with("ééé") && shown.ends_with("Traceback") && !shown.contains("hf_"), "{shown}");
        assert!(shown.len() < 80);
    }
}
