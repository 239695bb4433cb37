"""Every test of Beam's that is left out, and why. Tests that Beam itself skips are not listed."""

_UNSERIALIZABLE = "the SDK cannot put its OUTPUT_AT_EARLIEST_TRANSFORMED combiner in a pipeline"

# Python.
EXCLUDED = {
    "RunInferenceBaseTest::test_run_inference_with_side_inputin_streaming": (
        "its source runs for 20 minutes of real time"
    ),
    "ExerciseStreamingMetricsPipelineTest"
    "::test_streaming_pipeline_returns_expected_user_metrics_fnapi_it": "it needs Cloud Pub/Sub",
    "TestStreamTranscriptTest"
    "::test_timestamp_combiner_custom_timestamping_earliest_1": _UNSERIALIZABLE,
    "WeakTestStreamTranscriptTest"
    "::test_timestamp_combiner_custom_timestamping_earliest_1": _UNSERIALIZABLE,
    "TriggerPipelineTest::test_after_count": (
        "it expects a window whose count trigger never fires to lose its elements; "
        "the model emits them when the window expires"
    ),
}

_IMAGE = "it checks how Beam's image sets up the JVM, and the suite runs in LOOPBACK"
_WRONG_CODER = (
    "Create.windowedValues gives a collection of windowed values the coder of their contents, and "
    "the harness fails with a ClassCastException when it samples their size, before any reshuffle"
)
_SECRET_MANAGER = "its set-up needs Google Cloud Secret Manager"

JAVA_EXCLUDED = {
    "ParDoTest$TimestampTests.testProcessElementSkew": (
        "it expects outputWithTimestamp to throw, but the harness's window-observing context "
        "checks no timestamp"
    ),
    "RedistributeTest.testRedistributePreservesMetadata": _WRONG_CODER,
    "ReshuffleTest.testReshufflePreservesMetadata": _WRONG_CODER,
    "SdkHarnessEnvironmentTest.testJammAgentAvailable": _IMAGE,
    "SdkHarnessEnvironmentTest.testLogging": _IMAGE,
    "SdkHarnessEnvironmentTest.testTlsAvailable": _IMAGE,
    "ValidateRunnerXlangTest$GroupByKeyWithGbekTest.test": _SECRET_MANAGER,
    "ValidateRunnerXlangTest$GroupByKeyWithGbekTest.testFailure": _SECRET_MANAGER,
}

# Not left out, but run apart: with --streaming, on a server with 100 workers' slots.
JAVA_RUN_APART = {
    "GroupByKeyTest$BasicTests.testAfterProcessingTimeContinuationTriggerUsingState": (
        "its input is bounded, yet it expects an early pane, which a batch job never emits"
    ),
    "ViewTest.testTriggeredLatestSingleton": "it reads 100 sources that each wait for 10 seconds",
}

# Not left out, but given three tries, because it races against the real clock.
JAVA_RACES = {
    "GroupByKeyTest$BasicTests.testAfterProcessingTimeContinuationTriggerUsingState": (
        "its pane is early only if it crosses two groupings, in a cold JVM, during a 500 ms sleep"
    ),
}

# Not left out, but run on a server with one slot.
JAVA_RUN_ALONE = {
    "GroupIntoBatchesTest.testWithShardedKeyInGlobalWindow": (
        "it counts only full batches and expects all 2,000, but each thread has its own shard "
        "and so leaves a last batch that need not be full"
    ),
}

GO_EXCLUDED = {
    "TestOomParDo": "it uses up the machine's memory, to see Beam's boot program upload a heap dump"
}
