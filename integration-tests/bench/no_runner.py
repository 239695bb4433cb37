from apache_beam.runners import runner


class NoRunner(runner.PipelineRunner):
    """Ends a job without looking at it."""

    def is_fnapi_compatible(self):
        return True

    def run_pipeline(self, pipeline, options):
        return runner.PipelineResult(runner.PipelineState.DONE)
