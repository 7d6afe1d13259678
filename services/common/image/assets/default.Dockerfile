# Nothing is RUN, so an x86 machine builds this for arm64 without emulation.
# None of it comes from Docker Hub, which throttles the addresses that CodeBuild's users share.
FROM ghcr.io/jqlang/jq:1.8.1 AS jq
FROM ghcr.io/mikefarah/yq:4.47.2 AS yq
FROM public.ecr.aws/docker/library/python:3.13-slim-bookworm
COPY --from=jq /jq /usr/local/bin/jq
COPY --from=yq /usr/bin/yq /usr/local/bin/yq
WORKDIR /workspace
