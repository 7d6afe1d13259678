//! Calls `Derive` from many callers at once, and prints how many calls passed each second.
//!
//! `load MANIFEST static|hardware CALLS CALLERS`. In the manifest, `{call}` becomes the call's number. The server is
//! named by `PREFLIGHT_SERVER`, `PREFLIGHT_TOKEN_FILE` and, for TLS, `PREFLIGHT_TLS_CA`.

use std::{env, error::Error, fs, path::Path, time::Instant};

use futures::{StreamExt, TryStreamExt, stream};
use preflight_proto::v1::{DeriveRequest, Level, Outcome};
use preflight_rpc::{Authority, Channel, Credentials, Token};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [manifest, level, calls, callers] = &arguments[..] else {
        return Err("usage: load MANIFEST static|hardware CALLS CALLERS".into());
    };
    let token = Token::read(Path::new(&env::var("PREFLIGHT_TOKEN_FILE")?))?;
    let authority = env::var_os("PREFLIGHT_TLS_CA").map(|file| Authority::read(Path::new(&file))).transpose()?;
    let credentials = Credentials { token, authority, allow_plaintext: false };
    let generator = Channel::remote(&env::var("PREFLIGHT_SERVER")?, &credentials)?.generator();
    let level = Level::from_str_name(&format!("LEVEL_{}", level.to_uppercase())).ok_or("no such level")?;
    let (manifest, calls) = (fs::read_to_string(manifest)?, calls.parse::<usize>()?);

    let (began, batch) = (Instant::now(), jiff::Timestamp::now().as_nanosecond());
    let call = async |number: usize| {
        let request = DeriveRequest {
            source_manifest: manifest.replace("{call}", &number.to_string()),
            request_id: format!("load-{batch}-{number}"),
            level: level.into(),
            ..DeriveRequest::default()
        };
        let sent = Instant::now();
        let derivation = generator.clone().derive(request).await?.into_inner().derivation.unwrap_or_default();
        match derivation.verdict.unwrap_or_default() {
            verdict if verdict.outcome() != Outcome::Pass => Err(Box::<dyn Error>::from(verdict.summary)),
            _ => Ok((sent.elapsed(), derivation.usage.unwrap_or_default().slice_runs)),
        }
    };
    let mut answers: Vec<_> = stream::iter(0..calls).map(call).buffer_unordered(callers.parse()?).try_collect().await?;
    let rate = calls as f64 / began.elapsed().as_secs_f64();
    answers.sort();
    let (median, slow) = (answers[calls / 2].0, answers[calls * 99 / 100].0);
    let runs: i32 = answers.iter().map(|(_, runs)| runs).sum();
    println!("{rate:.0} calls a second, median {median:.1?}, 99th percentile {slow:.1?}, {runs} slice runs");
    Ok(())
}
