//! Gets each image into ECR once, however many callers ask.

use std::{
    collections::{HashMap, HashSet},
    env, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use preflight_aws::Aws;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    Builder, Error, Plan,
    cancel::unless_cancelled,
    codebuild,
    docker::Docker,
    ecr::{self, Lookup},
};

/// Publishes images to one account's registry in one region. Clones share their builds and their memory.
#[derive(Clone)]
pub struct Publisher {
    aws: Aws,
    docker: Docker,
    images: Arc<Mutex<HashMap<Key, Image>>>,
    /// What this process has published, even if since forgotten. A build is forced only once.
    ever_published: Arc<Mutex<HashSet<Key>>>,
    scratch: fn() -> io::Result<Scratch>,
    tasks: TaskTracker,
}

/// A folder that is removed when it is dropped.
pub type Scratch = Box<dyn AsRef<Path> + Send + Sync>;

/// The repository, the tag, and whether the build is forced.
type Key = (String, String, bool);

enum Image {
    Published(String),
    Pending(Weak<Flight>),
}

/// A publication under way. Each caller holds it, so it is cancelled when the last one leaves.
struct Flight {
    outcome: Shared<BoxFuture<'static, Result<String, Error>>>,
    _cancel: DropGuard,
}

impl Publisher {
    /// Makes no call.
    pub fn new(aws: Aws) -> Self {
        Self {
            aws,
            docker: Docker("docker".into()),
            images: Arc::default(),
            ever_published: Arc::default(),
            scratch: || Ok(Box::new(tempfile::tempdir()?)),
            tasks: TaskTracker::new(),
        }
    }

    /// Keeps all the files of each build in a folder from `scratch`, so that the caller can find those of a killed one.
    pub fn with_scratch(self, scratch: fn() -> io::Result<Scratch>) -> Self {
        Self { scratch, ..self }
    }

    /// Uses this program, and not the `docker` on `PATH`.
    pub fn with_docker(self, program: impl Into<PathBuf>) -> Self {
        Self { docker: Docker(program.into()), ..self }
    }

    /// The builder that would build the plan, which is never `Auto`. Makes no AWS call.
    pub async fn check_builder(&self, plan: &Plan) -> Result<Builder, Error> {
        let asked = plan.settings.agentcore_builder;
        if asked == Builder::Codebuild {
            return Ok(asked);
        }
        match self.docker.probe().await {
            Ok(()) => Ok(Builder::Docker),
            Err(error) if asked == Builder::Docker => Err(error),
            Err(_) if plan.settings.codebuild_role().is_ok() => Ok(Builder::Codebuild),
            Err(error) => Err(Error::NoBuilder(error.into())),
        }
    }

    /// The image's URI by digest, once it is in ECR.
    ///
    /// Callers share one build. A success is remembered, and a failure is not. Dropping the future harms no other
    /// caller; when none is left, the build is stopped and cleaned up in the background.
    pub async fn publish(&self, plan: &Plan) -> Result<String, Error> {
        let flight = {
            let mut images = self.images();
            let pending = match images.get(&key(plan)) {
                Some(Image::Published(uri)) => return Ok(uri.clone()),
                Some(Image::Pending(flight)) => flight.upgrade().filter(|flight| flight.outcome.peek().is_none()),
                None => None,
            };
            pending.unwrap_or_else(|| {
                let flight = Arc::new(self.take_off(plan.clone()));
                images.insert(key(plan), Image::Pending(Arc::downgrade(&flight)));
                flight
            })
        };
        flight.outcome.clone().await
    }

    /// Makes the next [`Self::publish`] ask ECR again, as when the image may have been deleted.
    pub fn forget(&self, plan: &Plan) {
        let (mut images, key) = (self.images(), key(plan));
        if let Some(Image::Published(_)) = images.get(&key) {
            images.remove(&key);
        }
    }

    /// Waits until every build has ended and been cleaned up. Call it before the process exits.
    pub async fn settle(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn images(&self) -> MutexGuard<'_, HashMap<Key, Image>> {
        self.images.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ever_published(&self) -> MutexGuard<'_, HashSet<Key>> {
        self.ever_published.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// In a task of its own, since a future that is dropped cleans nothing up.
    fn take_off(&self, plan: Plan) -> Flight {
        let (publisher, cancel) = (self.clone(), CancellationToken::new());
        let _cancel = cancel.clone().drop_guard();
        let task = self.tasks.spawn(async move {
            let uri = publisher.find_or_build(&plan, &cancel).await?;
            publisher.ever_published().insert(key(&plan));
            publisher.images().insert(key(&plan), Image::Published(uri.clone()));
            Ok(uri)
        });
        Flight { outcome: task.map(|ended| ended.unwrap_or(Err(Error::Interrupted))).boxed().shared(), _cancel }
    }

    async fn find_or_build(&self, plan: &Plan, cancel: &CancellationToken) -> Result<String, Error> {
        let (aws, repository, tag) = (&self.aws, plan.settings.repository(), plan.tag());
        let forced = plan.settings.agentcore_force_build && !self.ever_published().contains(&key(plan));
        let found = match unless_cancelled(cancel, ecr::look_up(aws, repository, &tag)).await? {
            Lookup::Image(uri) if !forced => return Ok(uri),
            other => other,
        };
        let builder = unless_cancelled(cancel, self.check_builder(plan)).await?;
        tracing::info!(?builder, tag, "building the sandbox's image");
        let scratch = (self.scratch)().map_err(Error::at(&env::temp_dir()))?;
        let (planned, folder) = (plan.clone(), (*scratch).as_ref().to_owned());
        let staged = blocking(move || planned.stage(&folder).map(Arc::new)).await?;
        let built = async {
            if let Lookup::NoRepository = found {
                unless_cancelled(cancel, ecr::create_repository(aws, repository)).await?;
            }
            if builder == Builder::Docker {
                return unless_cancelled(cancel, self.docker.publish(aws, plan, &staged)).await;
            }
            let staged = staged.clone();
            codebuild::publish(aws, plan, &blocking(move || staged.zip()).await?, cancel).await
        }
        .await;
        // Removing a large tree takes a while.
        let _ = tokio::task::spawn_blocking(|| drop((staged, scratch))).await;
        built?;
        match unless_cancelled(cancel, ecr::look_up(aws, repository, &tag)).await? {
            Lookup::Image(uri) => Ok(uri),
            Lookup::NoImage | Lookup::NoRepository => Err(Error::NotPushed(tag)),
        }
    }
}

fn key(plan: &Plan) -> Key {
    (plan.settings.repository().into(), plan.tag(), plan.settings.agentcore_force_build)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(Error::Interrupted))
}
