//! Prints how long each library command and call takes, on both stores, in a small library and in a large one.
//!
//! `BENCH_ENTRIES=100000 BENCH_DERIVATIONS=10000` size the large one, and the small one is a hundredth of that.

use std::{
    fs::File,
    io::{BufWriter, Write},
    time::{Duration, Instant},
};

use futures::future::join_all;
use preflight_proto::v1::*;
use preflight_rpc::convert;
use preflight_store::{Sqlite, Store, redis, sqlite};
use tokio::runtime::Runtime;

use super::{Preflight as User, Redis, archive, assert_says, on_redis};
use crate::support::{setting, testdata};

const RECIPE: &str = include_str!("harness.yaml");

/// A real derivation, whose manifest holds the launcher.
fn derivation() -> Derivation {
    User::new().derive(&testdata("maxtext-jobset.yaml"), &[]).exits(0).derivation()
}

/// Every word of the sample job is common among these, and none has them all. Manifests are cut to 2 kB.
fn entry(number: usize) -> Entry {
    let pick = |choices: &[&str], every: usize| choices[number / every % choices.len()].to_owned();
    let hash = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (name, fingerprint) = (format!("job-{number}-x"), format!("{hash:064x}"));
    let (accelerator, topology) =
        (pick(&["tpu-v5-lite-podslice", "tpu-v6e-slice"], 1), pick(&["4x4", "16x16", "8x16", "8x8"], 1));
    let features = [("recipe", "maxtext".to_owned()), ("model", pick(&["llama2-7b", "llama3-70b", "gemma2-9b"], 4))];
    Entry {
        source: format!("JobSet/{name}"),
        preflight: Some(Preflight { name, fingerprint, manifest: "#".repeat(2000), ..Default::default() }),
        shape: Some(Shape { accelerator, topology, ..Default::default() }),
        images: vec![format!(
            "registry.example/team-{}/maxtext@sha256:{:064x}",
            number % 50,
            hash % 997 * (hash % 991)
        )],
        features: features.map(|(key, value)| (key.to_owned(), value)).into(),
        runs: vec![run(0)],
        ..Default::default()
    }
}

fn run(number: usize) -> Run {
    let verdict = Verdict { outcome: Outcome::Pass.into(), level: Level::Hardware.into(), ..Default::default() };
    Run { id: format!("run-{number}"), verdict: Some(verdict), ..Default::default() }
}

fn note(number: usize) -> Note {
    Note { id: format!("note-{number}"), text: format!("Stub the tokenizer of model{number}."), ..Default::default() }
}

fn event(number: usize, derivation: usize) -> Event {
    Event {
        id: number.to_string(),
        derivation_id: format!("d{derivation}"),
        text: "x".repeat(500),
        ..Default::default()
    }
}

/// With a recipe and a note for every hundred entries, and an event for each derivation.
fn write_export(user: &User, entries: usize, derivations: usize, sample: &Derivation) {
    let record = |number| Record {
        derivation: Some(Derivation { id: format!("d{number}"), ..sample.clone() }),
        ..Default::default()
    };
    let recipe = |number| LearnedRecipe {
        subject: Some(RecipeSubject { program: format!("{number}.py"), ..Default::default() }),
        text: RECIPE.replace("NAME", &format!("recipe-{number}")),
        ..Default::default()
    };
    let few = entries.div_ceil(100).max(30);
    let items = (0..entries).map(|number| item::Item::Entry(entry(number)));
    let items = items
        .chain((0..few).flat_map(|number| [item::Item::Recipe(recipe(number)), item::Item::Note(note(number))]))
        .chain((0..derivations).map(|number| item::Item::Record(record(number))))
        .chain((0..derivations).map(|number| item::Item::Event(event(0, number))));
    let mut file = BufWriter::new(File::create(user.home().join("in.jsonl")).unwrap());
    let lines = archive(items.map(|item| Item { item: Some(item) }), entries + 2 * few + 2 * derivations);
    lines.for_each(|line| file.write_all(line.as_bytes()).unwrap());
    file.flush().unwrap();
}

/// What was timed, and the median of its rounds.
#[derive(Default)]
struct Times(Vec<(String, Duration)>);

impl Times {
    fn take(&mut self, name: &str, rounds: usize, mut work: impl FnMut(usize)) {
        let time = |round| {
            let began = Instant::now();
            work(round);
            began.elapsed()
        };
        let mut times: Vec<_> = (0..rounds).map(time).collect();
        self.0.push((name.to_owned(), *times.select_nth_unstable(rounds / 2).1));
    }

