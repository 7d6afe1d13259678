//! The source's workload beside the preflight's, line by line.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use maud::{Html, html};
use preflight_core::mask::mask;
use preflight_proto::v1::Preflight;
use similar::{Algorithm, DiffTag};

use super::{EXCERPT, NAME, SENTENCE, left_out, quote};

/// A longer workload is shown only around its changes.
const WHOLE_LINES: usize = 300;
const CONTEXT_LINES: usize = 3;
const MOST_BYTES: usize = 200_000;
/// So that one long insertion leaves room for the changes after it.
const LINES_OF_A_CHANGE: usize = 120;
/// After this the rest is shown as replaced, which is true, if not minimal.
const PATIENCE: Duration = Duration::from_secs(2);
const OTHERS: usize = 10;

pub fn section(source: &str, preflight: Option<&Preflight>) -> Html {
    let (source, derived) = (mask(source), mask(preflight.map_or("", |preflight| &preflight.manifest)));
    // A source begins with its workload, and a preflight ends with its own.
    let (mut sources, mut others) = (documents(&source), documents(&derived));
    let job = (!sources.is_empty()).then(|| sources.remove(0));
    let (title, workloads) = match (job, others.pop()) {
        (Some(job), Some(test)) => ("The source beside the preflight", side_by_side(job, test)),
        (Some(job), None) => ("The source", html! { pre { (quote(job, 4 * EXCERPT)) } }),
        (None, Some(test)) => ("The preflight", html! { pre { (quote(test, 4 * EXCERPT)) } }),
        (None, None) => return html! {},
    };
    let body = html! {
        (workloads)
        @for (whose, objects) in [("source", sources), ("preflight", others)] {
            @for object in objects.iter().take(OTHERS) {
                details {
                    summary { "The " (whose) "'s " (quote(&heading(object), NAME)) }
                    pre { (quote(object, EXCERPT)) }
                }
            }
            (left_out(objects.len(), OTHERS, "object", "preflight derivations report -o json"))
        }
    };
    super::section("manifests", title, "", body)
}

/// Both manifests are as our own writer wrote them, where no other line begins with dashes.
fn documents(manifest: &str) -> Vec<&str> {
    manifest.split("\n---\n").filter(|document| !document.trim().is_empty()).collect()
}

fn heading(object: &str) -> String {
    let value = |key| object.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    format!("{} {}", value("kind: "), value("  name: "))
}

fn side_by_side(source: &str, preflight: &str) -> Html {
    let [old, new] = [source, preflight].map(|text| text.lines().collect::<Vec<_>>());
    // A JobSet's pod sits deeper than a Job's, and is the same pod.
    let [old_text, new_text] = [&old, &new].map(|lines| lines.iter().map(|line| line.trim_start()).collect::<Vec<_>>());
    let deadline = Some(Instant::now() + PATIENCE);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Patience, &old_text, &new_text, deadline);
    let whole = old.len().max(new.len()) <= WHOLE_LINES;

    let mut rows = String::new();
    for (tag, before, after) in steps.iter().map(|step| step.as_tag_tuple()) {
        let (same, count) = (tag == DiffTag::Equal, before.len().max(after.len()));
        let (head, tail) = match same {
            _ if whole => (count, 0),
            true => (CONTEXT_LINES, CONTEXT_LINES),
            false => (LINES_OF_A_CHANGE, 0),
        };
        let sides = [("removed", &old[before.clone()], before.start), ("added", &new[after.clone()], after.start)];
        let words = sides.map(|(_, lines, _)| lines.iter().flat_map(|line| line.split(' ')).collect::<HashSet<_>>());
        for row in (0..count).filter(|row| *row <= head || row + tail >= count) {
            if rows.len() > MOST_BYTES {
                return table(rows + &gap("The rest is left out: preflight derivations report -o json").into_string());
            }
            rows += &if row == head && row + tail < count {
                gap(&format!("{} {} lines", count - head - tail, if same { "unchanged" } else { "more" }))
            } else {
                html! {
                    tr {
                        @for ((class, lines, first), other) in sides.iter().zip(words.iter().rev()) {
                            @match lines.get(row) {
                                Some(line) if same => { th { (first + row + 1) } td { (quote(line, SENTENCE)) } }
                                Some(line) => { th.(class) { (first + row + 1) } td.(class) { (marked(line, other)) } }
                                None => { th.blank {} td.blank {} }
                            }
                        }
                    }
                }
            }
            .into_string();
        }
    }
    table(rows)
}

/// Marks the words that the other side lacks, if it has any.
fn marked(line: &str, other: &HashSet<&str>) -> Html {
    html! {
        @for word in quote(line, SENTENCE).split_inclusive(' ') {
            @let bare = word.trim_end_matches(' ');
            @if other.is_empty() || bare.is_empty() || other.contains(bare) { (word) }
            @else { mark { (bare) } (word[bare.len()..]) }
        }
    }
}

fn gap(text: &str) -> Html {
    html! { tr.gap { td colspan="4" { (text) } } }
}

/// `rows` is markup that maud has escaped already.
fn table(rows: String) -> Html {
    html! {
        div.scroll {
            table.diff {
                colgroup { col.number; col; col.number; col; }
                tr.titles { td colspan="2" { "Source" } td colspan="2" { "Preflight" } }
                (Html::from_already_escaped(rows))
            }
        }
    }
}
