//! Takes each request through the signature check, the log and the faults, to its service.

use std::{io, sync::Arc};

use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::{
    ACCOUNT, Call, Fault, World, agentcore, build,
    reply::{self, Outcome, Reply, refusal},
    signature,
};

pub async fn serve(listener: std::net::TcpListener, world: Arc<World>) {
    listener.set_nonblocking(true).unwrap();
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        let world = world.clone();
        // In a task of its own, since AWS carries on with a call whose caller has left.
        let service = service_fn(move |request| {
            let answering = tokio::spawn(answer(world.clone(), request));
            async { answering.await? }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service).with_upgrades());
    }
}

/// An error drops the connection.
async fn answer(world: Arc<World>, request: http::Request<Incoming>) -> io::Result<Reply> {
    let (http::request::Parts { method, uri, headers, mut extensions, .. }, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let [service, region, operation] = Default::default();
    let mut call = Call { service, region, operation, method, uri, headers, body, upgrade: extensions.remove() };
    if let Err(refusal) = signature::verify(&mut call) {
        return Ok(refusal.reply(&call.service));
    }
    call.operation = operation_of(&call).unwrap_or_default();
    world.calls.lock().unwrap().push(Call { upgrade: None, ..call.clone() });

    let outcome = match world.faults.next(&call.operation) {
        Fault::Pass => handle(&world, &call).await,
        Fault::Error(status, code) => Err(refusal(status, code, "a scripted fault")),
        Fault::Answer(body) => Ok(reply::json(200, &body)),
        Fault::Stream(frames) => Ok(agentcore::scripted(frames)),
        Fault::Hold(gate) => {
            gate.pass().await;
            handle(&world, &call).await
        }
        Fault::LoseReply => {
            if let Ok(reply) = handle(&world, &call).await {
                reply.into_body().collect().await?;
            }
            return Err(io::Error::other("a scripted fault"));
        }
    };
    Ok(outcome.unwrap_or_else(|refusal| refusal.reply(&call.service)))
}

fn operation_of(call: &Call) -> Option<String> {
    match &*call.service {
        "bedrock-agentcore" => agentcore::operation(call).map(Into::into),
        "s3" => build::s3_operation(call).map(Into::into),
        "sts" => form_urlencoded::parse(&call.body).find(|(name, _)| name == "Action").map(|(_, action)| action.into()),
        _ => call.header("x-amz-target").split_once('.').map(|(_, operation)| operation.into()),
    }
}

async fn handle(world: &Arc<World>, call: &Call) -> Outcome {
    match (&*call.service, &*call.operation) {
        ("ecr" | "s3" | "codebuild" | "logs", _) => build::handle(world, call).await,
        ("bedrock-agentcore", _) => agentcore::handle(world, call).await,
        ("sts", "GetCallerIdentity") => {
            let user = format!("<Account>{ACCOUNT}</Account><Arn>arn:aws:iam::{ACCOUNT}:user/tester</Arn>");
            let result = format!("<GetCallerIdentityResult>{user}</GetCallerIdentityResult>");
            Ok(reply::xml(200, format!("<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>")))
        }
        _ => Err(refusal(404, "UnknownOperationException", format!("{} {}", call.method, call.uri))),
    }
}
