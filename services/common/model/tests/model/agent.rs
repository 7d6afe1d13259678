//! The loop and its budget.

use std::{sync::Mutex, time::Duration};

use async_trait::async_trait;
use preflight_model::{
    Budget, Conversation, Event, Limits, Model, ModelError, NoArguments, Price, Reply, Script, Spending, Spent, Step,
    Stop, Tokens, Tools,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::rig::{Run, call, done, note, script};

/// A script that keeps what it was last shown, and has a price.
struct Metered {
    script: Script,
    price: Option<Price>,
    tokens: Tokens,
    shown: Mutex<Conversation>,
}

impl Metered {
    /// Each call costs 30 cents.
    fn new(script: Script) -> Self {
        let (price, tokens) = (Price { input: 2.0, output: 10.0 }, Tokens { input: 100_000, output: 10_000 });
        Self { script, price: Some(price), tokens, shown: Mutex::default() }
    }
}

#[async_trait]
impl Model for Metered {
    async fn reply(&self, conversation: &Conversation) -> Result<Reply, ModelError> {
        *self.shown.lock().unwrap() = conversation.clone();
        Ok(Reply { tokens: self.tokens, ..self.script.reply(conversation).await? })
    }

    fn name(&self) -> String {
        "metered".into()
    }

    fn price(&self) -> Option<Price> {
        self.price
    }
}

fn endless() -> Script {
    script(&[&[note("again")][..]; 50])
}

#[tokio::test(start_paused = true)]
async fn calls_run_in_order_and_none_after_the_one_that_ends_the_loop() {
    let run = Run::default();
    run.with(&script(&[&[note("the slower"), note("fast"), done(), note("late")]])).await.unwrap();
    assert_eq!(run.notes(), ["the slower", "fast"]);
}

#[tokio::test]
async fn the_observer_gets_every_prompt_reply_call_and_result() {
    let run = Run::default();
    run.with(&script(&[&[json!({"text": "It passed."})], &[note("a")], &[done()]])).await.unwrap();
    let kind = |event: &Event| match event {
        Event::System { .. } => "system",
        Event::Prompt { .. } => "prompt",
        Event::Reply { .. } => "reply",
        Event::ToolCall(_) => "tool_call",
        Event::ToolResult(_) => "tool_result",
    };
    let kinds: Vec<_> = run.events().iter().map(kind).collect();
    let expected = "system prompt reply prompt reply tool_call tool_result reply tool_call tool_result";
    assert_eq!(kinds, expected.split(' ').collect::<Vec<_>>());
    std::assert_matches!(&run.events()[3], Event::Prompt { text } if text.starts_with("Continue."));
}

#[tokio::test]
async fn mistakes_go_back_to_the_model_and_run_nothing() {
    let mistakes = [
        call("kubectl", json!({})),
        call("note", json!({"text": 3})),
        call("note", json!({})),
        call("done", json!([])),
    ];
    let run = Run::default();
    run.with(&script(&[&mistakes, &[done()]])).await.unwrap();
    let errors: Vec<_> = run.results().into_iter().filter(|one| one.is_error).map(|one| one.content).collect();
    let expected = [
        "there is no tool named \"kubectl\"; the tools are note, hang, done",
        "bad arguments: text: invalid type: integer `3`, expected a string",
        "bad arguments: missing field `text`",
        "bad arguments: expected one whole JSON object",
    ];
    assert_eq!((errors, run.notes()), (expected.map(String::from).into(), vec![]));
}

#[tokio::test]
async fn only_talk_that_goes_on_after_three_nudges_in_a_row_ends_the_loop() {
    let talk: &[_] = &[json!({"text": "All is well."})];
    assert_eq!(Run::default().with(&script(&[talk, talk, talk, talk, &[done()]])).await, Err(Stop::Silent));
    assert_eq!(Run::default().with(&script(&[talk, talk, talk, &[note("a")], talk, &[done()]])).await, Ok(()));
}

#[tokio::test]
async fn credentials_reach_neither_the_model_nor_the_observer() {
    let secret = "hf_a1B2c3D4e5F6g7H8i9J0k1L2";
    let tools = Tools::default()
        .with("read", "", async |NoArguments {}| Ok(Step::Continue(json!({"log": [format!("a\n{secret}")]}))))
        .with("fail", "", async |NoArguments {}| Err(format!("bad {secret}")))
        .with("done", "", async |NoArguments {}| Ok(Step::Finish((), secret.into())));
    let last = [json!({"text": secret}), call("done", json!({"why": secret}))];
    let model = Metered::new(script(&[&[call("read", json!({})), call("fail", json!({}))], &last]));
    let run = Run::default();
    run.agent(&model).run(secret, &format!("export HF_TOKEN={secret}"), &tools).await.unwrap();
    for (seen, places) in [(format!("{:?}", model.shown), 4), (format!("{:?}", run.events()), 7)] {
        assert_eq!((seen.contains(secret), seen.matches("REDACTED").count()), (false, places), "{seen}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_never_stops_is_stopped_at_exactly_its_calls() {
    let run = Run::default();
    assert_eq!(run.with(&endless()).await, Err(Spent::ModelCalls.into()));
    assert_eq!((run.budget.spent().model_calls, run.notes().len()), (40, 40));
}

#[tokio::test(start_paused = true)]
async fn no_call_is_made_once_the_money_is_spent() {
    let run = Run::within(Limits { cost_usd: Some(1.0), ..Limits::default() });
    assert_eq!(run.with(&Metered::new(endless())).await, Err(Spent::Cost.into()));
    assert_eq!((run.budget.spent().model_calls, format!("{:.6}", run.budget.spent().cost_usd)), (4, "1.200000".into()));
}

#[tokio::test]
async fn a_cost_that_cannot_be_counted_stops_the_loop() {
    let unpriced = Metered { price: None, ..Metered::new(endless()) };
    let uncounted = Metered { tokens: Tokens::default(), ..Metered::new(endless()) };
    for (model, calls) in [(unpriced, 0), (uncounted, 1)] {
        let run = Run::within(Limits { cost_usd: Some(1.0), ..Limits::default() });
        assert_eq!((run.with(&model).await, run.budget.spent().model_calls), (Err(Spent::Unpriced.into()), calls));
    }
}

#[tokio::test(start_paused = true)]
async fn the_wall_clock_cuts_a_tool_short_and_allows_no_further_call() {
    let (run, start) = (Run::default(), Instant::now());
    assert_eq!(run.with(&script(&[&[call("hang", json!({}))]])).await, Err(Spent::Wallclock.into()));
    assert_eq!(start.elapsed(), Duration::from_hours(2));
    assert_eq!(run.with(&endless()).await, Err(Spent::Wallclock.into()));
    assert_eq!((run.budget.spent().model_calls, run.budget.check_slice_run()), (1, Err(Spent::Wallclock)));
}

#[tokio::test(start_paused = true)]
async fn cancelling_cuts_a_tool_short_and_allows_no_further_call() {
    let (run, model) = (Run::default(), script(&[&[call("hang", json!({})), note("late")]]));
    let cancel = async {
        sleep(Duration::from_secs(5)).await;
        run.cancel.cancel();
    };
    assert_eq!(tokio::join!(run.with(&model), cancel).0, Err(Stop::Cancelled));
    assert_eq!(run.with(&endless()).await, Err(Stop::Cancelled));
    assert_eq!((run.budget.spent().model_calls, run.notes().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn one_budget_covers_two_agents_that_share_only_plain_data() {
    let generator = Run::within(Limits { model_calls: 5, ..Limits::default() });
    generator.with(&script(&[&[note("a")], &[done()]])).await.unwrap();
    sleep(Duration::from_hours(1)).await;

    let sent = generator.budget.remaining();
    assert!(sent.wallclock <= Duration::from_hours(1));
    let checker = Run::within(Limits::default().min(sent));
    assert_eq!(checker.with(&endless()).await, Err(Spent::ModelCalls.into()));

    generator.budget.add(checker.budget.spent());
    assert_eq!(generator.with(&endless()).await, Err(Spent::ModelCalls.into()));
    assert_eq!((generator.budget.spent().model_calls, checker.notes().len()), (5, 3));
}

#[test]
fn a_slice_is_taken_only_with_a_run_left_and_a_call_to_review_it() {
    let after = |spending| {
        let budget = Budget::new(Limits::default());
        budget.add(spending);
        (budget.check_slice_run(), budget.check_model_call())
    };
    assert_eq!(after(Spending { slice_runs: 2, model_calls: 39, ..Spending::default() }), (Ok(()), Ok(())));
    assert_eq!(after(Spending { slice_runs: 3, ..Spending::default() }), (Err(Spent::SliceRuns), Ok(())));
    assert_eq!(after(Spending { model_calls: 40, ..Spending::default() }).0, Err(Spent::ModelCalls));
}
