//! A bash on a real terminal, behind a WebSocket.

use std::{fs::File, io::Write, os::unix::process::ExitStatusExt, process::ExitStatus, sync::Arc};

use futures::{SinkExt, StreamExt};
use hyper_util::rt::TokioIo;
use rustix::{
    process::{Signal, kill_process_group},
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{Winsize, tcgetpgrp, tcsetwinsize},
};
use serde_json::{Value, json};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::derive_accept_key,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};
use tokio_util::io::ReaderStream;

use super::{SESSION_HEADER, matches, require, vm::Vm};
use crate::{
    Call, World,
    reply::{self, Outcome},
};

pub async fn connect(world: &Arc<World>, call: &Call) -> Outcome {
    let id = call.query().remove("shellId").unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    require(matches("[a-zA-Z0-9][a-zA-Z0-9_-]{0,127}", &id), "shellId")?;
    require(call.upgrade.is_some(), "Upgrade")?;
    let vm = super::vm(world, call).await?;
    let mut reply = reply::bytes(101, "text/plain", "");
    for (name, value) in [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-accept", &derive_accept_key(call.header("sec-websocket-key").as_bytes())),
        ("x-amzn-bedrock-agentcore-shell-id", &id),
        (SESSION_HEADER, call.header(SESSION_HEADER)),
    ] {
        reply.headers_mut().insert(name, value.parse().unwrap());
    }
    let (world, upgrade) = (world.clone(), call.upgrade.clone().unwrap());
    tokio::spawn(async move {
        let connection = TokioIo::new(upgrade.await.ok()?);
        world.agentcore.hang_up.run_until_cancelled(converse(&world, &vm, &id, connection)).await?
    });
    Ok(reply)
}

async fn converse(world: &World, vm: &Vm, id: &str, connection: TokioIo<hyper::upgrade::Upgraded>) -> Option<()> {
    let limits = WebSocketConfig::default().max_message_size(Some(65_536));
    let (sink, mut stream) = WebSocketStream::from_raw_socket(connection, Role::Server, Some(limits)).await.split();
    let sink = tokio::sync::Mutex::new(sink);
    let send = async |message| sink.lock().await.send(message).await.ok();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags).unwrap());
    unlockpt(&master).unwrap();
    let mut child = {
        let terminal = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = vm.command();
        // Tests that run in the background ignore SIGINT, and a VM inherits no such thing.
        command.args(["env", "--default-signal"]);
        command.args(["setsid", "--ctty", "--wait", "/bin/bash", "--norc", "-i"]).env("TERM", "xterm-256color");
        command.stdin(terminal()).stdout(terminal()).stderr(terminal()).spawn().unwrap()
    };

    let metadata = json!({ "shellId": id, "reconnected": false });
    send(status(json!({ "status": "Success", "metadata": metadata }))).await?;
    send(frame(2, b"a diagnostic of the platform's")).await?;
    let showing = async {
        let mut screen = ReaderStream::new(tokio::fs::File::from_std(master.try_clone().unwrap()));
        while let Some(Ok(data)) = screen.next().await {
            send(frame(1, &data)).await?;
        }
        send(ending(child.wait().await.unwrap())).await?;
        send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await
    };
    let typing = async {
        while let Some(Ok(message)) = stream.next().await {
            match message.into_data().split_first() {
                Some((0, keys)) => {
                    world.agentcore.typed.lock().unwrap().extend(keys);
                    // It blocks until the terminal's output has been read.
                    let (mut master, keys) = (master.try_clone().unwrap(), keys.to_vec());
                    let _ = tokio::task::spawn_blocking(move || master.write_all(&keys)).await;
                }
                Some((4, size)) => {
                    let size: Value = serde_json::from_slice(size).unwrap();
                    let [ws_row, ws_col] = ["height", "width"].map(|name| size[name].as_u64().unwrap() as u16);
                    tcsetwinsize(&master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
                }
                Some((5, _)) => drop(send(frame(5, b"")).await),
                Some((255, _)) => {
                    // Dropping the terminal would not hang it up, since a blocked read still holds it.
                    let _ = tcgetpgrp(&master).and_then(|group| kill_process_group(group, Signal::HUP));
                    break;
                }
                _ => {}
            }
        }
    };
    tokio::select! { shown = showing => shown, () = typing => None }
}

fn frame(channel: u8, payload: &[u8]) -> Message {
    Message::binary([&[channel], payload].concat())
}

fn status(mut status: Value) -> Message {
    (status["kind"], status["apiVersion"]) = ("Status".into(), "v1".into());
    frame(3, status.to_string().as_bytes())
}

fn ending(ended: ExitStatus) -> Message {
    let code = ended.code().unwrap_or_else(|| 128 + ended.signal().unwrap());
    let details = json!({ "causes": [{ "reason": "ExitCode", "message": code.to_string() }] });
    status(match code {
        0 => json!({ "status": "Success", "metadata": {} }),
        _ => json!({ "status": "Failure", "metadata": {}, "reason": "NonZeroExitCode", "details": details }),
    })
}
