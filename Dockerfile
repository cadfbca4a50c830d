# The controller, the gateway, and the source of the agent that is copied into training pods.
#
#   docker buildx build --platform linux/amd64,linux/arm64 --tag REGISTRY/sliceway:0.1.0 --push .
#
# The base needs glibc and `ldd`, with which the agent's bundle finds its libraries.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
RUN python -m venv /opt/sliceway
WORKDIR /source
COPY . .
# With gcsfs and s3fs, agents can see which checkpoints in a bucket are committed.
RUN /opt/sliceway/bin/pip install --no-cache-dir --constraint constraints.txt . gcsfs s3fs
RUN gcc -static -Os -s -o /opt/sliceway/bin/sliceway-launcher src/sliceway/worker/bundle/launcher.c

FROM ${BASE}
# The base has no bytecode, and a read-only pod would compile the standard library at every start.
RUN python -m compileall -q -x '/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/sliceway /opt/sliceway
ENV PATH=/opt/sliceway/bin:$PATH
USER 65532:65532
ENTRYPOINT ["sliceway"]
