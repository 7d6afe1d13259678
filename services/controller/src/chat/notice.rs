//! What is said, and its text in each service's markup.

use preflight_core::mask::mask;
use preflight_proto::v1::Verdict;

/// Slack advises 4,000 characters, and Google Chat takes 32,000 bytes.
pub(super) const MESSAGE_BYTES: usize = 4_000;
const TITLE_PART_BYTES: usize = 400;
const BODY_BYTES: usize = 2_800;
/// Kept of a line, so that a long one leaves room for the next.
const LINE_BYTES: usize = 700;
const FINDINGS_SHOWN: usize = 2;
const BROADCASTS: [&str; 4] = ["all", "channel", "everyone", "here"];

/// Something to tell people. Its texts are plain, and may be anyone's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    /// Of the notices that share a key, one is posted.
    pub key: String,
    /// What happened, in a few words.
    pub headline: String,
    /// What it happened to.
    pub subject: String,
    /// The details, most telling first.
    pub lines: Vec<String>,
}

/// Whose markup a webhook reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    GoogleChat,
    Slack,
}

impl Notice {
    /// A notice of a verdict: its summary and, for its first findings, the pod, node and deciding lines.
    pub fn verdict(key: String, headline: &str, subject: &str, verdict: &Verdict) -> Self {
        let mut lines = vec![verdict.summary.clone()];
        for finding in verdict.findings.iter().take(FINDINGS_SHOWN) {
            let message = if finding.message == verdict.summary { "" } else { &finding.message };
            let facts = [("", message), ("Pod: ", &finding.pod), ("Node: ", &finding.node)];
            let facts = facts.into_iter().chain([("Log: ", &*finding.log_excerpt), ("Remedy: ", &finding.remedy)]);
            lines.extend(facts.filter(|(_, fact)| !fact.is_empty()).map(|(label, fact)| format!("{label}{fact}")));
        }
        Self { key, headline: headline.to_owned(), subject: subject.to_owned(), lines }
    }

    /// It fits in one message, and holds no credential, mention or link markup.
    pub(super) fn text(&self, service: Service) -> String {
        let one_line = |text: &str| literal(&text.replace('\n', " "), service, TITLE_PART_BYTES);
        let title =
            format!("*{}* `{}`", one_line(&self.headline.replace(['*', '_', '~'], " ")), one_line(&self.subject));
        let (mut lines, mut left) = (Vec::new(), BODY_BYTES);
        for line in self.lines.iter().filter(|line| !line.trim().is_empty()) {
            let line = literal(line, service, LINE_BYTES);
            let Some(rest) = left.checked_sub(line.len() + 1) else {
                lines.push("…".to_owned());
                break;
            };
            left = rest;
            lines.push(line);
        }
        if lines.is_empty() { title } else { format!("{title}\n```\n{}\n```", lines.join("\n")) }
    }
}

/// Text that stays as it is between backticks, cut to about `most` bytes and never within an escape.
fn literal(text: &str, service: Service, most: usize) -> String {
    let (text, mut shown) = (mask(text.trim()), String::new());
    for (at, character) in text.char_indices() {
        if shown.len() >= most {
            shown.push('…');
            break;
        }
        let is_broadcast = || {
            BROADCASTS
                .iter()
                .any(|word| text.get(at + 1..=at + word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word)))
        };
        match (character, service) {
            ('&', Service::Slack) => shown.push_str("&amp;"),
            ('<', Service::Slack) => shown.push_str("&lt;"),
            ('>', Service::Slack) => shown.push_str("&gt;"),
            // Google Chat has no escapes, so the brackets of its mentions and links become look-alikes.
            ('<', Service::GoogleChat) => shown.push('‹'),
            ('>', Service::GoogleChat) => shown.push('›'),
            ('`', _) => shown.push('\''),
            ('@', _) if is_broadcast() => shown.push_str("@\u{200b}"),
            ('\n', _) => shown.push('\n'),
            ('\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}', _) => {}
            _ if character.is_control() => shown.push(' '),
            _ => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::Finding;

    use super::*;

    fn saying(text: &str) -> Notice {
        Notice { key: String::new(), headline: text.into(), subject: text.into(), lines: vec![text.into(); 9] }
    }

    #[test]
    fn a_verdict_gives_its_cause_pod_node_and_line() {
        let finding = Finding {
            message: "It crashed".into(),
            pod: "p-2".into(),
            node: "n-2".into(),
            log_excerpt: "in <module>: a & b".into(),
            ..Finding::default()
        };
        let verdict = Verdict { summary: "It crashed".into(), findings: vec![finding], ..Verdict::default() };
        let notice = Notice::verdict(String::new(), "Rejected", "ns/Job/a_b", &verdict);
        let start = "*Rejected* `ns/Job/a_b`\n```\nIt crashed\nPod: p-2\nNode: n-2\nLog: in ";
        assert_eq!(notice.text(Service::Slack), format!("{start}&lt;module&gt;: a &amp; b\n```"));
        assert_eq!(notice.text(Service::GoogleChat), format!("{start}‹module›: a & b\n```"));
    }

    #[test]
    fn nobodys_text_can_mention_link_end_its_quotes_or_show_a_credential() {
        let notice =
            saying("``` <!channel> <users/all> <https://a.example|b> @Here \u{202e}\x1b password=hunter2hunter2");
        for service in [Service::Slack, Service::GoogleChat] {
            let text = notice.text(service);
            assert!(!text.contains(['<', '>', '\u{202e}', '\x1b']) && !text.contains("@Here"), "{text}");
            assert!(!text.contains("hunter2"), "{text}");
            assert_eq!(text.matches('`').count(), 8, "{text}");
        }
        assert!(saying("image@sha256:0a").text(Service::Slack).contains("image@sha256:0a"));
    }

    #[test]
    fn a_notice_of_any_length_fits_in_a_message() {
        for filler in ["&", "<", "é", "🙂", "a\n", "@all"] {
            for service in [Service::Slack, Service::GoogleChat] {
                let text = saying(&filler.repeat(5_000)).text(service);
                assert!(text.len() <= MESSAGE_BYTES && text.ends_with("…\n```"), "{filler}: {}", text.len());
            }
        }
    }
}
