//! Sees one command or shell through, from its start until nothing of it is left.

use std::{future::pending, io};

use bytes::{Buf, Bytes, BytesMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, unix::pipe},
    time::{Instant, MissedTickBehavior, interval_at},
};

use super::{
    Agent,
    process::{Process, Streams, resize},
    usage::{SAMPLE_EVERY, Usage},
};
use crate::wire::{CHUNK, Frame, Start, tunnel::Tunnels};

/// The most that a pipe can hold. With no jail a writer may survive, so draining must stop by itself.
const MAX_PIPE_BYTES: usize = 1 << 20;
const END_OF_TRANSMISSION: &[u8] = b"\x04";

/// Gives the frame that ends the job.
pub async fn run(agent: &mut Agent, start: Start) -> io::Result<Frame> {
    let usage = agent.setup.jail.as_ref().map(|jail| Usage::new(jail.memory_bytes));
    let (mut process, Streams { mut stdin, mut stdout, mut stderr }) =
        match agent.spare.take().and_then(|spare| spare.run(&start)) {
            Some(running) => running,
            None => Process::spawn(agent, &start, start.script.is_none())?,
        };
    let sender = agent.link.sender();
    let mut tunnels = Tunnels::new(sender.clone());
    let mut samples = interval_at(Instant::now() + SAMPLE_EVERY, SAMPLE_EVERY);
    samples.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut input = Bytes::new();
    // A frame waits here for room in the link, so that a slow executor never stops the agent from hearing `Kill`.
    let mut waiting = None;

    let exceeded = loop {
        let free = waiting.is_none();
        tokio::select! {
            Ok(room) = sender.reserve(), if !free => if let Some(frame) = waiting.take() { room.send(frame) },
            data = read(&mut stdout), if free => waiting = Some(Frame::Stdout(data)),
            data = read(&mut stderr), if free => waiting = Some(Frame::Stderr(data)),
            () = write(&mut stdin, &mut input), if free && !input.is_empty() => waiting = Some(Frame::InputTaken(())),
            Ok(connection) = accept(agent.cluster.as_ref()), if free => {
                agent.connections += 1;
                agent.link.send(Frame::Connected(agent.connections)).await;
                tunnels.open(agent.connections, connection).await;
            }
            frame = agent.link.receive() => match frame? {
                Frame::Kill(()) => break None,
                Frame::Tunnel(packet) => tunnels.deliver(packet),
                Frame::Resize(window) => stdin.iter().for_each(|terminal| resize(terminal, window)),
                Frame::Input(data) if !data.is_empty() => input = data,
                Frame::Input(_) if start.window.is_some() => input = Bytes::from_static(END_OF_TRANSMISSION),
                Frame::Input(_) => {
                    stdin = None;
                    agent.link.send(Frame::InputTaken(())).await;
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            },
            _ = agent.child_ended.recv() => if process.has_ended() { break None },
            _ = samples.tick() => if let reason @ Some(_) = usage.as_ref().and_then(Usage::exceeded) { break reason },
        }
    };

    let exit_code = process.finish();
    drop(tunnels);
    let notice = exceeded.map(|reason| Bytes::from(format!("\npreflight: killed, because {reason}\n")));
    let rest = [waiting, drain(stdout).map(Frame::Stdout), drain(stderr).map(Frame::Stderr), notice.map(Frame::Stderr)];
    for frame in rest.into_iter().flatten() {
        agent.link.send(frame).await;
    }
    Ok(Frame::Exited(exit_code))
}

/// Never returns once the stream has ended.
async fn read(stream: &mut Option<pipe::Receiver>) -> Bytes {
    if let Some(open) = stream
        && open.readable().await.is_ok()
    {
        let mut buffer = BytesMut::with_capacity(CHUNK);
        if open.read_buf(&mut buffer).await.is_ok_and(|count| count > 0) {
            return buffer.freeze();
        }
    }
    *stream = None;
    pending().await
}

/// Input for a shell that has closed its end is dropped.
async fn write(stream: &mut Option<pipe::Sender>, input: &mut Bytes) {
    if let Some(open) = stream {
        let _ = open.write_all_buf(input).await;
    }
    input.advance(input.len());
}

async fn accept(listener: Option<&TcpListener>) -> io::Result<TcpStream> {
    let Some(listener) = listener else { return pending().await };
    let (connection, _) = listener.accept().await?;
    connection.set_nodelay(true)?;
    Ok(connection)
}

/// What is left in a pipe, without waiting for more.
fn drain(stream: Option<pipe::Receiver>) -> Option<Bytes> {
    let (stream, mut rest, mut buffer) = (stream?, Vec::new(), [0; 4096]);
    while rest.len() < MAX_PIPE_BYTES
        && let Ok(count @ 1..) = rustix::io::read(&stream, &mut buffer)
    {
        rest.extend_from_slice(&buffer[..count]);
    }
    (!rest.is_empty()).then(|| rest.into())
}