    /// `#` in a command stands for the round.
    fn commands(&mut self, user: &User, rounds: usize, commands: &[(&str, &str)]) {
        for (command, expected) in commands {
            self.take(command, rounds, |round| {
                let command = command.replace('#', &round.to_string());
                let output = user.command(&command.split(' ').collect::<Vec<_>>()).output().unwrap();
                let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
                assert!(output.status.success(), "{command}: {shown}");
                assert_says(&shown, &[expected]);
            });
        }
    }

    fn calls(&mut self, user: &User, sample: &Derivation) {
        let (server, runtime) = (user.serve(&["--role", "library"]), Runtime::new().unwrap());
        let mut library = server.channel().library();
        macro_rules! time {
            ($($name:literal $call:ident($round:pat => $request:expr);)*) => {$(
                self.take($name, 15, |$round| drop(runtime.block_on(library.$call($request)).expect($name)));
            )*};
        }
        let search = |query: &str| ListEntriesRequest { query: query.into(), page_size: 20, ..Default::default() };
        let by_fingerprint =
            |round| get_entry_request::Key::Fingerprint(entry(round + 20).preflight.unwrap().fingerprint);
        let lease = Some(Lease { holder: "me".into(), duration: Some(convert::duration(Duration::from_hours(1))) });
        let derivation = |round, state: State| {
            Some(Derivation {
                id: format!("new{round}"),
                state: state.into(),
                end_time: Some(convert::now()),
                ..sample.clone()
            })
        };
        let flight = |round| {
            let [name, derivation_id, fingerprint] = ["run", "rider", "print"].map(|kind| format!("{kind}{round}"));
            Flight { name, derivation_id, fingerprint, ..Default::default() }
        };
        let recipe = |round| format!("recipe-{}", round + 10);
        let text = |round| RECIPE.replace("NAME", &recipe(round)) + "\n";
        time! {
            "GetEntry" get_entry(round => GetEntryRequest { key: Some(by_fingerprint(round)) });
            "ListEntries" list_entries(_ => search(""));
            "ListEntries, a rare word" list_entries(_ => search("job-77-x"));
            "ListEntries, common words" list_entries(_ => search("maxtext llama2-7b 16x16"));
            "ListEntries, common words that never meet" list_entries(_ => search("tpu-v5-lite-podslice 16x16 maxtext"));
            "ListShapes" list_shapes(_ => ListShapesRequest {});
            "RecordRun" record_run(round => RecordRunRequest { entry: Some(entry(round + 20)), run: Some(run(1)), learn: None });
            "DeleteEntry" delete_entry(round => DeleteEntryRequest { name: format!("job-{}-x", round + 20) });
            "OpenDerivation" open_derivation(round => OpenDerivationRequest {
                derivation: derivation(round, State::Running), lease: lease.clone(), ..Default::default()
            });
            "FlagCancellation" flag_cancellation(round => FlagCancellationRequest { id: format!("new{round}") });
            "SaveDerivation" save_derivation(round => SaveDerivationRequest {
                derivation: derivation(round, State::Succeeded), lease: lease.clone()
            });
            "LoadDerivation" load_derivation(round => LoadDerivationRequest {
                key: Some(load_derivation_request::Key::Id(format!("new{round}")))
            });
            "ScanDerivations" scan_derivations(_ => ScanDerivationsRequest::default());
            "ClaimDerivation" claim_derivation(_ => ClaimDerivationRequest { lease: lease.clone() });
            "BoardFlight" board_flight(round => BoardFlightRequest {
                offer: Some(flight(round)), key: "key".into(), lease: lease.clone(), ..Default::default()
            });
            "ClaimChips" claim_chips(round => ClaimChipsRequest {
                name: flight(round).name, chips: 4, cap: 16, lifetime: lease.as_ref().unwrap().duration
            });
            "SaveFlight" save_flight(round => SaveFlightRequest {
                name: flight(round).name, lease: lease.clone(), report: Some(FlightReport::default())
            });
            "LeaveFlights" leave_flights(round => LeaveFlightsRequest {
                derivation_id: flight(round).derivation_id, lease: lease.clone(), ..Default::default()
            });
            "GetRecipe" get_recipe(round => GetRecipeRequest { key: Some(get_recipe_request::Key::Name(recipe(round))) });
            "ListRecipes" list_recipes(_ => ListRecipesRequest { page_size: 20, ..Default::default() });
            "UpdateRecipe" update_recipe(round => UpdateRecipeRequest {
                name: recipe(round), text: text(round), ..Default::default()
            });
            "ApproveRecipe" approve_recipe(round => ApproveRecipeRequest { name: recipe(round), text: text(round) });
            "DeleteRecipe" delete_recipe(round => DeleteRecipeRequest { name: recipe(round) });
            "AddNote" add_note(round => AddNoteRequest { note: Some(note(usize::MAX - round)) });
            "SearchNotes" search_notes(_ => SearchNotesRequest { query: "stub model7".into(), limit: 20 });
            "DeleteNote" delete_note(round => DeleteNoteRequest { id: note(usize::MAX - round).id });
            "AppendEvent" append_event(round => AppendEventRequest { event: Some(event(round + 1, 7)) });
            "ListEvents" list_events(_ => ListEventsRequest { derivation_id: "d7".into(), ..Default::default() });
            "SwapSlot" swap_slot(round => SwapSlotRequest { key: format!("k{round}"), value: Some(vec![0; 500]), ..Default::default() });
            "GetSlot" get_slot(round => GetSlotRequest { key: format!("k{round}") });
            "ListSlots" list_slots(_ => ListSlotsRequest::default());
        }
    }
}

