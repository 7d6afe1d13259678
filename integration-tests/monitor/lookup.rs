//! `lookup`, for a job with no exact match.

use preflight_proto::v1::LookupResponse;

use super::*;

#[test]
fn the_nearest_preflights_come_first_and_each_says_what_differs() {
    let cluster = crate::cli::cluster_with("2x2");
    let preflight = Preflight::new().on(&cluster);
    let with_flags = |job: String| {
        job.replace(r#""name":"main","#, r#""name":"main","env":[{"name":"XLA_FLAGS","value":"--fast"}],"#)
    };
    let stored = [
        one_host_job("gemma", "remat_policy=minimal"),
        one_host_job("llama", "remat_policy=full"),
        with_flags(one_host_job("gemma", "remat_policy=none")),
    ];
    let [near, other_model, further] = stored.map(|job| preflight.derive(&job, &[]).exits(0).derivation().stored_name);
    let look_up = |job: &str| {
        let found = preflight.run_with_input(&["lookup", "-", "-o", "json"], job).exits(0).stdout;
        let matches = serde_json::from_str::<LookupResponse>(&found).unwrap().matches.into_iter();
        matches
            .map(|it| format!("{}: {}", it.entry.unwrap().preflight.unwrap().name, it.differences.join(" | ")))
            .collect::<Vec<_>>()
    };

    let job = one_host_job("gemma", "remat_policy=full");
    assert_eq!(
        look_up(&job),
        [
            format!("{near}: remat_policy is minimal; the job has full"),
            format!(
                "{further}: remat_policy is none; the job has full | variable XLA_FLAGS is --fast; the job has none"
            ),
            format!("{other_model}: model_name is llama; the job has gemma"),
        ]
    );
    let unknown = look_up(&job.replace("MaxText.train", "lab.fit"));
    assert_says(&unknown[0], &["program is MaxText.train; the job has lab.fit", "no preflight of its own"]);
}
