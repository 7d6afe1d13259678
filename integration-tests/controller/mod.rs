//! The controller, under the rights that its overlay gives it, on a real API server with a stand-in for Kueue.

mod benchmarks;
mod budget;
mod gate;
mod kueue;
mod leaders;
mod observed;
mod rig;
mod watcher;

use std::{
    env,
    path::PathBuf,
    sync::{LazyLock, Mutex, PoisonError},
};

use preflight_testbed::skip;

use self::rig::{Plane, Rig};
use crate::support::{Preflight, assert_says, page};

type Path = (&'static str, fn(Rig<'_>));

/// Makes a test of each path, and the list of them all.
macro_rules! paths {
    ($($module:ident::$path:ident,)*) => {
        const PATHS: &[Path] = &[$((stringify!($path), $module::$path)),*];
        $(
            #[test]
            fn $path() {
                on_the_shared_plane($module::$path);
            }
        )*
    };
}

paths! {
    gate::a_job_that_takes_all_the_quota_is_tested_on_its_own_reservation,
    gate::the_preflights_pods_are_gone_before_the_job_is_admitted,
    gate::a_fresh_pass_admits_with_no_run_but_only_on_its_own_flavor,
    gate::a_workload_may_have_no_flavors_or_a_topology,
    gate::a_broken_job_is_rejected_with_cause_pod_node_and_line,
    gate::only_an_approved_recipe_rejects_and_no_model_is_called,
    gate::the_clusters_faults_are_retried_by_kueue_a_bounded_number_of_times,
    gate::what_cannot_or_need_not_be_tested_is_admitted_with_a_note,
    gate::our_own_faults_admit_with_a_note,
    gate::where_callers_are_reviewed_only_the_controller_may_use_a_reservation,
    gate::holding_has_a_hard_limit,
    gate::an_eviction_a_deletion_or_an_opt_out_ends_the_run,
    gate::identical_jobs_share_a_run_which_moves_when_its_job_is_evicted,
    gate::shadow_mode_only_records,
    leaders::a_standby_takes_over_the_run_of_a_leader_that_was_killed,
    leaders::a_leader_that_stalls_past_its_lease_stands_down,
    leaders::a_run_whose_job_left_while_no_controller_ran_is_ended,
    leaders::all_roles_in_one_process_survive_being_killed_in_mid_run,
    leaders::the_documented_bypass_works_with_the_controller_down,
    observed::a_decision_is_one_trace_and_feeds_the_dashboard_and_the_alerts,
    watcher::each_job_that_succeeds_is_derived_once_and_its_pass_admits_the_next,
    watcher::the_daily_budget_holds_across_restarts,
}

/// A controller answers for its whole cluster, so the tests that share one take turns.
fn on_the_shared_plane(path: fn(Rig<'_>)) {
    static PLANE: LazyLock<Mutex<Plane>> = LazyLock::new(|| Mutex::new(Plane::start("v1beta2", None)));
    path(Rig::new(&PLANE.lock().unwrap_or_else(PoisonError::into_inner)));
}

fn follow(plane: &Plane, paths: impl IntoIterator<Item = Path>) {
    for (name, path) in paths {
        println!("{name}");
        path(Rig::new(plane));
    }
}

#[test]
fn an_older_kueue_with_v1beta1_and_no_count_of_retries_is_gated_too() {
    let differs = |(name, _): &Path| ["topology", "retried", "rejected"].iter().any(|word| name.contains(word));
    follow(&Plane::start("v1beta1", None), PATHS.iter().copied().filter(differs));
}

#[test]
fn a_controller_that_cannot_work_is_refused_with_the_cause() {
    let refusal =
        |flags: &[&str]| Preflight::new().run(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat()).exits(2).stderr;
    assert_says(&refusal(&["--role", "controller"]), &["needs a cluster", "--context"]);
    assert_says(&refusal(&["--gate-hold-limit", "0"]), &["--gate-hold-limit", "from 1s"]);
    assert_says(&refusal(&["--daily-chip-hours", "NaN"]), &["--daily-chip-hours", "0 or more"]);
}

fn under_the_real_definitions(version: &'static str) {
    let Some(folder) = env::var_os("PREFLIGHT_TEST_CRDS").map(PathBuf::from) else {
        return skip::report("a folder of real CRDs in PREFLIGHT_TEST_CRDS");
    };
    follow(&Plane::start(version, Some(&folder)), PATHS.iter().copied());
}

#[test]
#[ignore = "slow"]
fn every_path_holds_under_the_real_definitions_of_v1beta1() {
    under_the_real_definitions("v1beta1");
}

#[test]
#[ignore = "slow"]
fn every_path_holds_under_the_real_definitions_of_v1beta2() {
    under_the_real_definitions("v1beta2");
}

/// The one code block of the controller's page that holds these words.
fn documented(words: &str) -> String {
    let text = page::read("docs/controller.md");
    let blocks: Vec<_> = page::blocks(&text).map(|(_, block)| block).filter(|block| block.contains(words)).collect();
    let [block] = blocks[..] else { panic!("docs/controller.md has {} blocks with {words:?}", blocks.len()) };
    block.to_owned()
}
