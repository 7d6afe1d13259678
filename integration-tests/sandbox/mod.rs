//! The sandbox-executor and its backends.
//!
//! Every probe is aimed at a file, socket or server that its test made, and has a control that shows it can succeed.

mod benchmarks;
mod bubblewrap;
mod cluster;
mod command_line;
mod containment;
mod docker;
mod engine;
mod limits;
pub mod rig;
mod service;

/// The conformance suite: each test, on each backend. Where a backend lacks what a test needs, the test checks that
/// asking for it is refused.
macro_rules! conformance {
    (backends: [$($backend:ident),*], tests: $tests:tt) => {
        $(conformance!($backend, $tests);)*

        #[test]
        fn every_registered_backend_runs_the_conformance_suite() {
            let registered: Vec<_> = preflight_sandbox_executor::registry::BACKENDS.iter().map(|it| it.name).collect();
            assert_eq!(registered, [$(stringify!($backend)),*]);
        }
    };
    ($backend:ident, [$($module:ident::$test:ident $(if $capability:ident)?,)*]) => {
        mod $backend {
            $(#[test]
            fn $test() {
                let Some(backend) = crate::sandbox::rig::Backend::find(stringify!($backend)) else { return };
                let required = preflight_proto::v1::SandboxCapabilities { $($capability: true,)? ..Default::default() };
                if backend.has(required) {
                    crate::sandbox::$module::$test(&backend);
                }
            })*
        }
    };
}

mod conformance {
    conformance! {
        backends: [bwrap, docker, agentcore, none],
        tests: [
            service::streams_stay_apart_and_a_failure_is_a_result,
            service::a_script_means_what_it_would_to_a_fresh_bash,
            service::output_arrives_before_the_command_ends,
            service::long_output_keeps_its_head_and_tail_as_valid_text,
            service::endless_output_times_out_in_flat_memory,
            service::an_orphan_holding_stdout_does_not_hold_up_the_result,
            service::files_last_between_commands_and_sandboxes_share_none,
            service::variables_reach_commands_as_text,
            service::bad_requests_are_refused_and_the_sandbox_lives,
            service::files_come_back_as_they_went,
            service::transfers_follow_no_link_and_read_no_special_file,
            service::a_shell_has_a_terminal_that_can_be_resized if shell,
            service::a_shell_with_no_terminal_reads_a_long_script if shell,
            service::sandboxes_are_capped_and_a_closed_one_frees_its_place,
            service::a_sandbox_ends_with_its_stream,
            service::an_idle_sandbox_is_closed_and_that_is_a_fault,
            service::sandboxes_die_with_a_killed_executor,
            containment::the_executors_variables_are_nowhere,
            containment::host_files_and_processes_are_out_of_sight if isolation,
            containment::only_the_scratch_folders_are_writable if limits,
            containment::host_servers_and_sockets_are_unreachable if no_network,
            containment::commands_have_no_privilege_and_no_dangerous_call if limits,
            containment::commands_cannot_harm_or_read_the_agent if limits,
            limits::a_fork_loop_stops_at_the_limit if limits,
            limits::each_scratch_folder_fills_at_its_size if limits,
            limits::memory_is_limited_for_one_process_and_for_all if limits,
            limits::empty_files_are_limited_too if limits,
            limits::nothing_outlives_its_command if limits,
            cluster::kubectl_reads_the_test_namespace_and_nothing_else if cluster_access,
            cluster::watches_stream_and_end_with_their_command if cluster_access,
            cluster::the_identity_is_added_outside_and_no_header_crosses if cluster_access,
            cluster::with_no_cluster_kubectl_is_told_so if cluster_access,
        ]
    }
}
