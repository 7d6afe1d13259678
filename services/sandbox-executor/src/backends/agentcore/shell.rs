//! The interactive shell. AWS gives a bash on a terminal; one typed line hands that terminal to the helper.

use std::{pin::pin, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use preflight_aws::agentcore::{Incoming, Outgoing};
use preflight_proto::v1::SandboxWindow;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    Fault,
    channel::{Channel, Staged},
};
use crate::backend::{Ending, Input, Output, Shell, Watcher};

const START_TIMEOUT: Duration = Duration::from_secs(180);
/// AWS answers each heartbeat, so a connection this silent is dead.
const READ_TIMEOUT: Duration = Duration::from_secs(900);
const HEARTBEAT: Duration = Duration::from_secs(30);
/// AWS allows 250 messages a second.
const PACE: Duration = Duration::from_millis(5);
/// As base64, it still fits in a message.
const INPUT_BYTES: usize = 32 << 10;
const KILLED: i32 = 137;

type AwsError = preflight_aws::Error;

pub async fn run(channel: &Channel, shell: Shell, watcher: Watcher) -> Result<Ending, Fault> {
    let request = json!({ "do": "shell", "env": shell.env, "terminal": shell.window.is_some() });
    let staged = channel.stage(&request, &[], 0).await?;
    let (sink, stream) = channel.session.shell(&staged.name).await?;
    converse(sink, stream, &staged, shell, watcher).await
}

async fn converse(
    sink: impl Sink<Outgoing, Error = AwsError>,
    stream: impl Stream<Item = Result<Incoming, AwsError>>,
    staged: &Staged,
    mut shell: Shell,
    watcher: Watcher,
) -> Result<Ending, Fault> {
    let (mut sink, mut stream) = (pin!(sink), pin!(stream));
    let talking = async {
        if let Some(window) = shell.window {
            sink.send(resize(window)).await?;
        }
        sink.send(Outgoing::Input(format!("stty raw -echo; {}\n", staged.command).into())).await?;
        let started = async {
            let mut marker = Marker::new(&staged.name);
            loop {
                match receive(&mut stream).await? {
                    Incoming::Output(data) => match marker.find(&data) {
                        Some(end) => return Ok(data.slice(end..)),
                        None => continue,
                    },
                    Incoming::Exited(code) => {
                        return Err(Fault::Session(format!("its shell exited at once, with {code}")));
                    }
                    Incoming::Other => {}
                }
            }
        };
        let first = timeout(START_TIMEOUT, started).await.map_err(|_| Fault::Stalled)??;

        let showing = async {
            let mut incoming = Incoming::Output(first);
            loop {
                match incoming {
                    Incoming::Output(data) if !data.is_empty() => drop(watcher.output.send(Output::Stdout(data)).await),
                    Incoming::Exited(code) => return Ok(Ending::Exited(code)),
                    _ => {}
                }
                incoming = receive(&mut stream).await?;
            }
        };
        // A write fails only once the connection has ended, and what was read before that says how.
        let typing = async {
            loop {
                let messages = tokio::select! {
                    Some(input) = shell.input.recv() => messages(input, shell.window.is_some()),
                    () = sleep(HEARTBEAT) => vec![Outgoing::Heartbeat],
                };
                for message in messages {
                    if sink.send(message).await.is_err() {
                        return std::future::pending().await;
                    }
                    sleep(PACE).await;
                }
            }
        };
        tokio::select! { biased; ending = showing => ending, never = typing => never }
    };
    let Some(ending) = watcher.kill.run_until_cancelled(talking).await else {
        sink.send(Outgoing::Close).await?;
        return Ok(Ending::Exited(KILLED));
    };
    ending
}

async fn receive(stream: &mut (impl Stream<Item = Result<Incoming, AwsError>> + Unpin)) -> Result<Incoming, Fault> {
    Ok(timeout(READ_TIMEOUT, stream.next()).await.map_err(|_| Fault::Stalled)?.ok_or(Fault::ShellClosed)??)
}

fn resize(window: SandboxWindow) -> Outgoing {
    Outgoing::Resize { width: window.columns, height: window.rows }
}

/// With no terminal, the helper reads lines of base64, and an empty one ends the input.
fn messages(input: Input, terminal: bool) -> Vec<Outgoing> {
    let keys = |data: &[u8]| {
        if terminal { Bytes::copy_from_slice(data) } else { (BASE64_STANDARD.encode(data) + "\n").into() }
    };
    match input {
        Input::Resize(window) => vec![resize(window)],
        Input::Data(data) if data.is_empty() => vec![Outgoing::Input(if terminal { "\x04" } else { "\n" }.into())],
        Input::Data(data) => data.chunks(INPUT_BYTES).map(|data| Outgoing::Input(keys(data))).collect(),
    }
}

