# After `make dist`: docker build -f cmd/nodemaint/deploy/Dockerfile -t IMAGE dist/linux-amd64
FROM gcr.io/distroless/static:nonroot
COPY nodemaint /nodemaint
# The chart of sapcc/maintenance-controller runs /manager, with its config under /config.
COPY nodemaint /manager
WORKDIR /
ENTRYPOINT ["/nodemaint"]
