//! A real library, and a checker whose streams the test writes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use preflight_core::settings::Operator;
use preflight_generator::{Config, Generator};
use preflight_library::Library;
use preflight_proto::v1::{
    check_response::Update, checker_service_server::CheckerService, library_service_server::LibraryServiceServer, *,
};
use preflight_rpc::{GeneratorClient, LibraryClient, Services};
use preflight_store::Sqlite;
use tempfile::TempDir;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, body::Body, codegen::http, service::LayerExt};
use tower::{ServiceExt, layer::layer_fn};

pub const JOB: &str = include_str!("job.yaml");
pub const LONG_LEASE: Duration = Duration::from_secs(20);

fn passed(level: Level) -> CheckResult {
    let verdict = Verdict { outcome: Outcome::Pass.into(), level: level.into(), ..Default::default() };
    CheckResult { verdict: Some(verdict), ..Default::default() }
}

/// Stands for the network: what was sent together arrives before the first is answered, however the threads are run.
async fn let_others_arrive() {
    for _ in 0..20 {
        tokio::task::yield_now().await;
    }
}

/// One call of `Check`. Dropping it ends the stream.
pub struct Call {
    pub request: CheckRequest,
    stream: mpsc::UnboundedSender<Result<CheckResponse, Status>>,
}

impl Call {
    fn send(&self, update: Update) {
        self.stream.send(Ok(CheckResponse { update: Some(update) })).unwrap();
    }

    pub fn run(&self) {
        self.send(Update::Progress(Progress { phase: Phase::Running.into(), ..Default::default() }));
    }

    pub fn pass(self, level: Level) {
        self.send(Update::Result(passed(level)));
    }

    pub fn fail(self, status: Status) {
        self.stream.send(Err(status)).unwrap();
    }
}

#[derive(Clone)]
pub struct Checker {
    calls: mpsc::UnboundedSender<Call>,
    pub cancelled: Arc<Mutex<Vec<String>>>,
    pub cannot_cancel: Arc<Mutex<bool>>,
    pub pools: Arc<Mutex<Option<Vec<Pool>>>>,
}

#[tonic::async_trait]
impl CheckerService for Checker {
    type CheckStream = UnboundedReceiverStream<Result<CheckResponse, Status>>;

    async fn check(&self, request: Request<CheckRequest>) -> Result<Response<Self::CheckStream>, Status> {
        let (stream, updates) = mpsc::unbounded_channel();
        self.calls.send(Call { request: request.into_inner(), stream }).ok();
        Ok(Response::new(updates.into()))
    }

    /// Knows the answer at the static level alone.
    async fn recall(&self, request: Request<RecallRequest>) -> Result<Response<RecallResponse>, Status> {
        let_others_arrive().await;
        let is_static = request.into_inner().check.unwrap().level() == Level::Static;
        Ok(Response::new(RecallResponse { result: is_static.then(|| passed(Level::Static)) }))
    }

    async fn cancel_check(
        &self,
        request: Request<CancelCheckRequest>,
    ) -> Result<Response<CancelCheckResponse>, Status> {
        if *self.cannot_cancel.lock().unwrap() {
            return Err(Status::internal("the cluster is away"));
        }
        self.cancelled.lock().unwrap().push(request.into_inner().derivation_id);
        let usage = Usage { slice_runs: 1, chip_seconds: 7.0, ..Default::default() };
        Ok(Response::new(CancelCheckResponse { usage: Some(usage) }))
    }

    async fn inspect_image(&self, _: Request<InspectImageRequest>) -> Result<Response<InspectImageResponse>, Status> {
        Err(Status::failed_precondition("no cluster"))
    }

    async fn describe_cluster(
        &self,
        _: Request<DescribeClusterRequest>,
    ) -> Result<Response<DescribeClusterResponse>, Status> {
        let pools = self.pools.lock().unwrap().clone().ok_or_else(|| Status::failed_precondition("no cluster"))?;
        Ok(Response::new(DescribeClusterResponse { pools, ..Default::default() }))
    }
}

