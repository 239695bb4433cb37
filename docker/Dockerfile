# Targets: `server` and `python-worker`. Build from the root of the repository.
ARG BEAM_IMAGE=apache/beam_python3.11_sdk:2.77.0
ARG SERVER_BASE=debian:bookworm-slim
# An image with the binary and the Python package in /dist. By default they are built here.
ARG DIST=dist
ARG RUST_IMAGE=rust:1-bookworm

FROM ${RUST_IMAGE} AS dist
COPY . /source
RUN cd /source \
    && cargo build --release --locked --package gantry \
    && mkdir /dist \
    && cp -r target/release/gantry job-server/python/gantry_beam /dist/

FROM ${DIST} AS built

FROM ${SERVER_BASE} AS server
COPY --from=built /dist/gantry /usr/local/bin/
RUN install -d -o 10001 -g 10001 -m 700 /data
USER 10001:10001
ENV GANTRY_DATA_DIR=/data GANTRY_JOB_HOST=0.0.0.0
EXPOSE 8099 8098
HEALTHCHECK --interval=5s --start-period=5s CMD ["gantry", "health"]
ENTRYPOINT ["gantry"]
CMD ["serve"]

# Beam's own image, run as a pool that joins a server.
FROM ${BEAM_IMAGE} AS python-worker
ARG BEAM_IMAGE
COPY --from=built /dist/gantry /usr/local/bin/
COPY --from=built /dist/gantry_beam /opt/gantry/gantry_beam
USER 10001:10001
ENV GANTRY_IMAGE=${BEAM_IMAGE} GANTRY_JOINED_FILE=/dev/shm/joined HOME=/tmp PYTHONPATH=/opt/gantry
HEALTHCHECK --interval=5s --start-period=5s CMD ["gantry", "health"]
ENTRYPOINT ["gantry", "pool", "--", "python", "-m", "gantry_beam.worker"]
