//! A derivation as one HTML page that needs nothing else: no script, and no request.
//!
//! Text from a log, a manifest or a model enters only through [`quote`], and every list has a limit, so that the page
//! stays small whatever the job.

mod agents;
mod changes;
mod hosts;
mod manifests;
mod steps;
#[cfg(test)]
mod tests;
mod timeline;
mod verdict;

use jiff::Timestamp;
use maud::{DOCTYPE, Html, html};
use preflight_agent::show::clip;
use preflight_proto::v1::{Derivation, Details};
use preflight_rpc::convert;

use crate::terminal::{inert, words};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
/// In bytes: a name, a sentence, and an excerpt.
const NAME: usize = 300;
const SENTENCE: usize = 2000;
const EXCERPT: usize = 8000;

pub fn page(derivation: &Derivation, details: &Details, now: Timestamp) -> String {
    let source = quote(&derivation.source, NAME);
    let trace = derivation.traceparent.split('-').nth(1);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (verdict::word(derivation).0) ": " (source) " · Preflight" }
                style { (Html::from_already_escaped_const(include_str!("style.css"))) }
            }
            body {
                header {
                    p.brand { "Preflight" }
                    h1 { (source) }
                    p.dim { (quote(&derivation.shape.as_ref().map_or_default(words::shape), NAME)) }
                }
                main {
                    (verdict::banner(derivation))
                    div.pair { (hosts::section(derivation)) (timeline::section(derivation, now)) }
                    (verdict::findings(derivation))
                    div.pair { (steps::section(derivation, &details.runs)) (verdict::not_covered(derivation)) }
                    (verdict::skeleton(derivation))
                    (changes::section(derivation))
                    (agents::section(&details.events))
                    (manifests::section(&details.source_manifest, derivation.preflight.as_ref()))
                }
                footer {
                    span { "Derivation " code { (quote(&derivation.id, NAME)) } }
                    @if let Some(trace) = trace { span { "Trace " code { (quote(trace, NAME)) } } }
                    span { "Written " (date(now)) " by Preflight " (env!("CARGO_PKG_VERSION")) }
                }
            }
        }
    };
    page.into_string() + "\n"
}

/// Someone else's text, with credentials masked, cut to about `most` bytes. maud escapes it.
fn quote(text: &str, most: usize) -> String {
    inert(&clip(text, most))
}

fn section(id: &str, title: &str, remark: &str, body: Html) -> Html {
    html! {
        section id=(id) {
            h2 { (title) @if !remark.is_empty() { " " small { (remark) } } }
            (body)
        }
    }
}

/// Says how much of a list is not shown, if any.
fn left_out(total: usize, shown: usize, noun: &str, command: &str) -> Html {
    html! {
        @if total > shown {
            p.dim.more { "And " (words::count(total - shown, &format!("more {noun}"))) ": " code { (command) } }
        }
    }
}

fn time(time: Option<pbjson_types::Timestamp>) -> Option<Timestamp> {
    time.and_then(convert::from_timestamp)
}

fn date(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// Such as `12 ms`, `4.2 s` or `3m07s`.
fn length(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds.max(0.0) * 1000.0),
        ..60.0 => format!("{seconds:.1} s"),
        _ => words::span(seconds as u64),
    }
}
