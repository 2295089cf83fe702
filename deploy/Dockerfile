# From the root of the repository: docker build --file deploy/Dockerfile --tag decant .

# Go cross-compiles, so this stage runs on the builder's own platform and needs no emulation.
FROM --platform=$BUILDPLATFORM golang:1.26.8-trixie AS build
WORKDIR /src
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH scripts/build-release /out/decant

# No base image is needed: the program embeds the time zone database, and the worker writes no files.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /usr/share/doc/decant/
COPY --from=build /out/decant /usr/local/bin/
# The user is numeric, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/decant"]