fn measure(user: &User, entries: usize, derivations: usize, sample: &Derivation) -> Times {
    let mut times = Times::default();
    write_export(user, entries, derivations, sample);
    user.file("job.yaml", testdata("maxtext-jobset.yaml"));
    let whole = [
        ("library import in.jsonl", "preflight"),
        ("library export out.jsonl", "exported"),
        ("library list", "job-0-x"),
    ];
    times.commands(user, 1, &whole);
    let commands = [
        ("lookup job.yaml", "near"),
        ("library list --limit 20", "job-"),
        ("library search job-77-x", "job-77-x"),
        ("library search maxtext 16x16 --limit 20", "16x16"),
        ("library show job-#-x", "Fingerprint"),
        ("library rm job-#-x", "removed"),
        ("library recipes show recipe-#", "recipe-"),
        ("library approve recipe-#", "recipe-"),
        ("library notes search model7", "model7"),
        ("derivations list --limit 20", "imported"),
        ("derivations show d7", "d7"),
        ("derivations events d7", "xxx"),
        ("derive job.yaml", "static"),
    ];
    times.commands(user, 5, &commands);
    times.calls(user, sample);
    times
}

#[test]
#[ignore = "slow"]
fn every_command_and_call_on_both_stores_at_both_sizes() {
    let (entries, derivations) = (setting("BENCH_ENTRIES", 1000usize), setting("BENCH_DERIVATIONS", 200usize));
    let (entries, derivations) = ([(entries / 100).max(100), entries], [(derivations / 100).max(50), derivations]);
    let sample = derivation();
    for store in ["SQLite", "Redis"] {
        let [small, large] = [0, 1].map(|size| {
            let redis = (store == "Redis").then(Redis::start);
            measure(&redis.as_ref().map_or_else(User::new, on_redis), entries[size], derivations[size], &sample)
        });
        println!("{store}, with {entries:?} entries and {derivations:?} derivations");
        for ((name, small), (_, large)) in small.0.into_iter().zip(large.0) {
            println!("  {name:44} {small:>9.2?} {large:>9.2?} {:6.1}x", large.div_duration_f64(small));
        }
    }
}

/// Each caller starts a derivation and ends it, over and over. The earliest are dropped as they go.
/// The stores run in this process, so only a test built with `--release` gives a figure to quote.
#[test]
#[ignore = "slow"]
fn durable_writes_of_derivations_from_many_callers() {
    let (callers, writes) = (setting("BENCH_CALLERS", 64usize), setting("BENCH_WRITES", 2000usize));
    let (sample, user, server) = (&derivation(), User::new(), Redis::start());
    let retention = preflight_store::Retention { derivations: (writes / 8) as u32, grace: Duration::ZERO };
    let address = redis::Address { url: server.url(), ..Default::default() };
    let timeout = preflight_testbed::process::PATIENCE;
    let stores: [(&str, &dyn Store); 2] = [
        ("SQLite", &Sqlite::open_with(&user.state_dir(), sqlite::Options { retention, serving: true }).unwrap()),
        ("Redis", &redis::Redis::open(&address, redis::Options { retention, timeout }).unwrap()),
    ];
    let (runtime, turns) = (Runtime::new().unwrap(), writes / 2 / callers);
    for (name, store) in stores {
        let caller = async |caller| {
            for turn in 0..turns {
                let (id, create_time) = (format!("{turn:08}-{caller}"), Some(convert::now()));
                let derivation = Derivation { id, create_time, state: State::Running.into(), ..sample.clone() };
                let mut stored =
                    store.insert_record(Record { derivation: Some(derivation), ..Default::default() }).await.unwrap();
                preflight_rpc::ending::close(stored.record.derivation.as_mut().unwrap(), State::Succeeded);
                assert!(store.replace_record(stored).await.unwrap());
            }
        };
        let began = Instant::now();
        runtime.block_on(join_all((0..callers).map(caller)));
        let rate = (2 * turns * callers) as f64 / began.elapsed().as_secs_f64();
        let build = if cfg!(debug_assertions) { ", unoptimized" } else { "" };
        println!("{name}: {rate:.0} writes a second from {callers} callers{build}");
    }
}
