# One image for every role. From the repository's root: docker build -f deploy/Dockerfile -t IMAGE .
ARG RUST_IMAGE=rust:1.100-bookworm
ARG BASE_IMAGE=debian:bookworm-slim
# Keep kubectl within one minor version of the cluster.
ARG KUBECTL_IMAGE=registry.k8s.io/kubectl:v1.34.3
# Debian's yq is another program, with another syntax.
ARG YQ_IMAGE=mikefarah/yq:4.53.2

FROM ${KUBECTL_IMAGE} AS kubectl
FROM ${YQ_IMAGE} AS yq

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM ${BASE_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates jq \
    && rm -rf /var/lib/apt/lists/*
COPY --from=kubectl /bin/kubectl /usr/local/bin/
COPY --from=yq /usr/bin/yq /usr/local/bin/
COPY --from=build /installed/bin/preflight /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["preflight"]
