# Any image with a shell and the Go toolchain will do.
ARG BUILDER=golang:1.26

FROM ${BUILDER} AS build
ARG VERSION=dev
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=${VERSION}" \
      -o /out/ ./cmd/... \
 && CGO_ENABLED=0 sh notices.sh >/out/THIRD_PARTY_NOTICES \
 && ln -s virtlet-agent /out/prepare-node.sh

FROM scratch
COPY --from=build /out/ /
# The agent caps this itself, but only after the runtime has made room for every core.
ENV GOMAXPROCS=2
ENTRYPOINT ["/virtlet-agent"]
