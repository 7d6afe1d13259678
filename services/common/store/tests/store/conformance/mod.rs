//! What every store must do. Each case is given an empty store with [`RETENTION`].

pub mod agents;
pub mod entries;
pub mod items;
pub mod records;
pub mod slots;

use std::time::Duration;

use preflight_store::Retention;

pub const RETENTION: Retention = Retention { derivations: 4, grace: Duration::from_hours(1) };

/// Hands every case to another macro.
macro_rules! cases {
    ($then:ident!($open:expr)) => {
        $then! {
            $open;
            agents::a_subject_has_one_recipe_which_changes_only_from_what_was_read,
            agents::notes_are_ranked_and_a_query_is_only_words,
            agents::events_keep_their_order_and_their_derivation,
            entries::only_a_hardware_pass_enters,
            entries::a_second_preflight_never_overwrites_a_first,
            entries::names_are_slugs,
            entries::runs_are_kept_once_by_time_and_bounded,
            entries::search_needs_every_word_and_takes_it_as_text,
            entries::pages_hold_still_while_entries_are_added,
            entries::a_removed_entry_leaves_no_trace,
            entries::shapes_are_listed_once,
            entries::rival_runs_are_all_kept,
            entries::a_search_reaches_past_any_number_of_near_misses,
            entries::the_first_pass_replaces_what_a_file_claimed,
            entries::imported_runs_never_push_out_own_ones,
            items::items_come_back_whole_and_in_order_and_are_added_once,
            items::an_added_entry_yields_a_taken_name_and_large_ones_come_few_at_a_time,
            records::a_request_id_has_one_record,
            records::a_repeat_is_stored_only_with_a_bulk_that_is_there_and_under_new_ids,
            records::one_of_rival_replacements_wins,
            records::lapsed_leases_are_found_until_they_are_renewed_or_end,
            records::the_earliest_ended_go_with_their_events_and_nothing_else_does,
            records::none_goes_before_its_caller_could_fetch_it,
            records::imported_history_takes_its_place_in_time_and_answers_no_request,
            slots::a_slot_changes_only_from_the_revision_that_was_read,
            slots::slots_are_listed_by_a_prefix_that_is_only_text,
            slots::a_slot_ends_with_its_lifetime,
        }
    };
}

/// A test for each case, given a function that returns a store and whatever keeps it alive.
macro_rules! separately {
    ($open:expr; $($group:ident::$case:ident,)*) => {$(
        #[tokio::test]
        async fn $case() {
            let (store, _alive) = $open();
            crate::conformance::$group::$case(&store).await;
        }
    )*};
}

/// One case after another, given a function that returns a store.
macro_rules! in_turn {
    ($open:expr; $($group:ident::$case:ident,)*) => {$(
        println!("{}", stringify!($case));
        crate::conformance::$group::$case(&$open()).await;
    )*};
}
