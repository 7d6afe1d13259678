//! This run's step time, against the earlier runs of the same preflight.

use maud::{Html, html};
use preflight_judge::median;
use preflight_proto::v1::{Derivation, Outcome, Run};

use super::{date, time};

const EARLIER: usize = 10;

pub fn section(derivation: &Derivation, runs: &[Run]) -> Html {
    let Some(verdict) = derivation.verdict.as_ref().filter(|verdict| !verdict.hosts.is_empty()) else {
        return html! {};
    };
    let by_host: Vec<_> = verdict.hosts.iter().filter_map(|host| host.step_seconds).collect();
    let own = median(by_host.iter().copied());
    // Also for a reused pass, whose own run is among these.
    let decided = verdict.timeline.and_then(|timeline| time(timeline.decide_time));
    let is_earlier = |run: &&Run| {
        !run.imported
            && time(run.end_time) < decided
            && run.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Pass)
    };
    let timed = runs.iter().filter(is_earlier).filter_map(|run| Some((date(time(run.end_time)?), run.step_seconds?)));
    let earlier: Vec<_> = timed.take(EARLIER).collect();
    if own.is_none() && earlier.is_empty() {
        return html! {};
    }
    let longest = earlier.iter().map(|(_, seconds)| *seconds).chain(own).fold(1e-9, f64::max);
    let bar = |name: &str, class: &str, seconds: f64| {
        html! {
            span { (name) }
            span.track { i.(class) style=(format!("width:{:.2}%", 100.0 * seconds / longest)) {} }
            span.figure { (format!("{seconds:.3} s")) }
        }
    };
    let body = html! {
        p { (comparison(own, median(earlier.iter().map(|(_, seconds)| *seconds)))) }
        div.chart {
            @if let Some(own) = own { (bar("This run", "running", own)) }
            @for (when, seconds) in &earlier { (bar(when, "pending", *seconds)) }
        }
        @if let [_, _, ..] = by_host[..] {
            @let [least, most] = [f64::min, f64::max].map(|pick| by_host.iter().copied().reduce(pick).unwrap_or_default());
            p.dim.more { (format!("The {} hosts that logged a step took {least:.3} to {most:.3} s.", by_host.len())) }
        }
    };
    super::section("steps", "Step time", "median over hosts", body)
}

fn comparison(own: Option<f64>, before: Option<f64>) -> String {
    match (own, before.filter(|before| *before > 0.0)) {
        (None, _) => "This run logged no step. Earlier passes took:".to_owned(),
        (_, None) => "There is no earlier pass of this preflight to compare with.".to_owned(),
        (Some(own), Some(before)) => match (100.0 * (own / before - 1.0)).round() {
            0.0 => "The same as the median of earlier passes.".to_owned(),
            more @ 0.0.. => format!("{more}% longer than the median of earlier passes."),
            less => format!("{}% shorter than the median of earlier passes.", -less),
        },
    }
}
