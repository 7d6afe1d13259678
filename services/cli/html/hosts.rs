//! A map of the hosts, and a list of those that stand out.

use maud::{Html, html};
use preflight_proto::v1::{Derivation, Host, HostState};

use super::{NAME, SENTENCE, left_out, quote};
use crate::terminal::words;

/// Above this a cell has no room for its number, and names only a host that stands out.
const NUMBERED: usize = 256;
const LISTED: usize = 8;

/// In the order of the legend.
const STATES: [HostState; 6] = [
    HostState::Failed,
    HostState::Succeeded,
    HostState::Running,
    HostState::Starting,
    HostState::Pending,
    HostState::Stopped,
];

pub fn section(derivation: &Derivation) -> Html {
    let unnamed = |state| Host { state, ..Host::default() };
    let hosts: Vec<Host> = match (&derivation.verdict, &derivation.progress) {
        (Some(verdict), _) => verdict.hosts.clone(),
        (None, progress) => progress.iter().flat_map(|it| it.hosts.iter().copied().map(unnamed)).collect(),
    };
    if hosts.is_empty() {
        return html! {};
    }
    let findings = derivation.verdict.iter().flat_map(|verdict| &verdict.findings);
    let named: Vec<_> = findings.map(|finding| &finding.pod).filter(|pod| !pod.is_empty()).collect();
    let stands_out = |host: &Host| host.state() == HostState::Failed || named.contains(&&host.pod);
    let mut listed: Vec<_> =
        hosts.iter().enumerate().filter(|(_, host)| stands_out(host) && !host.pod.is_empty()).collect();
    listed.sort_by_key(|(_, host)| named.iter().position(|pod| **pod == host.pod).unwrap_or(usize::MAX));
    let numbered = hosts.len() <= NUMBERED;
    let body = html! {
        div.map.dense[!numbered] {
            @for (index, host) in hosts.iter().enumerate() {
                i.(state(host.state())).named[stands_out(host)] title=(tip(index, host, numbered || stands_out(host))) {
                    @if numbered { (index) }
                }
            }
        }
        p.legend {
            @for kind in STATES {
                @let count = hosts.iter().filter(|host| host.state() == kind).count();
                @if count > 0 { span { i.(state(kind)) {} (count) " " (state(kind)) } }
            }
        }
        @if !listed.is_empty() {
            table {
                tr { th { "Host" } th { "Node" } th { "State" } }
                @for (index, host) in listed.iter().take(LISTED) {
                    tr { td { (index) } td { code { (quote(&host.node, NAME)) } } td { (standing(host)) } }
                }
            }
            (left_out(listed.len(), LISTED, "host", "preflight derivations show -o json"))
        }
    };
    super::section("hosts", "Hosts", &words::count(hosts.len(), "pod"), body)
}

fn state(state: HostState) -> String {
    words::of_enum(state.as_str_name())
}

fn standing(host: &Host) -> String {
    let exit = host.exit_code.filter(|code| *code != 0).map(|code| format!(", exit code {code}"));
    let step = host.step_seconds.map(|seconds| format!(", step {seconds} s"));
    [Some(state(host.state())), exit, step].into_iter().flatten().collect()
}

fn tip(index: usize, host: &Host, with_pod: bool) -> String {
    let pod = if with_pod { host.pod.as_str() } else { "" };
    quote(format!("{index}: {}\n{}\n{pod}", standing(host), host.node).trim_end(), SENTENCE)
}
