//! Puts the trainer under the launcher, and works out how many processes it starts.

use preflight_shell::UNKNOWN;
use serde_json::Value;

use super::{
    GUARD, LAUNCHER, Place,
    entry::{Entry, Program, Starter},
    rewrite::{Rewrite, Words},
    survey::Trainer,
};
use crate::{stop::Stop, template::RUN_VARIABLES};

const PROVES: &str = "the launcher runs the trainer, then proves the hardware that it ran on";

/// Rewrites the call up to the program's own arguments. Returns whether there is a process for each device.
pub(crate) fn launch(
    trainer: &Trainer<'_>,
    place: &Place<'_>,
    words: &mut Words<'_>,
    rewrite: &mut Rewrite<'_>,
) -> Result<bool, Stop> {
    let entry = &trainer.entry;
    let per_device = match entry.starter {
        None if place.over_mpi.is_some() => {
            return Err(unsure("the MPIJob's launcher does not start the trainer with mpirun"));
        }
        None => false,
        Some(Starter::Mpirun) => mpirun(trainer, place, words, rewrite)?,
        Some(starter) => per_device(starter, trainer, place, words, rewrite)?,
    };
    let as_module = entry.option(&["m", "module"]).filter(|_| entry.starter != Some(Starter::Mpirun));
    match (&entry.split, as_module) {
        (Some((before, after)), _) => {
            let spread: Vec<&str> =
                before.iter().map(String::as_str).chain([LAUNCHER]).chain(after.iter().map(String::as_str)).collect();
            words.replace(rewrite, entry.launch_at..entry.launch_at + 1, &spread, PROVES)?;
        }
        (None, Some(option)) => {
            words.replace(rewrite, option.words.clone(), &[], "the launcher runs the module")?;
            words.insert(rewrite, entry.launch_at, &[LAUNCHER, "-m"], PROVES)?;
        }
        _ if entry.program == Program::Input && entry.launch_at == entry.first_argument => {
            words.insert(rewrite, entry.launch_at, &[LAUNCHER, "-"], PROVES)?;
        }
        _ => words.insert(rewrite, entry.launch_at, &[LAUNCHER], PROVES)?,
    }
    Ok(per_device)
}

fn unsure(message: impl Into<String>) -> Stop {
    Stop::declined(
        message,
        "A preflight proves one process for each accelerator container, or one for each device, on every host.",
    )
}

/// `torchrun` and `accelerate launch`.
fn per_device(
    starter: Starter,
    trainer: &Trainer<'_>,
    place: &Place<'_>,
    words: &mut Words<'_>,
    rewrite: &mut Rewrite<'_>,
) -> Result<bool, Stop> {
    let (entry, trace, hosts) = (&trainer.entry, rewrite.trace, place.shape.hosts_per_slice);
    let torchrun = starter == Starter::Torchrun;
    let given = |key: &str| {
        let inherited = || trace.variable(&format!("PET_{}", key.to_uppercase()), trainer.index).filter(|_| torchrun);
        entry.option(&[key]).map(|option| option.value.clone()).or_else(inherited)
    };
    let number = |key: &str| given(key).and_then(|value| value.rsplit(':').next()?.parse::<u32>().ok());
    if entry.option(&["cpu", "tpu", "run_path"]).is_some() || !place.direct {
        return Err(unsure("the trainer is started in a way that the launcher cannot follow"));
    }
    if given("rdzv_backend").is_some_and(|backend| backend.starts_with("etcd")) {
        return Err(Stop::declined("the hosts meet on a production etcd server", "Use `--rdzv-backend=c10d`."));
    }

    let nodes_key = if torchrun { "nnodes" } else { "num_machines" };
    let nodes = number(nodes_key).or((torchrun && given(nodes_key).is_none()).then_some(1));
    let elastic = given(nodes_key).is_some_and(|value| value.contains(':'));
    if let Some(nodes) = nodes.filter(|nodes| *nodes != hosts && !(elastic && *nodes > hosts)) {
        return Err(unsure(format!("the trainer is started for {nodes} hosts, but a slice of the job has {hosts}")));
    }
    let (count, wanted) = match torchrun {
        true => (number("nproc_per_node").or(given("nproc_per_node").is_none().then_some(1)), place.devices),
        false => (number("num_processes"), place.devices * hosts),
    };
    if let Some(count) = count.filter(|count| *count != wanted) {
        return Err(unsure(format!("the trainer is started as {count} processes for {wanted} devices")));
    }

    let fixed = [
        ("max_restarts", "0".to_owned(), "a failure is not retried"),
        (nodes_key, hosts.to_string(), "the gang has one size"),
    ];
    for (key, value, reason) in fixed.iter().filter(|(key, ..)| *key != nodes_key || elastic) {
        rewrite.set_variable(&format!("PET_{}", key.to_uppercase()), Some(value), false, reason)?;
        if let Some(option) = entry.option(&[key]) {
            words.replace(rewrite, option.words.clone(), &[&format!("--{key}={value}")], reason)?;
        }
    }
    for key in ["redirects", "r", "local_ranks_filter"] {
        let reason = "every process's output must reach the container's log";
        rewrite.set_variable(&format!("PET_{}", key.to_uppercase()), None, false, reason)?;
        entry
            .option(&[key])
            .into_iter()
            .try_for_each(|option| words.replace(rewrite, option.words.clone(), &[], reason))?;
    }
    Ok(true)
}

