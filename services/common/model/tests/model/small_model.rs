//! The loop against a real server.

use preflight_model::{Limits, Spent, Step, Tools};
use preflight_testbed::llama;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::rig::{Run, load};

#[derive(Deserialize, JsonSchema)]
struct Verdict {
    success: bool,
}

#[tokio::test]
#[ignore = "slow"]
async fn a_real_server_takes_the_tools_and_their_results_until_the_budget_is_spent() {
    let server = llama::Llama::start();
    let model = load(&server.flags(), &[]).unwrap().unwrap().checker("d");
    let tools = Tools::<()>::default().with("report_verdict", "Gives the verdict.", async |Verdict { success }| {
        Ok(Step::Continue(format!("Noted: {success}. Look again.").into()))
    });
    let run = Run::within(Limits { model_calls: 2, ..Limits::default() });

    let outcome = run.agent(&*model).run("You review runs.", "Log: out of memory. Give the verdict.", &tools).await;

    assert_eq!(outcome, Err(Spent::ModelCalls.into()));
    assert!(run.results()[0].content.starts_with("Noted"), "{:?}", run.events());
    assert!(run.tokens().0 > 100 && run.tokens().1 > 10, "{:?}", run.tokens());
}
