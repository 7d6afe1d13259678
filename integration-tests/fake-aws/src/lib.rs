//! A fake of the AWS services that the AgentCore sandbox calls, on a loopback port.
//!
//! It checks every signature, logs every call, and fails as scripted. It has threads of its own, so it serves plain
//! and async tests alike.
//!
//! ```ignore
//! let fake = FakeAws::start();
//! fake.fail("GetCallerIdentity", 2, Fault::Error(400, "Throttling"));
//! fake.client().account().await?; // or run the binary with fake.env()
//! assert_eq!(fake.count("GetCallerIdentity"), 3);
//! ```

pub mod agentcore;
pub mod build;
mod call;
mod clock;
mod fault;
mod reply;
mod server;
mod signature;

use std::sync::{Arc, Mutex};

pub use call::Call;
pub use clock::FakeClock;
pub use fault::{Fault, Gate};
use preflight_aws::{Aws, Credentials};
use tokio::runtime::Runtime;

/// The one account.
pub const ACCOUNT: &str = "123456789012";
/// The region of [`FakeAws::client`] and [`FakeAws::env`]. Calls signed for any other are served too.
pub const REGION: &str = "us-west-2";
/// The one access key.
pub const ACCESS_KEY: &str = "testing";
/// Its secret.
pub const SECRET_KEY: &str = "testing-secret";

/// The running fake. Dropping it stops it.
pub struct FakeAws {
    world: Arc<World>,
    threads: Option<Runtime>,
}

/// All that the fake knows.
#[derive(Default)]
struct World {
    endpoint: String,
    clock: Arc<FakeClock>,
    calls: Mutex<Vec<Call>>,
    faults: fault::Script,
    agentcore: agentcore::State,
    build: build::State,
}

impl FakeAws {
    /// An empty account.
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let world =
            Arc::new(World { endpoint: format!("http://{}", listener.local_addr().unwrap()), ..World::default() });
        let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        threads.spawn(server::serve(listener, world.clone()));
        Self { world, threads: Some(threads) }
    }

    /// Its URL, for every service.
    pub fn endpoint(&self) -> &str {
        &self.world.endpoint
    }

    /// A client of it that goes by its clock.
    pub fn client(&self) -> Aws {
        self.client_in(REGION)
    }

    /// As [`Self::client`], in another region.
    pub fn client_in(&self, region: &str) -> Aws {
        let credentials = Credentials::new(ACCESS_KEY, SECRET_KEY, None, None, "test");
        Aws::at(self.endpoint(), region, credentials, self.world.clock.clone()).unwrap()
    }

    /// The variables that send any AWS client here and nowhere else.
    pub fn env(&self) -> [(&'static str, &str); 8] {
        [
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ("AWS_REGION", REGION),
            ("AWS_DEFAULT_REGION", REGION),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ]
    }

    /// The clock that it and [`Self::client`] go by.
    pub fn clock(&self) -> &FakeClock {
        &self.world.clock
    }

    /// The state of AgentCore.
    pub fn agentcore(&self) -> &agentcore::State {
        &self.world.agentcore
    }

    /// The state of ECR, S3, CodeBuild and Logs.
    pub fn build(&self) -> &build::State {
        &self.world.build
    }

    /// Every well-signed call, in order of arrival, failed ones included.
    pub fn calls(&self) -> Vec<Call> {
        self.world.calls.lock().unwrap().clone()
    }

    /// The calls of one operation.
    pub fn calls_of(&self, operation: &str) -> Vec<Call> {
        self.world.calls.lock().unwrap().iter().filter(|call| call.operation == operation).cloned().collect()
    }

    /// How often an operation was called.
    pub fn count(&self, operation: &str) -> usize {
        self.calls_of(operation).len()
    }

    /// The operations called since the log was last emptied, which this does.
    pub fn take_operations(&self) -> Vec<String> {
        self.world.calls.lock().unwrap().drain(..).map(|call| call.operation).collect()
    }

    /// Applies a fault to the next `times` calls of an operation, after those already scripted.
    pub fn fail(&self, operation: &str, times: usize, fault: Fault) {
        self.world.faults.push(operation, times, fault);
    }
}

impl Drop for FakeAws {
    fn drop(&mut self) {
        self.world.agentcore.end_sessions();
        // A plain drop is not allowed inside an async test.
        self.threads.take().unwrap().shutdown_background();
    }
}
