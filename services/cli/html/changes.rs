//! Each change: the source's value beside the preflight's, with its reason.

use maud::{Html, html};
use preflight_proto::v1::{Change, Derivation};

use super::{NAME, SENTENCE, left_out, quote};
use crate::terminal::{
    report::{by_reason, short_path},
    words,
};

const SHOWN: usize = 200;

pub fn section(derivation: &Derivation) -> Html {
    let changes = derivation.preflight.as_ref().map_or(&[][..], |preflight| &preflight.changes);
    if changes.is_empty() {
        return html! {};
    }
    let groups = by_reason(changes);
    // A thousand changes for one reason must not crowd out the other reasons.
    let each = (SHOWN / groups.len()).max(8);
    let shown = groups.iter().take(SHOWN).map(|group| group.len().min(each)).sum();
    let body = html! {
        div.changes {
            div.reason.titles { span { "Reason" } div.row { span { "Field" } span { "Source" } span { "Preflight" } } }
            @for group in groups.iter().take(SHOWN) {
                div.reason {
                    h3 { (quote(&group[0].reason, SENTENCE)) }
                    div { @for change in group.iter().take(each) { (row(change)) } }
                }
            }
        }
        (left_out(changes.len(), shown, "change", "preflight derivations show"))
    };
    let remark = format!("{}, for {}", changes.len(), words::count(groups.len(), "reason"));
    super::section("changes", "Changes", &remark, body)
}

fn row(change: &Change) -> Html {
    html! {
        div.row {
            code.dim title=(quote(&change.path, NAME)) { (quote(short_path(&change.path), NAME)) }
            span { @if !change.from.is_empty() { del { (quote(&change.from, NAME)) } } }
            span { @if !change.to.is_empty() { ins { (quote(&change.to, NAME)) } } }
        }
    }
}
