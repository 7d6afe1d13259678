//! Spans as a backend holds them, and the tree that they must form.

use std::{collections::BTreeMap, ops::Range};

use super::{CALLER, TRACE};

#[derive(Debug, Clone)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
    pub nanoseconds: Range<i128>,
    /// Its resource's too, where the backend gives those.
    pub attributes: BTreeMap<String, String>,
}

impl Span {
    /// A call goes by its method alone.
    pub fn short_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap()
    }

    pub fn service(&self) -> &str {
        &self.attributes["service.name"]
    }
}

#[track_caller]
pub fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    let found = spans.iter().find(|span| span.short_name() == name);
    found.unwrap_or_else(|| panic!("no span is {name}: {:#?}", paths(spans)))
}

/// The way down to each span, as `A > B > C`, sorted. One that does not lead up to the caller begins with `?`.
pub fn paths(spans: &[Span]) -> Vec<String> {
    fn path(span: &Span, spans: &[Span]) -> String {
        match spans.iter().find(|parent| parent.id == span.parent && parent.trace == span.trace) {
            Some(parent) => format!("{} > {}", path(parent, spans), span.short_name()),
            None if (span.trace.as_str(), span.parent.as_str()) == (TRACE, CALLER) => span.short_name().to_owned(),
            None => format!("? > {}", span.short_name()),
        }
    }
    let mut paths: Vec<_> = spans.iter().map(|span| path(span, spans)).collect();
    paths.sort();
    paths
}

/// For the derivation that [`super::Services::derive`] makes: every span is in the caller's tree, at its place.
#[track_caller]
pub fn assert_whole(spans: &[Span]) {
    let paths = paths(spans);
    assert!(paths.iter().all(|path| path.starts_with("Derive")), "{paths:#?}");
    let agent = "Derive > derivation > invoke_agent generator";
    let (shell, check) = ("execute_tool sandbox_run_command > OpenSandbox", "execute_tool save_if_validated > Check");
    for (path, times) in [
        ("Derive > OpenDerivation".to_owned(), 1),
        ("Derive > derivation > SaveDerivation".to_owned(), 1),
        (format!("{agent} > chat script"), 3),
        (format!("{agent} > {shell} > sandbox start"), 1),
        (format!("{agent} > {shell} > sandbox command"), 1),
        (format!("{agent} > {check} > queue"), 1),
        (format!("{agent} > {check} > start"), 1),
        (format!("{agent} > {check} > run"), 1),
        (format!("{agent} > {check} > release"), 1),
        (format!("{agent} > {check} > invoke_agent checker > chat script"), 1),
        (format!("{agent} > {check} > RecordRun"), 1),
    ] {
        assert_eq!(paths.iter().filter(|it| **it == path).count(), times, "{path} in {paths:#?}");
    }

    let [queue, start, run] = ["queue", "start", "run"].map(|name| &named(spans, name).nanoseconds);
    assert!(queue.end == start.start && start.end == run.start && run.start <= run.end, "{queue:?} {start:?} {run:?}");
    assert_eq!(named(spans, "sandbox command").attributes["process.exit.code"], "7");
    assert_eq!(named(spans, "derivation").attributes["preflight.outcome"], "pass");
    let chat = &named(spans, "chat script").attributes;
    assert_eq!((chat["gen_ai.operation.name"].as_str(), chat["gen_ai.request.model"].as_str()), ("chat", "script"));
    assert!(chat.contains_key("gen_ai.usage.input_tokens"), "{chat:?}");

    let everything = format!("{spans:?}");
    for private in [super::COMMAND, "random-tokens", "gs://", super::TOKEN] {
        assert!(!everything.contains(private), "{private} is in the trace");
    }
}
