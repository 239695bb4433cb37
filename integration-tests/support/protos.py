"""Submits pipelines as protos, for what the Python SDK's own API cannot express."""

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2, beam_runner_api_pb2
from apache_beam.runners.portability.portable_runner import JobServiceHandle, PortableRunner
from apache_beam.transforms.environments import ExternalEnvironment


class EditingRunner(PortableRunner):
    """Lets ``edit`` change the pipeline proto just before it is submitted."""

    def __init__(self, edit):
        super().__init__()
        self.edit = edit

    def run_portable_pipeline(self, pipeline, options):
        self.edit(pipeline)
        return super().run_portable_pipeline(pipeline, options)


def edited_pipeline(edit, *flags):
    return beam.Pipeline(EditingRunner(edit), PipelineOptions(list(flags)))


def set_pardo_fields(name, **fields):
    def edit(pipeline):
        (transform,) = (t for t in pipeline.components.transforms.values() if t.unique_name == name)
        payload = beam_runner_api_pb2.ParDoPayload.FromString(transform.spec.payload)
        payload.MergeFrom(beam_runner_api_pb2.ParDoPayload(**fields))
        transform.spec.payload = payload.SerializeToString()

    return edit


def small_proto(environment=None):
    pipeline = beam.Pipeline("PortableRunner", PipelineOptions([]))
    pipeline | beam.Impulse() | "Count bytes" >> beam.Map(len)
    return pipeline.to_runner_api(default_environment=environment or ExternalEnvironment("pool:1"))


def prepare(server, proto, **options):
    encoded = JobServiceHandle.encode_pipeline_options(options)
    request = beam_job_api_pb2.PrepareJobRequest(pipeline=proto, pipeline_options=encoded)
    return server.jobs.Prepare(request)


def run(server, prepared):
    request = beam_job_api_pb2.RunJobRequest(preparation_id=prepared.preparation_id)
    return server.jobs.Run(request).job_id


def transcript(server, job_id):
    """Waits for the job. Returns its states by name, and the text of its errors."""
    entries = list(server.jobs.GetMessageStream(beam_job_api_pb2.JobMessagesRequest(job_id=job_id)))
    states = [e.state_response.state for e in entries if e.HasField("state_response")]
    errors = [
        e.message_response.message_text
        for e in entries
        if e.message_response.importance == beam_job_api_pb2.JobMessage.JOB_MESSAGE_ERROR
    ]
    return [beam_job_api_pb2.JobState.Enum.Name(state) for state in states], errors
