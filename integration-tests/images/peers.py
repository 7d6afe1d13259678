"""boto3's and moto's side of peers.rs. The first argument names a function, and the rest are its arguments."""

import base64
import io
import json
import sys
import zipfile

import boto3
from botocore.exceptions import ClientError
from botocore.validate import validate_parameters

ecr, s3, codebuild, logs = map(boto3.client, ["ecr", "s3", "codebuild", "logs"])
BLOCKS = dict.fromkeys(["BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"], True)


def refusal(call, **parameters):
    try:
        call(**parameters)
    except ClientError as error:
        return error.response["Error"]["Code"]
    return None


def exercise():
    """boto3 drops whatever its models lack, so each field read here is a real one."""
    image = {"repositoryName": "tools", "imageIds": [{"imageTag": "one"}]}
    assert refusal(ecr.describe_images, **image) == "RepositoryNotFoundException"
    uri = ecr.create_repository(repositoryName="tools")["repository"]["repositoryUri"]
    assert refusal(ecr.create_repository, repositoryName="tools") == "RepositoryAlreadyExistsException"
    assert refusal(ecr.describe_images, **image) == "ImageNotFoundException"
    [grant] = ecr.get_authorization_token()["authorizationData"]
    assert base64.b64decode(grant["authorizationToken"]).startswith(b"AWS:") and "://" in grant["proxyEndpoint"]

    bucket = {"Bucket": "sources", "ExpectedBucketOwner": "123456789012"}
    creation = {"Bucket": "sources", "CreateBucketConfiguration": {"LocationConstraint": "us-west-2"}}
    assert refusal(s3.head_bucket, **bucket) == "404"
    assert refusal(s3.create_bucket, Bucket="sources") == "IllegalLocationConstraintException"
    s3.create_bucket(**creation)
    assert refusal(s3.create_bucket, **creation) == "BucketAlreadyOwnedByYou"
    assert refusal(s3.head_bucket, Bucket="sources", ExpectedBucketOwner="000000000000") == "403"
    s3.put_public_access_block(**bucket, PublicAccessBlockConfiguration=BLOCKS)
    assert refusal(s3.get_bucket_lifecycle_configuration, **bucket) == "NoSuchLifecycleConfiguration"
    rules = [{"ID": "a", "Status": "Enabled", "Filter": {"Prefix": "a/"}, "Expiration": {"Days": 3}}]
    size = {"TransitionDefaultMinimumObjectSize": "varies_by_storage_class"}
    s3.put_bucket_lifecycle_configuration(**bucket, **size, LifecycleConfiguration={"Rules": rules})
    stored = s3.get_bucket_lifecycle_configuration(**bucket)
    assert stored["Rules"] == rules and size.items() <= stored.items()
    source = io.BytesIO()
    with zipfile.ZipFile(source, "w") as archive:
        archive.writestr("Dockerfile", "FROM scratch")
    s3.put_object(**bucket, Key="a/b.zip", Body=source.getvalue())

    assert refusal(codebuild.update_project, name="builder") == "ResourceNotFoundException"
    project = {
        "name": "builder",
        "serviceRole": "old",
        "source": {"type": "S3", "location": "sources/a/"},
        "artifacts": {"type": "NO_ARTIFACTS"},
        "environment": {"type": "ARM_CONTAINER", "image": "any", "computeType": "BUILD_GENERAL1_LARGE"},
    }
    codebuild.create_project(**project)
    assert refusal(codebuild.create_project, **project) == "ResourceAlreadyExistsException"
    assert codebuild.update_project(name="builder", serviceRole="new")["project"] == {**project, "serviceRole": "new"}

    def start():
        variables = [{"name": "IMAGE", "value": f"{uri}:one"}]
        return codebuild.start_build(
            projectName="builder", sourceLocationOverride="sources/a/b.zip", environmentVariablesOverride=variables
        )["build"]["id"]

    def poll(build):
        return codebuild.batch_get_builds(ids=[build])["builds"][0]

    failing = start()
    assert poll(failing)["buildStatus"] == "IN_PROGRESS"
    failed = poll(failing)
    [phase] = failed["phases"]
    assert (phase["phaseType"], phase["contexts"][0]["message"]) == ("BUILD", "exit status 1")
    log = {"logGroupName": failed["logs"]["groupName"], "logStreamName": failed["logs"]["streamName"]}
    assert [event["message"] for event in logs.get_log_events(**log, limit=2)["events"]] == ["second\n", "third\n"]
    assert poll(start())["buildStatus"] == "SUCCEEDED"
    [detail] = ecr.describe_images(**image)["imageDetails"]
    assert detail["imageDigest"].startswith("sha256:") and uri.startswith(detail["registryId"])
    assert codebuild.stop_build(id=start())["build"]["buildStatus"] == "STOPPED"
    s3.delete_object(**bucket, Key="a/b.zip")


def validate(calls):
    checked = set()
    for service, target, parameters in json.loads(calls):
        model = boto3.client(service).meta.service_model
        prefix, operation = target.split(".")
        assert prefix == model.metadata["targetPrefix"]
        validate_parameters(parameters, model.operation_model(operation).input_shape)
        checked.add(operation)
    print(*sorted(checked))


def moto():
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    server = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app), threaded=True)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


def inspect_and_push(bucket, tag):
    assert s3.get_bucket_location(Bucket=bucket)["LocationConstraint"] == "us-west-2"
    assert s3.get_public_access_block(Bucket=bucket)["PublicAccessBlockConfiguration"] == BLOCKS
    [rule] = s3.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"]
    assert (rule["Status"], rule["Filter"], rule["Expiration"]["Days"]) == ("Enabled", {"Prefix": "contexts/"}, 1), rule
    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 0
    assert len(codebuild.list_builds()["ids"]) == 1

    [repository] = ecr.describe_repositories()["repositories"]
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.docker.distribution.manifest.v2+json", "layers": []}
    image = ecr.put_image(repositoryName=repository["repositoryName"], imageTag=tag, imageManifest=json.dumps(manifest))
    print(f"{repository['repositoryUri']}@{image['image']['imageId']['imageDigest']}")


globals()[sys.argv[1]](*sys.argv[2:])
