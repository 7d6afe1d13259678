//! Kubeflow's MPIJob. The launcher pod runs `mpirun`, which starts the trainer on the workers.

use serde_json::Value;

use super::{Frame, INDEX, Reader, Rename, Role, Slice, measure::measure, service_renames};
use crate::{Refusal, json::Json, pod, source, stop::Stop, template::NAME};

pub(crate) const LAUNCHER: &str = "launcher";

pub(super) fn read(job: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    if job["apiVersion"] != "kubeflow.org/v2beta1" {
        let message = "this version of MPIJob starts workers through the Kubernetes API, and a preflight has no token";
        reader.stop(Stop::declined(message, "Use kubeflow.org/v2beta1, which starts them over SSH."));
    }
    let mut spec = job["spec"].clone();
    let replicas = spec.remove("mpiReplicaSpecs").unwrap_or_default();
    let mut roles = Vec::new();
    for name in ["Launcher", "Worker"] {
        let path = format!("spec.mpiReplicaSpecs.{name}");
        let size = pod::count(&replicas[name], &path, "replicas")?;
        if size.is_none() && name == "Worker" {
            reader.invalid(format!("{path} has no `replicas`, which means none"), "Give the number of workers.");
        }
        if let Some(policy @ ("Always" | "ExitCode")) = replicas[name]["restartPolicy"].as_str() {
            reader.invalid(format!("{path} may not have `restartPolicy: {policy}`"), "Use Never or OnFailure.");
        }
        let size = size.unwrap_or(1);
        roles.push(Role::new(name, format!("{path}.template"), &replicas[name]["template"], 1, size)?);
    }
    let shape = measure(&mut roles, reader)?;
    if let Some(slots) = pod::count(&spec, "spec", "slotsPerWorker")? {
        spec["slotsPerWorker"] = slots.into();
    }
    let name = source::name(job);
    let pattern = format!("(^|[^A-Za-z0-9-]){}-(worker-{INDEX}|launcher)", regex::escape(name));
    let mut renames = vec![Rename { hint: name.to_owned(), pattern, replacement: format!("${{1}}{NAME}-${{2}}") }];
    renames.extend(service_renames(name));
    Ok(Slice { shape, frame: Frame::Mpi(spec), roles, renames })
}