/// Finds the line that holds a name and nothing else. The echo of the typed command holds the name too.
struct Marker<'a> {
    name: &'a [u8],
    /// No more of the current line than could tell it from the name.
    line: Vec<u8>,
}

impl<'a> Marker<'a> {
    fn new(name: &'a str) -> Self {
        Self { name: name.as_bytes(), line: Vec::new() }
    }

    /// Where that line ends, if in this output.
    fn find(&mut self, output: &[u8]) -> Option<usize> {
        for (index, &byte) in output.iter().enumerate() {
            match byte {
                b'\n' if self.line == self.name => return Some(index + 1),
                b'\n' => self.line.clear(),
                b'\r' => {}
                _ if self.line.len() <= self.name.len() => self.line.push(byte),
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use futures::{channel::mpsc::unbounded, stream};
    use preflight_aws::Cause;
    use tokio::sync::mpsc;
    use tokio_util::sync::CancellationToken;

    use super::*;

    fn output(text: &'static str) -> Result<Incoming, AwsError> {
        Ok(Incoming::Output(text.into()))
    }

    fn broken() -> AwsError {
        AwsError { operation: "shell", cause: Cause::Lost("reset".into()) }
    }

    /// How it ended, what was shown, and how many messages were sent. The user has typed ahead.
    async fn play(script: impl Stream<Item = Result<Incoming, AwsError>>) -> (Result<Ending, Fault>, String, usize) {
        let ((sink, sent), (typed, input), (output, mut screen)) = (unbounded(), mpsc::channel(1), mpsc::channel(9));
        typed.send(Input::Data("ls\n".into())).await.unwrap();
        let staged = Staged { name: "name".into(), command: "serve name".into() };
        let shell = Shell { window: None, env: Default::default(), input };
        let watcher = Watcher { output, kill: CancellationToken::new() };
        let ending = converse(sink.sink_map_err(|_| broken()), script, &staged, shell, watcher).await;
        let mut shown = String::new();
        while let Some(Output::Stdout(data)) = screen.recv().await {
            shown += str::from_utf8(&data).unwrap();
        }
        (ending, shown, sent.count().await)
    }

    #[tokio::test]
    async fn only_what_follows_the_line_equal_to_the_marker_is_shown() {
        let noise = ["\x1b[?2004h$ serve name\r\n", "names\r\n", "\r\nna", "me\r", "\nfirst", "\r\nsecond"].map(output);
        let (ending, shown, _) = play(stream::iter(noise).chain(stream::iter([Ok(Incoming::Exited(7))]))).await;
        std::assert_matches!(ending, Ok(Ending::Exited(7)));
        assert_eq!(shown, "first\r\nsecond");
    }

    #[tokio::test]
    async fn a_connection_that_ends_is_a_fault_after_its_output_and_nothing_more_is_sent() {
        for (before, expected) in [("noise\n", ""), ("name\n", ""), ("noise\nname\nlast", "last")] {
            let (ending, shown, sent) = play(stream::iter([output(before)])).await;
            std::assert_matches!(ending, Err(Fault::ShellClosed));
            assert_eq!((&*shown, sent), (expected, 1));
            let (ending, shown, sent) = play(stream::iter([output(before), Err(broken())])).await;
            std::assert_matches!(ending, Err(Fault::Aws(_)));
            assert_eq!((&*shown, sent), (expected, 1));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_shell_that_never_starts_is_given_up_and_gets_no_input() {
        let (ending, _, sent) = play(stream::pending()).await;
        assert!(matches!(ending, Err(Fault::Stalled)) && sent == 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_shell_that_answers_no_heartbeat_is_given_up() {
        let (ending, _, sent) = play(stream::iter([output("name\n")]).chain(stream::pending())).await;
        assert!(matches!(ending, Err(Fault::Stalled)) && sent > 20);
    }

    #[test]
    fn endless_noise_is_not_kept_and_long_input_is_split() {
        let mut marker = Marker::new("name");
        assert_eq!((marker.find(&[b'x'; 100_000]), marker.line.len()), (None, 5));
        for terminal in [true, false] {
            let fits = |it: &Outgoing| matches!(it, Outgoing::Input(keys) if keys.len() <= Outgoing::MAX_INPUT_BYTES);
            let messages = messages(Input::Data(vec![0; 200_000].into()), terminal);
            assert!(messages.len() == 7 && messages.iter().all(fits));
        }
    }
}
