"""Jobs on a real Flink cluster. They run under ``containers.engine``."""
