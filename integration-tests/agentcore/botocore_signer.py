"""Prints the signature that botocore gives each request in a JSON file."""

import json
import sys

import boto3
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest

with open(sys.argv[1]) as file:
    calls = json.load(file)
for call in calls:
    request = AWSRequest(call["method"], call["url"], headers=call["headers"], data=bytes(call["body"]))
    request.context["timestamp"] = call["headers"]["x-amz-date"]
    kind = S3SigV4Auth if call["service"] == "s3" else SigV4Auth
    signer = kind(boto3.Session().get_credentials(), call["service"], call["region"])
    print(signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request))
