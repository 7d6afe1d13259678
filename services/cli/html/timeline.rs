//! The phases of a derivation, and under them each host's own start and run.

use std::fmt::Write;

use jiff::Timestamp;
use maud::{Html, html};
use preflight_proto::v1::{Derivation, Host, HostState};

use super::{date, length, time};

struct Period {
    name: &'static str,
    class: &'static str,
    from: Timestamp,
    to: Timestamp,
}

#[derive(Clone, Copy)]
struct Axis {
    from: Timestamp,
    to: Timestamp,
}

impl Axis {
    fn seconds(self) -> f64 {
        self.to.duration_since(self.from).as_secs_f64()
    }

    fn percent(self, time: Timestamp) -> f64 {
        (100.0 * time.duration_since(self.from).as_secs_f64() / self.seconds().max(1e-9)).clamp(0.0, 100.0)
    }
}

/// Each lasts until the next begins. A run that was reused or joined began before the derivation did.
fn periods(derivation: &Derivation, now: Timestamp) -> Vec<Period> {
    let so_far = derivation.progress.as_ref().and_then(|progress| progress.timeline);
    let run = derivation.verdict.as_ref().and_then(|verdict| verdict.timeline).or(so_far).unwrap_or_default();
    let (created, queued, decided) = (time(derivation.create_time), time(run.queue_time), time(run.decide_time));
    let reused = decided.is_some_and(|decided| Some(decided) < created);
    let reviewed = derivation.usage.is_some_and(|usage| usage.model_calls > 0);
    let starts = [
        ("Deriving", "own", created.filter(|created| queued.is_none_or(|queued| *created <= queued))),
        ("Queued", "pending", queued),
        ("Starting", "starting", time(run.start_time)),
        ("Running", "running", time(run.run_time)),
        (if reviewed { "Concluding" } else { "Releasing" }, "own", decided.filter(|_| !reused)),
    ];
    let mut to = decided.filter(|_| reused).or(time(derivation.end_time)).unwrap_or(now);
    let mut periods = Vec::new();
    for (name, class, from) in starts.into_iter().rev() {
        if let Some(from) = from.map(|from| from.min(to)) {
            periods.insert(0, Period { name, class, from, to: std::mem::replace(&mut to, from) });
        }
    }
    periods
}

pub fn section(derivation: &Derivation, now: Timestamp) -> Html {
    let periods = periods(derivation, now);
    // One phase is no timeline.
    let [first, .., last] = periods.as_slice() else { return html! {} };
    let axis = Axis { from: first.from, to: last.to };
    let verdict = derivation.verdict.as_ref().filter(|verdict| !verdict.hosts.is_empty());
    let body = html! {
        div.chart {
            @for Period { name, class, from, to } in &periods {
                @let (left, right) = (axis.percent(*from), axis.percent(*to));
                span { (name) }
                span.track { i.(class) style=(format!("left:{:.2}%;width:{:.2}%", left.min(99.5), right - left)) {} }
                span.figure { (length(Axis { from: *from, to: *to }.seconds())) }
            }
            @if let Some(verdict) = verdict {
                span.dim { "Each host" }
                (lanes(&verdict.hosts, axis, verdict.timeline.and_then(|it| time(it.decide_time)).unwrap_or(axis.to)))
                span {}
            }
        }
    };
    let remark = match derivation.reused {
        true => format!("of the run that was reused, {}", date(axis.from)),
        false => length(axis.seconds()),
    };
    super::section("timeline", "Timeline", &remark, body)
}

/// A line for each host, the first at the top. A few paths hold them all, which keeps a large slice small.
fn lanes(hosts: &[Host], axis: Axis, decided: Timestamp) -> Html {
    let [mut starting, mut running, mut failed] = <[String; 3]>::default();
    for (row, host) in hosts.iter().enumerate() {
        let (started, ended) = (time(host.start_time), time(host.end_time).unwrap_or(decided));
        let draw = |path: &mut String, from: Option<Timestamp>, to| {
            if let Some(from) = from {
                let (left, right) = (axis.percent(from), axis.percent(to));
                let _ = write!(path, "M{left:.1} {row}.5H{:.1}", right.max(left + 0.3));
            }
        };
        draw(&mut starting, time(host.bind_time), started.unwrap_or(ended));
        draw(&mut running, started, ended);
        if host.state() == HostState::Failed {
            draw(&mut failed, started.or(time(host.bind_time)), ended);
        }
    }
    html! {
        svg.lanes viewBox=(format!("0 0 100 {}", hosts.len())) preserveAspectRatio="none" role="img"
            aria-label="When each host started and ran" style=(format!("height:{}px", (hosts.len() * 8).clamp(16, 96))) {
            path.starting d=(starting) {}
            path.running d=(running) {}
            path.failed d=(failed) {}
        }
    }
}
