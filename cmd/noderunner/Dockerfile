# An image that holds only the static binary, to copy into a node's own image:
# noderunner needs that image's manifests and programs to run a node.
#
# After `make dist`: docker build -f cmd/noderunner/Dockerfile -t IMAGE dist/linux-amd64
FROM scratch
COPY noderunner /usr/bin/noderunner
ENTRYPOINT ["/usr/bin/noderunner"]
CMD ["--help"]
