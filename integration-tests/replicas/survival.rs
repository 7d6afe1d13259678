//! One promise at a time, with the services as processes.

use std::{fs, thread};

use preflight_proto::v1::Phase;

use super::{processes::Site, *};

fn phase(derivation: &Derivation) -> Phase {
    derivation.progress.as_ref().map_or(Phase::Unspecified, |progress| progress.phase())
}

fn await_phase(caller: &Caller, id: &str, awaited: Phase) -> Derivation {
    caller.await_that(id, &format!("is in {awaited:?}"), |derivation| phase(derivation) == awaited)
}

fn once(names: &[&str]) -> BTreeMap<String, usize> {
    names.iter().map(|name| (name.to_string(), 1)).collect()
}

#[test]
fn fifty_identical_requests_to_two_generators_and_two_checkers_make_one_run() {
    let site = Site { lease: "30s", ..Site::new(cluster_of(2)) };
    let checkers = [site.checker(&[]), site.checker(&[])];
    let generators = checkers.each_ref().map(|checker| site.generator(&[checker], &[]));
    let (caller, gate) = (site.caller(&generators.each_ref()), hold(&site.cluster));
    let ids =
        thread::scope(|scope| [(); 50].map(|()| scope.spawn(|| caller.start("same"))).map(|it| it.join().unwrap()));
    ids.iter().for_each(|id| drop(await_phase(&caller, id, Phase::Running)));
    gate.open();

    let ended = ids.map(|id| caller.ended(&id));
    ended.iter().for_each(|derivation| assert_right("same", derivation));
    assert_eq!(ended.iter().map(|derivation| derivation.usage.unwrap().slice_runs).sum::<i32>(), 1);
    assert_eq!(runs(&site.cluster), once(&["same"]));
    site.cluster.wait_until_empty();
}

#[test]
fn a_shared_run_goes_on_until_the_last_who_wants_it_cancels() {
    let site = Site::new(cluster_of(1));
    let checkers = [site.checker(&[]), site.checker(&[])];
    let generators = checkers.each_ref().map(|checker| site.generator(&[checker], &[]));
    let (callers, _gate) = (generators.each_ref().map(|it| site.caller(&[it])), hold(&site.cluster));
    let ids = callers.each_ref().map(|caller| await_phase(caller, &caller.start("same"), Phase::Running).id);

    assert_eq!(callers[0].cancel(&ids[0]).usage.unwrap().slice_runs, 0);
    assert!(site.cluster.pods_run().iter().all(|pod| pod.ended.is_none()));
    let last = callers[1].cancel(&ids[1]);
    assert_eq!((last.state(), last.usage.unwrap().slice_runs), (State::Cancelled, 1));
    assert!(site.cluster.pods_run().iter().all(|pod| pod.ended.is_some()));
    site.cluster.wait_until_empty();
}

#[test]
fn work_that_is_killed_or_stopped_is_finished_by_others_with_no_caller_and_no_stored_credential() {
    for (signal, name) in [(libc::SIGKILL, "killed-bad"), (libc::SIGTERM, "stopped")] {
        let site = Site::new(cluster_of(1));
        let (checker, gate) = (site.checker(&[]), hold(&site.cluster));
        let generator = site.generator(&[&checker], &[]);
        let id = site.caller(&[&generator]).start(name);
        await_running(&site.cluster, 1);
        for server in [generator, checker] {
            server.process.signal(signal);
            assert_eq!(server.process.wait().code, (signal == libc::SIGTERM).then_some(0));
        }
        for file in fs::read_dir(site.keeper.state_dir()).unwrap().map(|file| file.unwrap().path()) {
            assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).contains(crate::cli::CREDENTIAL));
        }

        let checker = site.checker(&[]);
        let generator = site.generator(&[&checker], &[]);
        gate.open();
        assert_right(name, &site.caller(&[&generator]).ended(&id));
        assert_eq!(runs(&site.cluster), once(&[name]));
        site.cluster.wait_until_empty();
    }
}

