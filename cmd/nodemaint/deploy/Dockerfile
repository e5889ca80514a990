# After `make dist`: docker build -f cmd/nodemaint/deploy/Dockerfile -t IMAGE dist/linux-amd64
FROM gcr.io/distroless/static:nonroot
COPY nodemaint /nodemaint
WORKDIR /
ENTRYPOINT ["/nodemaint"]
