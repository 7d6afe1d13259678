"""Drives the fake with boto3, and with the shell framer of AWS's own SDK."""

import os
from urllib.parse import quote

import boto3
from bedrock_agentcore.runtime.shell.protocol import ShellChannel, ShellFramer
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError
from websockets.sync.client import connect

control, data = boto3.client("bedrock-agentcore-control"), boto3.client("bedrock-agentcore")
SESSION = "s" * 33
CONFIGURATION = {
    "agentRuntimeArtifact": {"containerConfiguration": {"containerUri": os.environ["IMAGE"]}},
    "roleArn": "arn:aws:iam::123456789012:role/runtime",
    "networkConfiguration": {"networkMode": "PUBLIC"},
}


def code_of(call):
    try:
        call()
    except ClientError as error:
        return error.response["Error"]["Code"]


def as_modelled(operation, reply):
    """boto3 drops fields that the model lacks, so the test compares what is left with what the fake holds."""
    required = control.meta.service_model.operation_model(operation).output_shape.required_members
    assert set(required) <= set(reply), (operation, reply)
    return reply


def run(command, timeout=60):
    body = {"command": command, "timeout": timeout}
    reply = data.invoke_agent_runtime_command(agentRuntimeArn=arn, runtimeSessionId=SESSION, body=body)
    return [event["chunk"] for event in reply["stream"]]


assert boto3.client("sts").get_caller_identity()["Account"] == "123456789012"
lifecycle = {"idleRuntimeSessionTimeout": 600, "maxLifetime": 7200}
for name in ["third", "second", "first"]:
    more = {"agentRuntimeName": name, "lifecycleConfiguration": lifecycle, "tags": {"a": "1"}}
    created = as_modelled("CreateAgentRuntime", control.create_agent_runtime(**CONFIGURATION, **more))
arn, runtime = created["agentRuntimeArn"], {"agentRuntimeId": created["agentRuntimeId"]}
assert code_of(lambda: control.create_agent_runtime(agentRuntimeName="first", **CONFIGURATION)) == "ConflictException"

pages = list(control.get_paginator("list_agent_runtimes").paginate(PaginationConfig={"PageSize": 2}))
assert [len(page["agentRuntimes"]) for page in pages] == [2, 1]
control.tag_resource(resourceArn=arn, tags={"b": "2020-01-01T00:00:00Z"})
assert control.list_tags_for_resource(resourceArn=arn)["tags"] == {"a": "1", "b": "2020-01-01T00:00:00Z"}

assert control.get_agent_runtime(**runtime)["lifecycleConfiguration"] == lifecycle
updated = control.update_agent_runtime(**runtime, **CONFIGURATION, metadataConfiguration={"requireMMDSV2": True})
as_modelled("UpdateAgentRuntime", updated)
found = as_modelled("GetAgentRuntime", control.get_agent_runtime(**runtime))
assert found["lifecycleConfiguration"]["maxLifetime"] == 28800 and found["createdAt"].year >= 2025
print(*sorted(set(found) - {"ResponseMetadata"}))

# The test has scripted this one.
assert code_of(lambda: run("true")) == "throttlingException"
events = run("/bin/bash -c 'echo out | tee /tmp/file; echo err >&2; exit 3'")
assert events[0] == {"contentStart": {}} and events[-1] == {"contentStop": {"exitCode": 3, "status": "COMPLETED"}}
assert {"contentDelta": {"stdout": "out\n"}} in events and {"contentDelta": {"stderr": "err\n"}} in events
assert run("sleep 60", timeout=1)[-1]["contentStop"]["status"] == "TIMED_OUT"

url = f"{os.environ['AWS_ENDPOINT_URL']}/runtimes/{quote(arn, safe='')}/ws/shells?shellId=mine"
request = AWSRequest("GET", url, headers={"X-Amzn-Bedrock-AgentCore-Runtime-Session-Id": SESSION})
SigV4Auth(boto3.Session().get_credentials(), "bedrock-agentcore", "us-west-2").add_auth(request)
framer = ShellFramer()
with connect(url.replace("http", "ws", 1), additional_headers=dict(request.headers), proxy=None) as socket:
    socket.send(framer.encode_resize(97, 31))
    socket.send(framer.encode_heartbeat())
    socket.send(framer.encode_stdin("cat /tmp/file; stty size; exit 5\n"))
    frames = [framer.decode(message) for message in socket]
assert frames[0].json()["metadata"]["shellId"] == "mine"
assert frames[-1].json()["details"]["causes"] == [{"reason": "ExitCode", "message": "5"}]
assert "out\r\n31 97\r\n" in "".join(frame.text for frame in frames if frame.channel == ShellChannel.STDOUT)
assert ShellChannel.HEARTBEAT in [frame.channel for frame in frames]

data.stop_runtime_session(agentRuntimeArn=arn, runtimeSessionId=SESSION)
assert run("cat /tmp/file")[-1]["contentStop"]["exitCode"] == 1
second = {"agentRuntimeId": pages[0]["agentRuntimes"][1]["agentRuntimeId"]}
as_modelled("DeleteAgentRuntime", control.delete_agent_runtime(**second))
assert code_of(lambda: control.get_agent_runtime(**second)) == "ResourceNotFoundException"
