# Targets: `server`, `python-worker`, `java-worker`, `expansion-service`, `flink`, `flink-pool` and
# `flink-job-server`. Build from the root of the repository.
ARG BEAM_IMAGE=apache/beam_python3.14_sdk:2.79.0
ARG SERVER_BASE=debian:bookworm-slim
# An image with the binary and the Python package in /dist. By default they are built here.
ARG DIST=dist
ARG RUST_IMAGE=rust:1.100-bookworm
ARG JAVA_IMAGE=apache/beam_java25_sdk:2.77.0
# An image with the expansion service's jars in /jars. By default they are fetched here.
ARG JARS=jars
ARG MAVEN_IMAGE=maven:3.10
ARG FLINK_IMAGE=flink:1.20.3-java17
# An image with the jars of Beam's Flink runner in /jars. By default they are fetched here.
ARG FLINK_JARS=flink-jars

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
ENV GANTRY_DATA_DIR=/data GANTRY_JOB_HOST=0.0.0.0 GANTRY_WEB_HOST=0.0.0.0
EXPOSE 8099 8098 8074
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

# One JVM for each job, from the jars that the job stages. It runs Go's static binaries too.
FROM ${JAVA_IMAGE} AS java-worker
COPY --from=built /dist/gantry /usr/local/bin/
USER 10001:10001
ENV GANTRY_IMAGE=apache/beam_java*,apache/beam_go_sdk:* GANTRY_JOINED_FILE=/dev/shm/joined
# Beam's Go SDK panics at its start if it cannot name the user, who is not in this image's passwd.
ENV USER=gantry HOME=/tmp
ENV CLASSPATH=/opt/apache/beam/jars/beam-sdks-java-harness.jar:/opt/apache/beam/jars/jamm.jar:/opt/apache/beam/jars/slf4j-jdk14.jar
HEALTHCHECK --interval=5s --start-period=5s CMD ["gantry", "health"]
ENTRYPOINT ["gantry", "pool", "--", "gantry", "boot"]

FROM ${MAVEN_IMAGE} AS jars
ARG EXPANSION_JARS
RUN for jar in ${EXPANSION_JARS}; do \
        mvn --batch-mode --quiet dependency:copy -Dartifact="$jar" -DoutputDirectory=/jars || exit 1; \
    done

FROM ${JARS} AS fetched

FROM ${JAVA_IMAGE} AS expansion-service
COPY --from=fetched /jars /jars
USER 10001:10001
EXPOSE 8097
HEALTHCHECK --interval=5s --start-period=60s CMD ["bash", "-c", ": </dev/tcp/127.0.0.1/8097"]
ENTRYPOINT ["java", "-cp", "/jars/*", "org.apache.beam.sdk.expansion.service.ExpansionService", "8097"]

FROM ${FLINK_IMAGE} AS flink
COPY docker/flink/config.yaml /opt/flink/conf/
RUN install -d -o 9999 -g 9999 -m 700 /checkpoints
USER 9999:9999
ENTRYPOINT []

# Starts workers of all three SDKs for the TaskManager that shares its network.
FROM python-worker AS flink-pool
COPY --from=java-worker /opt/java/openjdk /opt/java/openjdk
COPY --from=java-worker /opt/apache/beam/jars /opt/apache/beam/jars
ENV JAVA_HOME=/opt/java/openjdk USER=gantry
ENV CLASSPATH=/opt/apache/beam/jars/beam-sdks-java-harness.jar:/opt/apache/beam/jars/jamm.jar:/opt/apache/beam/jars/slf4j-jdk14.jar
HEALTHCHECK --interval=5s --start-period=5s CMD ["bash", "-c", ": </dev/tcp/127.0.0.1/50000"]
ENTRYPOINT ["gantry", "flink-pool"]

FROM ${MAVEN_IMAGE} AS flink-jars
ARG FLINK_VERSION=1.20
COPY job-server/src/flink/java/pom.xml /
RUN mvn --batch-mode --quiet --file=/pom.xml dependency:copy-dependencies -Dflink=${FLINK_VERSION} -DoutputDirectory=/jars

FROM ${FLINK_JARS} AS fetched-for-flink

FROM ${JAVA_IMAGE} AS flink-job-server
COPY --from=fetched-for-flink /jars /jars
COPY job-server/src/flink/java/JobServer.java /
USER 10001:10001
HEALTHCHECK --interval=5s --start-period=60s CMD ["bash", "-c", ": </dev/tcp/127.0.0.1/8099"]
ENTRYPOINT ["java", "--add-opens=java.base/java.lang=ALL-UNNAMED", "--add-opens=java.base/java.util=ALL-UNNAMED", \
    "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", \
    "-cp", "/jars/*", "/JobServer.java", "/tmp/staged"]
