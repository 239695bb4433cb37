# The JobManager and the TaskManagers of the `flink` profile share these. See docs/flink.md.
jobmanager.rpc.address: flink-jobmanager
jobmanager.memory.process.size: 1200m
taskmanager.memory.process.size: 2500m
# Beam's gRPC buffers, and its classes, which each job loads anew.
taskmanager.memory.task.off-heap.size: 256m
taskmanager.memory.jvm-metaspace.size: 512m

# Otherwise a batch job fails with its first task. Gantry ends a job that keeps failing.
restart-strategy.type: exponential-delay
execution.checkpointing.dir: file:///checkpoints
# State may then outgrow a TaskManager's memory.
state.backend.type: rocksdb
execution.checkpointing.incremental: true

# Gantry sees a job through caches that last this many milliseconds.
web.refresh-interval: 500
metrics.fetcher.update-interval: 1000
# A TaskManager that dies while it is asked for metrics freezes all metrics for this long.
web.timeout: 30000
# A TaskManager that has died is noticed after two of these.
heartbeat.interval: 2000
web.submit.enable: false

env.java.opts.all: >-
  --add-exports=java.base/sun.net.util=ALL-UNNAMED
  --add-opens=java.base/java.io=ALL-UNNAMED
  --add-opens=java.base/java.lang=ALL-UNNAMED
  --add-opens=java.base/java.nio=ALL-UNNAMED
  --add-opens=java.base/java.time=ALL-UNNAMED
  --add-opens=java.base/java.util=ALL-UNNAMED
  --add-opens=java.base/java.util.concurrent=ALL-UNNAMED
  --add-opens=java.base/java.util.concurrent.atomic=ALL-UNNAMED
  --add-opens=java.base/sun.nio.ch=ALL-UNNAMED
