//! `SandboxService`.

mod capture;
mod conversation;
mod metrics;
mod validate;

use std::{sync::Arc, time::Duration};

use preflight_proto::v1::{
    CleanupSandboxesRequest, CleanupSandboxesResponse, ListSandboxBackendsRequest, ListSandboxBackendsResponse,
    OpenSandboxRequest, OpenSandboxResponse, SandboxCleanup, SandboxOpened, SandboxSpec,
    open_sandbox_request::Request as Ask,
    open_sandbox_response::Response as Reply,
    sandbox_service_server::{SandboxService, SandboxServiceServer},
};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::TaskTracker;
use tonic::{Request, Response, Status, Streaming};
use tracing::Instrument;

use self::conversation::{Conversation, Replies};
use crate::{
    AUDIT, Settings,
    backend::{Backend, Context, Env, Error, Spec, Sweep, new_id},
    limits::MAX_OWNER_BYTES,
    proxy::Proxy,
    registry::BACKENDS,
};

const DEFAULT_MIN_AGE: Duration = Duration::from_secs(24 * 3600);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// The sandbox-executor.
#[derive(Clone)]
pub struct Executor {
    context: Context,
    cluster: Option<kube::Client>,
    backend: Arc<dyn Backend>,
    slots: Arc<Semaphore>,
    streams: TaskTracker,
}

impl Executor {
    /// Starts nothing and needs nothing installed until the first sandbox is opened. `kubectl` in a sandbox can read
    /// `namespace` of `cluster`.
    pub fn new(settings: Settings, cluster: Option<kube::Client>, namespace: impl Into<String>) -> Self {
        let slots = Arc::new(Semaphore::new(settings.max_sandboxes as usize));
        let context = Context { settings: Arc::new(settings), namespace: namespace.into() };
        metrics::OPEN.hold([context.settings.sandbox.name], 0);
        let backend = (context.settings.sandbox.build)(context.clone()).into();
        Self { context, cluster, backend, slots, streams: TaskTracker::new() }
    }

    /// The service, for [`preflight_rpc::Services::with`].
    pub fn into_server(self) -> SandboxServiceServer<Self> {
        SandboxServiceServer::new(self).max_decoding_message_size(preflight_rpc::MAX_MESSAGE_BYTES)
    }

    /// Learns, before anyone needs a sandbox, whether one could start.
    pub async fn probe(&self) -> Result<(), Error> {
        self.backend.probe().await
    }

    /// Waits until every stream has ended and its sandbox is gone.
    pub async fn drained(&self) {
        self.streams.close();
        self.streams.wait().await;
        self.backend.settle().await;
    }

    async fn hold(&self, mut requests: Streaming<OpenSandboxRequest>, replies: &Replies) -> Result<(), Status> {
        let settings = &self.context.settings;
        let first = timeout(FIRST_REQUEST_TIMEOUT, requests.message()).await;
        let Ok(Ok(Some(OpenSandboxRequest { request: Some(Ask::Open(spec)) }))) = first else {
            return Err(Status::invalid_argument("the first request must be `open`"));
        };
        let SandboxSpec { owner, env, required } = spec;
        if owner.len() > MAX_OWNER_BYTES {
            return Err(Status::invalid_argument(format!("an owner has at most {MAX_OWNER_BYTES} bytes")));
        }
        let env = validate::env(&Env::new(), env)?;
        let entry = settings.sandbox;
        entry.require(required.unwrap_or_default()).map_err(|error| Status::failed_precondition(error.to_string()))?;
        let _slot = self.slots.try_acquire().map_err(|_| {
            let most = settings.max_sandboxes;
            Status::resource_exhausted(format!("all {most} sandboxes are in use; close one, or raise --max-sandboxes"))
        })?;

        tokio::select! {
            prepared = self.backend.prepare() => prepared?,
            () = replies.0.closed() => return Ok(()),
        }
        let id = new_id();
        let proxy = (entry.capabilities.cluster_access)
            .then(|| Proxy::new(self.cluster.clone(), self.context.namespace.clone(), id.clone()));
        let opening = tracing::info_span!("sandbox start", preflight.sandbox.backend = entry.name);
        let mut sandbox = self.backend.open(Spec { id: id.clone(), proxy: proxy.clone() }).instrument(opening).await?;
        let _open = metrics::OPEN.hold([entry.name], 1);
        tracing::info!(target: AUDIT, sandbox = id, owner, backend = entry.name, "sandbox opened");
        entry.warning.inspect(|warning| tracing::warn!("{warning}"));
        let opened = SandboxOpened {
            id: id.clone(),
            backend: Some(entry.describe(entry)),
            cluster: proxy.is_some() && self.cluster.is_some(),
            warnings: entry.warning.into_iter().map(Into::into).collect(),
        };
        replies.send(Reply::Opened(opened)).await;

        let mut conversation = Conversation::new(requests, replies, settings, env, proxy);
        let ended = tokio::select! {
            ended = conversation.serve(&mut *sandbox) => ended,
            () = replies.0.closed() => Ok(()),
        };
        sandbox.close().await;
        tracing::info!(target: AUDIT, sandbox = id, "sandbox closed");
        ended
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Refused(_) => Self::invalid_argument(message),
            Error::CannotStart { .. } => Self::failed_precondition(message),
            // Not UNAVAILABLE, which invites a retry: the command may have run.
            Error::Lost(_) => Self::aborted(message),
        }
    }
}

#[tonic::async_trait]
impl SandboxService for Executor {
    type OpenSandboxStream = ReceiverStream<Result<OpenSandboxResponse, Status>>;

    async fn open_sandbox(
        &self,
        request: Request<Streaming<OpenSandboxRequest>>,
    ) -> Result<Response<Self::OpenSandboxStream>, Status> {
        let (executor, (sender, stream)) = (self.clone(), mpsc::channel(4));
        // The stream ends only after this task has, so a caller that sees the end knows that the sandbox is gone.
        let held = async move {
            let replies = Replies(sender);
            let ended = executor.hold(request.into_inner(), &replies).await;
            drop(executor);
            if let Err(status) = ended {
                let _ = replies.0.send(Err(status)).await;
            }
        };
        self.streams.spawn(held.in_current_span());
        Ok(Response::new(stream.into()))
    }

    async fn list_sandbox_backends(
        &self,
        _request: Request<ListSandboxBackendsRequest>,
    ) -> Result<Response<ListSandboxBackendsResponse>, Status> {
        let backends = BACKENDS.iter().map(|entry| entry.describe(self.context.settings.sandbox)).collect();
        Ok(Response::new(ListSandboxBackendsResponse { backends }))
    }

    async fn cleanup_sandboxes(
        &self,
        request: Request<CleanupSandboxesRequest>,
    ) -> Result<Response<CleanupSandboxesResponse>, Status> {
        let CleanupSandboxesRequest { dry_run, min_age } = request.into_inner();
        let min_age = min_age.map_or(Some(DEFAULT_MIN_AGE), preflight_rpc::convert::from_duration);
        let min_age = min_age.ok_or_else(|| Status::invalid_argument("min_age cannot be negative"))?;
        let mut reports = Vec::new();
        for entry in BACKENDS {
            let report = SandboxCleanup { backend: entry.name.into(), ..Default::default() };
            let selected = entry.name == self.context.settings.sandbox.name;
            let mut sweep = Sweep { selected, dry_run, min_age, report };
            (entry.build)(self.context.clone()).cleanup(&mut sweep).await;
            reports.push(sweep.report);
        }
        Ok(Response::new(CleanupSandboxesResponse { reports }))
    }
}
