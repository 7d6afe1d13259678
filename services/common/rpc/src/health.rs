//! What a server tells probes.

use std::sync::{Arc, OnceLock};

use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

/// Serving for as long as the process answers, so that a pod is not killed for draining.
const LIVENESS: &str = "liveness";

/// A server's health. The service with no name stands for its readiness.
#[derive(Clone, Default)]
pub struct Health {
    reporter: HealthReporter,
    services: Arc<OnceLock<Vec<&'static str>>>,
}

impl Health {
    pub(crate) fn server(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()))
    }

    pub(crate) async fn announce(&self, services: &[&'static str]) {
        for name in self.services.get_or_init(|| services.to_vec()).iter().chain(&[LIVENESS]) {
            self.reporter.set_service_status(name, ServingStatus::Serving).await;
        }
    }

    /// Asks that no more work be sent here.
    pub async fn drain(&self) {
        for name in self.services.get_or_init(Vec::new).iter().chain(&[""]) {
            self.reporter.set_service_status(name, ServingStatus::NotServing).await;
        }
    }
}