fn mpirun(
    trainer: &Trainer<'_>,
    place: &Place<'_>,
    words: &mut Words<'_>,
    rewrite: &mut Rewrite<'_>,
) -> Result<bool, Stop> {
    let Some(mpi) = place.over_mpi else { return Err(unsure("mpirun is followed only in an MPIJob")) };
    let hosts = place.shape.hosts_per_slice;
    let given = trainer.entry.option(&["np", "n", "c"]).map(|option| option.value.as_str());
    let count = match given {
        Some(value) if value.contains(UNKNOWN) => {
            return Err(unsure("the number of MPI processes is known only at run time"));
        }
        Some(value) => value.parse().unwrap_or(0),
        None => per_host(&trainer.entry, mpi)?.saturating_mul(hosts.into()),
    };
    if count != u64::from(hosts) && count != u64::from(hosts * place.devices) {
        return Err(unsure(format!(
            "the trainer is started as {count} processes for {} devices",
            hosts * place.devices
        )));
    }
    if trainer.call.in_shell {
        words.insert(rewrite, 0, &["/bin/sh", GUARD, "mark"], "mpirun's failure must fail the container")?;
    }
    // Open MPI starts its ranks over SSH, with only the variables that it is told to pass on.
    if matches!(mpi["mpiImplementation"].as_str(), None | Some("OpenMPI")) {
        let set = rewrite.env.iter().filter(|variable| variable.value.is_some()).map(|variable| variable.name.clone());
        let names: Vec<String> = RUN_VARIABLES.map(str::to_owned).into_iter().chain(set).collect();
        let passed: Vec<&str> = names.iter().flat_map(|name| ["-x", name]).collect();
        words.insert(rewrite, 1, &passed, "each rank needs the run's variables")?;
    }
    Ok(count != u64::from(hosts))
}

/// The processes that mpirun starts on each host when it is given no total.
fn per_host(entry: &Entry, mpi: &Value) -> Result<u64, Stop> {
    let direct = entry.option(&["npernode", "N", "ppn", "perhost"]).map(|option| option.value.as_str());
    let mapping = entry.option(&["map_by"]).and_then(|option| option.value.strip_prefix("ppr:")?.split_once(":node"));
    let count = match direct.or(mapping.map(|(count, _)| count)) {
        Some(count) => count.parse().ok(),
        None => Some(mpi["slotsPerWorker"].as_u64().unwrap_or(1)),
    };
    count.ok_or_else(|| unsure("the number of MPI processes is known only at run time"))
}
