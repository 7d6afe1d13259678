//! Derives each accelerator job that succeeds, so that the library has its preflight before the next such job comes.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use preflight_live::{Kind, Kinds};
use preflight_proto::v1::Options;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::{
    Context,
    chat::Notice,
    chores::{MAX_AGE, Undone},
    jobs::{self, Job, Phase},
};

/// How often to look for kinds of job that were installed since.
const DISCOVERY: Duration = Duration::from_secs(30);

enum Change {
    Succeeded(Box<Job>),
    Deleted { uid: String },
}

pub(crate) async fn run(context: &Arc<Context>) {
    if context.config.namespaces.is_empty() {
        return std::future::pending().await;
    }
    let (mut watched, mut changes) = (Vec::new(), SelectAll::new());
    let (mut seen, mut tasks) = (HashSet::new(), JoinSet::new());
    let mut discovery = tokio::time::interval(DISCOVERY);
    loop {
        tokio::select! {
            _ = discovery.tick() => match Kinds::discover(&context.cluster).await {
                Ok(kinds) => {
                    let kinds = jobs::served(&kinds);
                    let resources: Vec<_> = kinds.iter().map(|kind| kind.resource.clone()).collect();
                    if resources != watched {
                        (watched, changes) = (resources, watch_all(&kinds, &context.config.namespaces));
                    }
                }
                Err(error) => tracing::warn!("{error}"),
            },
            Some(change) = changes.next() => match change {
                Change::Succeeded(job) if seen.insert(job.uid.clone()) => {
                    tasks.spawn(mine(Arc::clone(context), *job));
                }
                Change::Succeeded(_) => {}
                Change::Deleted { uid } => drop(seen.remove(&uid)),
            },
            Some(_) = tasks.join_next() => {}
        }
    }
}

fn watch_all(kinds: &[Kind], namespaces: &[String]) -> SelectAll<BoxStream<'static, Change>> {
    stream::select_all(kinds.iter().flat_map(|kind| namespaces.iter().map(|namespace| watch(kind.clone(), namespace))))
}

fn watch(kind: Kind, namespace: &str) -> BoxStream<'static, Change> {
    let what = format!("the {} in {namespace}", kind.resource.plural);
    let events = watcher(kind.api(namespace), watcher::Config::default()).default_backoff();
    let changes = events.filter_map(move |event| {
        std::future::ready(match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                Job::read(kind.document(object)).filter(is_news).map(|job| Change::Succeeded(Box::new(job)))
            }
            Ok(watcher::Event::Delete(object)) => object.uid().map(|uid| Change::Deleted { uid }),
            Ok(watcher::Event::Init | watcher::Event::InitDone) => None,
            Err(error) => {
                tracing::warn!("cannot watch {what}: {error}");
                None
            }
        })
    });
    changes.boxed()
}

fn is_news(job: &Job) -> bool {
    job.phase == Phase::Succeeded && job.ended.unwrap_or(job.created) > Timestamp::now() - MAX_AGE
}

async fn mine(context: Arc<Context>, job: Job) {
    let (key, subject) = (format!("watcher/{}", job.uid), format!("{}/{}", job.namespace, job.title()));
    let derive = || async {
        let source = job.source(&Kinds::discover(&context.cluster).await?).await?;
        let found = context.look_up(&source).await?;
        if found.matches.iter().any(|stored| stored.exact) {
            return Err(Undone::Never("the library has its preflight".to_owned()));
        } else if found.fingerprint.is_empty() && context.budget.is_out_of_money().await? {
            return Err(Undone::Later("it may need a model, and today's budget for that is spent".to_owned()));
        }
        let derivation = context.derive_unattended(&key, source, &found, Options::default()).await?;
        let verdict = derivation.verdict.unwrap_or_default();
        tracing::info!(job = subject, derivation = derivation.id, "derived: {}", verdict.summary);
        if derivation.preflight.is_some() {
            context.chat.say(Notice::verdict(key.clone(), "Derived from a job that succeeded", &subject, &verdict));
        }
        Ok(())
    };
    context.chores.once(&key, &subject, || derive().instrument(tracing::info_span!("watcher", job = subject))).await;
}