#[test]
fn replicas_that_wake_from_a_pause_disturb_nothing() {
    let site = Site::new(cluster_of(1));
    let (checker, gate) = (site.checker(&[]), hold(&site.cluster));
    let generator = site.generator(&[&checker], &[]);
    let id = site.caller(&[&generator]).start("paused");
    await_running(&site.cluster, 1);
    let sleepers = [generator, checker];
    sleepers.iter().for_each(|server| server.process.signal(libc::SIGSTOP));

    let checker = site.checker(&[]);
    let generator = site.generator(&[&checker], &[]);
    gate.open();
    let ended = site.caller(&[&generator]).ended(&id);
    assert_right("paused", &ended);
    site.cluster.wait_until_empty();

    // They find their Job deleted, and must not say so.
    sleepers.iter().for_each(|server| server.process.signal(libc::SIGCONT));
    assert_eq!(site.caller(&[&sleepers[0]]).ended(&id), ended);
    for server in sleepers {
        server.process.signal(libc::SIGTERM);
        server.process.wait().exits(0);
    }
    assert_eq!((site.caller(&[&generator]).ended(&id), runs(&site.cluster)), (ended, once(&["paused"])));
}

#[test]
fn a_run_that_went_with_its_checker_is_not_repeated_and_ends_the_reuse_of_an_earlier_pass() {
    let site = Site::new(cluster_of(1));
    let checker = site.checker(&[]);
    let generator = site.generator(&[&checker], &["--no-reuse"]);
    let caller = site.caller(&[&generator]);
    assert_right("same", &caller.ended(&caller.start("same")));
    let gate = hold(&site.cluster);
    let id = await_phase(&caller, &caller.start("same"), Phase::Running).id;
    // A second rider sees the phase only once the library has the run as submitted.
    caller.cancel(&await_phase(&caller, &caller.start("same"), Phase::Running).id);
    drop((generator, checker));
    site.cluster.kubectl(&["delete", "jobs", "--all"]);
    site.cluster.wait_until_empty();

    let checker = site.checker(&[]);
    let generator = site.generator(&[&checker], &["--trust-tags"]);
    let caller = site.caller(&[&generator]);
    assert_eq!(caller.ended(&id).verdict.unwrap().findings[0].code, "RUN_LOST");
    assert_eq!(runs(&site.cluster)["same"], 2);
    gate.open();
    assert_eq!([(); 2].map(|()| caller.ended(&caller.start("same")).reused), [false, true]);
}

#[test]
fn the_cap_holds_over_all_checkers_and_through_a_crash_and_serves_in_order() {
    let site = Site::new(cluster_of(3));
    let cap = ["--max-chips", "15"];
    let [first, second] = [site.checker(&cap), site.checker(&cap)];
    let generator = site.generator(&[&first, &second], &[]);
    let (caller, gate) = (site.caller(&[&generator]), hold(&site.cluster));
    let names = ["a", "b-bad", "c", "d"];
    let ids = names.map(|name| {
        let awaited = if name == "a" { Phase::Running } else { Phase::Queued };
        await_phase(&caller, &caller.start(name), awaited).id
    });
    let last = await_phase(&caller, &ids[3], Phase::Queued).progress.unwrap();
    assert_eq!(last.detail, "8 of 15 chips are in flight; runs ahead: 2");
    drop(first);
    gate.open();

    names.iter().zip(&ids).for_each(|(name, id)| assert_right(name, &caller.ended(id)));
    let mut order: Vec<_> = started(&site.cluster).iter().map(|pod| name_of(pod.object()).to_owned()).collect();
    order.dedup();
    assert_eq!((order, most_chips_at_once(&site.cluster)), (names.map(String::from).into(), CHIPS));

    let too_large = generator.client().derive(JOBSET, &[]).exits(3);
    assert_eq!(too_large.verdict().findings[0].code, "CHIP_CAP");
}

#[test]
fn the_command_line_waits_out_an_overload_and_skips_a_server_that_is_down() {
    let site = Site::new(cluster_of(1));
    let (checker, gate) = (site.checker(&[]), hold(&site.cluster));
    let generator = site.generator(&[&checker], &["--max-derivations", "1"]);
    site.caller(&[&generator]).start("first");
    let servers = processes::urls(&[&site.generator(&[&checker], &[]), &generator]);
    let client = generator.client().env("PREFLIGHT_SERVER", servers);

    client.derive(&job("free"), &["--level", "static"]).exits(0);
    let waiting = client.start_derive(&job("second"), &[]);
    eventually("the command says why it waits", || waiting.stderr().contains("--max-derivations"));
    gate.open();
    assert_right("second", &waiting.wait().exits(0).derivation());
}
