# Targets: `sdk` and `worker`. Build from the root of the repository.
# Jobs stage their own program, so the base needs a C library as new as the one that they were built with.
ARG BASE=debian:trixie-slim
# An image with `gantry` and `gantry-rust-boot` in /dist. By default they are built here.
ARG DIST=dist
ARG RUST_IMAGE=rust:1.100-bookworm

FROM ${RUST_IMAGE} AS dist
COPY . /source
RUN cd /source \
    && cargo build --release --locked --package gantry --package gantry-sdk \
    && mkdir /dist \
    && cp target/release/gantry target/release/gantry-rust-boot /dist/

FROM ${DIST} AS built

# What a job's Docker environment names.
FROM ${BASE} AS sdk
COPY --from=built /dist/gantry-rust-boot /usr/local/bin/
ENTRYPOINT ["gantry-rust-boot"]

# The same, run as a pool that joins a server.
FROM sdk AS worker
COPY --from=built /dist/gantry /usr/local/bin/
USER 10001:10001
ENV GANTRY_IMAGE=gantry-rust-sdk:* GANTRY_JOINED_FILE=/dev/shm/joined
HEALTHCHECK --interval=5s --start-period=5s CMD ["gantry", "health"]
ENTRYPOINT ["gantry", "pool", "--", "gantry-rust-boot"]
