# After `make build`: docker build -f cmd/nodemaint/deploy/Dockerfile -t IMAGE bin
FROM gcr.io/distroless/static:nonroot
COPY nodemaint /nodemaint
WORKDIR /
ENTRYPOINT ["/nodemaint"]
