//! The verdict and the next step, the findings with their log lines, and what a pass leaves open.

use maud::{Html, html};
use preflight_proto::v1::{Derivation, Finding, Level, Outcome, State};

use super::{EXCERPT, NAME, SENTENCE, date, left_out, quote, section, time};
use crate::terminal::{
    report::{blame, short_of_hardware},
    words,
};

const FINDINGS: usize = 20;
const GAPS: usize = 40;

/// The outcome in a word, and the class that colours it.
pub fn word(derivation: &Derivation) -> (&'static str, &'static str) {
    match derivation.verdict.as_ref().map(|verdict| verdict.outcome()) {
        None => ("Running", "running"),
        _ if derivation.state() == State::Cancelled => ("Cancelled", "unsure"),
        Some(Outcome::Pass) => ("Pass", "good"),
        Some(Outcome::Fail) => ("Fail", "bad"),
        Some(Outcome::Inconclusive | Outcome::Unspecified) => ("Inconclusive", "unsure"),
    }
}

pub fn banner(derivation: &Derivation) -> Html {
    let (word, tone) = word(derivation);
    let progress = derivation.progress.clone().unwrap_or_default();
    let (standing, summary) = match &derivation.verdict {
        Some(verdict) => {
            let level = words::of_enum(verdict.level().as_str_name());
            (format!("at the {level} level{}", blame(derivation, verdict)), &verdict.summary)
        }
        None => (format!("in the {} phase", words::of_enum(progress.phase().as_str_name())), &progress.detail),
    };
    html! {
        section #verdict .(tone) {
            p.standing { strong.badge { (word) } " " (standing) }
            p.summary { (quote(summary, SENTENCE)) }
            p.next { b { "Next step" } " " span { (quote(&next_step(derivation), SENTENCE)) } }
            dl.facts { @for (name, value) in facts(derivation) { div { dt { (name) } dd { (quote(&value, NAME)) } } } }
        }
    }
}

fn next_step(derivation: &Derivation) -> String {
    let Some(verdict) = &derivation.verdict else { return "Write this report again once it has ended.".to_owned() };
    let remedy = verdict.findings.iter().map(|finding| finding.remedy.as_str()).find(|remedy| !remedy.is_empty());
    match (verdict.outcome(), verdict.level()) {
        (Outcome::Pass, Level::Hardware) if verdict.findings.is_empty() => "Submit the job.",
        (Outcome::Pass, Level::Hardware) => "Read the warnings below, and then submit the job.",
        (Outcome::Pass, level) => return short_of_hardware(level).join(" "),
        _ => remedy.unwrap_or("Mend what the findings name, and derive again."),
    }
    .to_owned()
}

fn facts(derivation: &Derivation) -> Vec<(&'static str, String)> {
    let usage = derivation.usage.unwrap_or_default();
    let chip_seconds = usage.chip_seconds.max(derivation.progress.as_ref().map_or(0.0, |it| it.chip_seconds));
    let stored = if derivation.stored_name.is_empty() { "" } else { ", in the library" };
    let chips = match () {
        () if derivation.reused => "none: an earlier pass was reused".to_owned(),
        () if usage.slice_runs > 0 => {
            format!("{}, {chip_seconds:.0} chip-seconds", words::count(usage.slice_runs, "slice run"))
        }
        () if chip_seconds > 0.0 => format!("{chip_seconds:.0} chip-seconds so far"),
        () => "none".to_owned(),
    };
    let tokens = i64::from(usage.input_tokens) + i64::from(usage.output_tokens);
    let model = match usage.model_calls {
        0 => "not called".to_owned(),
        calls => format!("{}, {tokens} tokens, ${:.2}", words::count(calls, "call"), usage.cost_usd),
    };
    vec![
        ("Preflight", derivation.preflight.as_ref().map_or("none".to_owned(), |it| format!("{}{stored}", it.name))),
        ("Began", time(derivation.create_time).map_or_default(date)),
        ("Chips", chips),
        ("Model", model),
    ]
}

pub fn findings(derivation: &Derivation) -> Html {
    let Some(verdict) = derivation.verdict.as_ref().filter(|it| !it.findings.is_empty()) else { return html! {} };
    let (title, tone) =
        if verdict.outcome() == Outcome::Pass { ("Warnings", "unsure") } else { ("Findings", word(derivation).1) };
    let next = next_step(derivation);
    let body = html! {
        @for found in verdict.findings.iter().take(FINDINGS) { (finding(found, tone, [&verdict.summary, &next])) }
        (left_out(verdict.findings.len(), FINDINGS, "finding", "preflight derivations show"))
    };
    section("findings", title, if verdict.findings.len() > 1 { "most decisive first" } else { "" }, body)
}

/// What the banner has `said` is not repeated.
fn finding(finding: &Finding, tone: &str, said: [&str; 2]) -> Html {
    let is_news = |text: &str| !text.is_empty() && !said.contains(&text);
    html! {
        article.finding {
            p.place {
                code.tag.(tone) { (quote(&finding.code, NAME)) }
                @for (what, name) in [("Pod", &finding.pod), ("Node", &finding.node)] {
                    @if !name.is_empty() { span { span.dim { (what) } " " code { (quote(name, NAME)) } } }
                }
            }
            @if is_news(&finding.message) { p { (quote(&finding.message, SENTENCE)) } }
            @if !finding.log_excerpt.is_empty() { pre.log { (quote(&finding.log_excerpt, EXCERPT)) } }
            @if is_news(&finding.remedy) { p { (quote(&finding.remedy, SENTENCE)) } }
        }
    }
}

pub fn not_covered(derivation: &Derivation) -> Html {
    let passed = derivation.verdict.as_ref().filter(|it| it.outcome() == Outcome::Pass && !it.not_covered.is_empty());
    let Some(verdict) = passed else { return html! {} };
    let body = html! {
        ul { @for gap in verdict.not_covered.iter().take(GAPS) { li { (quote(gap, SENTENCE)) } } }
        (left_out(verdict.not_covered.len(), GAPS, "item", "preflight derivations show"))
    };
    section("not-covered", "Not covered", "by this pass", body)
}

pub fn skeleton(derivation: &Derivation) -> Html {
    html! {
        @if !derivation.recipe_skeleton.is_empty() {
            @let body = html! { pre { (quote(&derivation.recipe_skeleton, EXCERPT)) } };
            (section("recipe", "A recipe", "to fill in and pass with --recipe", body))
        }
    }
}
