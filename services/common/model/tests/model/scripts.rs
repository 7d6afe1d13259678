//! Replaying and recording transcripts.

use std::{fs, os::unix::fs::PermissionsExt};

use preflight_model::{Conversation, Model, ModelError, Script, Stop};
use serde_json::json;

use crate::{
    openai::calling,
    rig::{Run, done, lines, load, note, script},
    server::Server,
};

async fn next(model: Box<dyn Model>) -> String {
    model.reply(&Conversation::default()).await.unwrap().text
}

#[tokio::test]
async fn each_derivation_starts_its_scripts_anew_and_its_reviews_go_on() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, lines(&[&[json!({"text": "1"})], &[json!({"text": "2"})]])).unwrap();
    let path = file.path().display();
    let models = load(&format!("--generator-script {path} --checker-script {path}"), &[]).unwrap().unwrap();
    assert_eq!([next(models.generator("a")).await, next(models.generator("b")).await], ["1", "1"]);
    let reviews =
        [next(models.checker("a")).await, next(models.checker("b")).await, next(models.clone().checker("a")).await];
    assert_eq!(reviews, ["1", "1", "2"]);
}

#[tokio::test]
async fn an_exhausted_script_is_an_error_of_its_own() {
    let exhausted = ModelError::ScriptExhausted { script: "test".into(), replies: 1 };
    assert_eq!(Run::default().with(&script(&[&[note("a")]])).await, Err(Stop::Model(exhausted)));
}

#[tokio::test]
async fn comments_requests_and_streamed_pieces_are_skipped_however_the_file_was_saved() {
    let piece = json!({"Content": {"parts": [{"text": "Wh"}]}, "Partial": true});
    let whole = json!({"Content": {"role": "model", "parts": [{"text": "Hm", "thought": true}, {"text": "Whole"}]},
                       "TurnComplete": true, "FinishReason": "STOP", "UsageMetadata": null});
    let text =
        format!("\u{feff}# A comment\r\n\r\n  {}\r\n", json!({"request": {"any": 1}, "responses": [piece, whole]}));
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(next(Box::new(Script::load(file.path()).unwrap())).await, "Whole");
    }
}

#[test]
fn a_bad_script_is_refused_with_its_line() {
    for (text, expected) in [
        ("# only a comment\n".into(), "it holds no replies"),
        (lines(&[&[done()]]) + "\n{\"responses\": [", "line 3: EOF while parsing a list at column 15"),
        ("{\"response\": []}".into(), "line 1: missing field `responses`"),
        ("{\"responses\": []}".into(), "line 1: no response has `Content`"),
        (lines(&[&[json!({"function_call": {}})]]), "line 1: a part has neither `text` nor `functionCall`"),
        ("x".repeat((16 << 20) + 1), "line 1: it is longer than 16 MiB"),
    ] {
        let message = Script::parse("s.jsonl", &text).unwrap_err().to_string();
        assert!(message.starts_with(&format!("cannot replay s.jsonl: {expected}")), "{message}");
    }
}

#[tokio::test]
async fn a_recording_replays_the_conversation_and_holds_no_credential() {
    let server = Server::start([calling("note", r#"{"text": "HF_TOKEN=abc123"}"#), calling("done", "{}")]).await;
    let folder = tempfile::tempdir().unwrap();
    let recordings = folder.path().join("new");
    let flags = format!("--provider openai --model m --model-base-url {}", server.url);
    let models = load(&format!("{flags} --record-scripts {}", recordings.display()), &[]).unwrap().unwrap();
    let live = Run::default();
    live.with(&*models.generator("../d-1")).await.unwrap();

    let path = recordings.join("___d-1.generator.jsonl");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let replay = Run::default();
    replay.with(&Script::load(&path).unwrap()).await.unwrap();
    assert_eq!((replay.notes(), replay.budget.spent()), (vec!["HF_TOKEN=REDACTED".into()], live.budget.spent()));
}
