//! Which container trains, and which only assist.

use serde_json::Value;

use crate::{
    Source,
    changes::Notes,
    command,
    json::Json,
    kinds::{Frame, MPI_LAUNCHER, RAY_SUBMITTER, Role},
    pod,
};

/// How the trainer reaches the accelerators.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// It runs in each container that has them.
    Direct,
    /// One controller drives servers that have them.
    Pathways,
    /// A driver on the head sends tasks to workers.
    Ray,
    /// `mpirun`, in the launcher pod, starts it on the workers.
    Mpi,
}

impl Mode {
    pub fn of(frame: &Frame, roles: &[Role]) -> Self {
        let serves_pathways = |role: &Role| role.chips() > 0 && pod::containers(&role.template).any(is_pathways_server);
        match frame {
            Frame::Ray(_) => Self::Ray,
            Frame::Mpi(_) => Self::Mpi,
            _ if roles.iter().any(serves_pathways) => Self::Pathways,
            _ => Self::Direct,
        }
    }

    /// Whether the trainer's output is in the log of the container at `index`.
    pub fn trains(self, role: &Role, index: usize) -> bool {
        let containers = role.template["spec"]["containers"].items();
        match self {
            Self::Direct => pod::accelerators(&containers[index]).is_some(),
            Self::Ray => role.name == RAY_SUBMITTER,
            Self::Mpi => role.name == MPI_LAUNCHER && index == 0,
            Self::Pathways => {
                let controls = |container: &Value| {
                    container["env"].named("JAX_BACKEND_TARGET").is_some() || container.mentions("JAX_BACKEND_TARGET")
                };
                let own = |container: &Value| !is_pathways_server(container) && !mounts_buckets(container);
                let chosen = containers.iter().position(controls).or_else(|| containers.iter().position(own));
                role.chips() == 0 && chosen == Some(index)
            }
        }
    }
}

pub(super) fn is_pathways_server(container: &Value) -> bool {
    let mut words = container["command"].texts().chain(container["args"].texts());
    words.any(|word| word.starts_with("--resource_manager_address") || word == "--node_type=resource_manager")
}

fn mounts_buckets(container: &Value) -> bool {
    container["name"].text().starts_with("gke-gcsfuse") || container["image"].text().contains("gcs-fuse-csi-driver")
}

/// Removes the sidecars that exist to reach production storage.
pub(super) fn dismiss_sidecars(role: &mut Role, mode: Mode, source: &Source, notes: &mut Notes) {
    for list in pod::CONTAINER_LISTS {
        let dismissed = |(index, container): &(usize, &Value)| {
            let sidecar = match list {
                "containers" => *index > 0 || mode == Mode::Direct,
                _ => container["restartPolicy"] == "Always",
            };
            let essential =
                list == "containers" && (mode.trains(role, *index) || pod::accelerators(container).is_some());
            !essential && (mounts_buckets(container) || sidecar && command::moves_data(container, role, source))
        };
        let containers = role.template["spec"][list].items().iter().enumerate();
        let names: Vec<String> =
            containers.filter(dismissed).map(|(_, container)| container["name"].text().to_owned()).collect();
        notes.remove_where(role.template.slot("spec"), &format!("{}.spec", role.path), list, |name, _| {
            names.iter().any(|dismissed| dismissed == name).then_some("it moves data to or from production storage")
        });
    }
}
