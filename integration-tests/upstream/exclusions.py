"""Every test of Beam's that is left out, and why. Tests that Beam itself skips are not listed."""

_UNSERIALIZABLE = "the SDK cannot put its OUTPUT_AT_EARLIEST_TRANSFORMED combiner in a pipeline"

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
