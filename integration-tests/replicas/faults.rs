//! Derivations go on while each service, and Redis, is killed, paused and cut off in turn.

use std::{env, thread};

use preflight_proto::v1::{Event, EventKind};
use preflight_testbed::require;

use super::{
    fleet::{Fault, Fleet, LEASE, Service},
    *,
};

const SLICES: usize = 6;
/// Fewer than the cluster has, so that the cap is what queues the rest.
const SLICES_IN_FLIGHT: usize = 4;

struct Trial {
    cluster: Cluster,
    fleet: Fleet,
    caller: Caller,
    random: fastrand::Rng,
    /// Each job's name, and its derivation's id.
    asked: Vec<(String, String)>,
}

impl Trial {
    /// `PREFLIGHT_TEST_SEED` varies the faults, their order and their victims, and which jobs fail.
    fn new() -> Self {
        let seed = env::var("PREFLIGHT_TEST_SEED").map_or(7, |seed| seed.parse().unwrap());
        let cluster = cluster_of(SLICES);
        let fleet = Fleet::start(&cluster, SLICES_IN_FLIGHT * CHIPS);
        Self { caller: fleet.caller(), cluster, fleet, random: fastrand::Rng::with_seed(seed), asked: Vec::new() }
    }

    fn ask(&mut self, count: usize) {
        for _ in 0..count {
            let name = format!("job-{}{}", self.asked.len(), if self.random.u8(..3) == 0 { "-bad" } else { "" });
            let id = self.caller.start(&name);
            self.asked.push((name, id));
        }
    }

    fn verify(&self, from: usize) {
        self.asked[from..].iter().for_each(|(name, id)| assert_right(name, &self.caller.ended(id)));
    }

    /// Strikes while `before` derivations are under way, and asks for `during` more. The fault lasts until they have
    /// all ended or, where nothing can end without the victim, until every lease has lapsed.
    fn round(&mut self, (service, fault): (Service, Fault), [before, during]: [usize; 2], mid_step: bool) {
        let (first, gate, victim) = (self.asked.len(), hold(&self.cluster), self.random.usize(..service.replicas()));
        println!("{fault:?} {service:?} {victim}, from derivation {first}");
        self.ask(before);
        await_running(&self.cluster, before.min(SLICES_IN_FLIGHT));
        if mid_step {
            // Runs are then being judged, deleted and created.
            gate.open();
            thread::sleep(std::time::Duration::from_millis(self.random.u64(..1500)));
        }
        self.fleet.strike(service, victim, fault);
        gate.open();
        if service == Service::Redis {
            thread::sleep(LEASE * 2);
            self.fleet.heal(service, victim, fault);
        }
        self.ask(during);
        self.verify(first);
        if service != Service::Redis {
            self.fleet.heal(service, victim, fault);
        }
    }

    /// Only agents use the executors. One whose sandbox is lost must get another from the replica that is left.
    fn agents_round(&mut self, fault: Fault, count: usize) {
        let (first, victim) = (self.asked.len(), self.random.usize(..Service::Sandbox.replicas()));
        println!("{fault:?} Sandbox {victim}, from derivation {first}");
        hold(&self.cluster).open();
        let names = (first..first + count).map(|number| format!("job-{number}-new"));
        self.asked.extend(names.map(|name| (name.clone(), self.caller.start(&name))));
        let await_each = |kind, word| {
            for (_, id) in &self.asked[first..] {
                let is_it = |event: &Event| event.kind() == kind && event.text.contains(word);
                eventually("the agent uses its sandbox", || self.caller.events(id).iter().any(is_it));
            }
        };
        await_each(EventKind::ToolCall, "sleep");
        self.fleet.strike(Service::Sandbox, victim, fault);
        await_each(EventKind::ToolResult, "alive");
        self.verify(first);
        self.fleet.heal(Service::Sandbox, victim, fault);
    }

    fn conclude(self) {
        self.cluster.wait_until_empty();
        self.verify(0);
        assert_eq!(runs(&self.cluster), self.asked.iter().map(|(name, _)| (name.clone(), 1)).collect());
        assert_eq!(most_chips_at_once(&self.cluster), SLICES_IN_FLIGHT * CHIPS);
        println!("{} derivations, each with one run and the right verdict", self.asked.len());
    }
}

#[test]
fn no_derivation_is_lost_repeated_or_misjudged_through_a_few_faults() {
    require!(Docker);
    let mut trial = Trial::new();
    let mut faults = Fault::ALL;
    trial.random.shuffle(&mut faults);
    let services = Service::ALL.into_iter().filter(|service| *service != Service::Sandbox);
    for round in services.zip(faults.into_iter().cycle()) {
        trial.round(round, [5, 1], false);
    }
    trial.conclude();
}

#[test]
#[ignore = "slow"]
fn none_of_two_hundred_derivations_is_lost_repeated_or_misjudged_through_every_fault_of_every_service() {
    require!(Docker);
    let mut trial = Trial::new();
    let mut rounds: Vec<_> =
        Service::ALL.iter().flat_map(|&service| Fault::ALL.map(|fault| (service, fault))).collect();
    trial.random.shuffle(&mut rounds);
    for round in rounds {
        match round {
            (Service::Sandbox, fault) => trial.agents_round(fault, 4),
            _ => trial.round(round, [11, 4], true),
        }
    }
    // With every replica back, the whole cap is free again.
    let gate = hold(&trial.cluster);
    trial.ask(200 - trial.asked.len());
    await_running(&trial.cluster, SLICES_IN_FLIGHT);
    gate.open();
    trial.verify(0);
    trial.conclude();
}