pub struct Rig {
    folder: TempDir,
    pub checker: Checker,
    pub calls: mpsc::UnboundedReceiver<Call>,
    pub library_calls: Arc<Mutex<usize>>,
}

impl Rig {
    pub fn new() -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let checker =
            Checker { calls: sender, cancelled: Arc::default(), cannot_cancel: Arc::default(), pools: Arc::default() };
        Self { folder: tempfile::tempdir().unwrap(), checker, calls, library_calls: Arc::default() }
    }

    pub fn library(&self) -> LibraryClient {
        let library = LibraryServiceServer::new(Library::new(Sqlite::open(self.folder.path()).unwrap()));
        let counting = layer_fn(|library: LibraryServiceServer<Library>| {
            let calls = self.library_calls.clone();
            let counted = library.map_request(move |request: http::Request<Body>| {
                *calls.lock().unwrap() += 1;
                request
            });
            counted.map_future(async |answer| {
                let_others_arrive().await;
                answer.await
            })
        });
        Services::default().with(counting.named_layer(library)).into_channel().library()
    }

    /// Each generator has its own connection to the store, as another process would.
    pub fn generator(&self, lease: Duration) -> GeneratorClient {
        self.configured(|config| config.lease = lease).1
    }

    pub fn configured(&self, change: impl FnOnce(&mut Config)) -> (Generator, GeneratorClient) {
        let mut config =
            Config { patience: Duration::from_secs(1), ..Config::new(Operator::default(), Options::default()) };
        change(&mut config);
        let checker = Services::default().checker(self.checker.clone()).into_channel().checker();
        let generator = Generator::new(config, checker, self.library());
        (generator.clone(), Services::default().generator(generator).into_channel().generator())
    }

    pub async fn call(&mut self) -> Call {
        timeout(Duration::from_mins(1), self.calls.recv()).await.expect("a call of Check").unwrap()
    }

    /// Starts a derivation in a generator that dies, with no chance to clean up, once the checker has been called.
    pub async fn start_and_die(&mut self, request: DeriveRequest) -> String {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let mut doomed = self.generator(Duration::from_secs(1));
        runtime.spawn(async move { doomed.derive(request).await });
        let call = self.call().await;
        tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
        call.request.derivation_id
    }

    pub fn cancelled(&self) -> Vec<String> {
        self.checker.cancelled.lock().unwrap().clone()
    }
}

pub fn request(request_id: &str) -> DeriveRequest {
    DeriveRequest { source_manifest: JOB.into(), request_id: request_id.into(), ..Default::default() }
}

pub async fn start(generator: &GeneratorClient, request: DeriveRequest) -> Result<Derivation, Status> {
    let started = generator.clone().start_derivation(StartDerivationRequest { request: Some(request) }).await?;
    Ok(started.into_inner().derivation.unwrap())
}

pub async fn derive(generator: &GeneratorClient, request: DeriveRequest) -> Result<Derivation, Status> {
    Ok(generator.clone().derive(request).await?.into_inner().derivation.unwrap())
}

/// The last that a watch says.
pub async fn ended(generator: &GeneratorClient, id: &str) -> Derivation {
    let mut updates = generator.clone().watch_derivation(WatchDerivationRequest { id: id.into() }).await.unwrap();
    let mut last = None;
    while let Some(update) = updates.get_mut().message().await.unwrap() {
        last = update.derivation;
    }
    last.unwrap()
}

pub async fn cancel(generator: &GeneratorClient, id: &str) -> Derivation {
    let cancelled = generator.clone().cancel_derivation(CancelDerivationRequest { id: id.into() }).await.unwrap();
    cancelled.into_inner().derivation.unwrap()
}

/// The state, the outcome and the first finding's code.
pub fn result(derivation: &Derivation) -> (State, Outcome, &str) {
    let verdict = derivation.verdict.as_ref().unwrap();
    (derivation.state(), verdict.outcome(), verdict.findings.first().map_or("", |finding| &finding.code))
}
