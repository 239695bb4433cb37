"""``GantryRunner``: Beam's portable runner, with a server and workers that need no set-up."""

import argparse
import ipaddress
import tempfile
import urllib.parse
from typing import Any

import grpc
from apache_beam.options.pipeline_options import (
    DebugOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    WorkerOptions,
)
from apache_beam.pipeline import Pipeline
from apache_beam.portability.api import beam_artifact_api_pb2_grpc, beam_runner_api_pb2
from apache_beam.runners.portability import artifact_service, portable_runner
from apache_beam.transforms.environments import Environment

from gantry_beam import containers, nursery, tuning
from gantry_beam.environment import SubmitterEnvironment, bootstrap
from gantry_beam.reconnect import PatientJobService
from gantry_beam.result import GantryResult
from gantry_beam.server import PrivateServer, private_server

_CACHE_MB = 100
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)


class GantryRunner(portable_runner.PortableRunner):
    """Runs a pipeline on a private server, or on the one at ``--job_endpoint``.

    Unless ``--environment_type`` says otherwise or the job runs on other machines, there is one
    worker process a core, with this process's interpreter, folder, path and variables.
    """

    def __init__(self) -> None:
        super().__init__()
        if tuning.KNOWS_THIS_BEAM:
            from gantry_beam.tuning import introspection

            introspection.install()

    def run_pipeline(self, pipeline: Pipeline, options: PipelineOptions) -> GantryResult:
        portable = options.view_as(PortableOptions)
        endpoint, patience = portable.job_endpoint, portable.job_server_timeout
        shared = PatientJobService(endpoint, patience) if endpoint else None
        with tempfile.TemporaryDirectory(prefix="gantry-staging-") as self._staging_folder:
            try:
                result = GantryResult.replacing(super().run_pipeline(pipeline, options), shared)
                result.endpoint = endpoint or private_server().endpoint
                return result
            except grpc.RpcError as error:
                if error.code() not in _REFUSALS:
                    raise
                raise ValueError(f"Gantry refused the pipeline: {error.details()}") from None

    def run_portable_pipeline(
        self, pipeline: beam_runner_api_pb2.Pipeline, options: PipelineOptions
    ) -> portable_runner.PipelineResult:
        if _is_for_flink(options):
            return super().run_portable_pipeline(pipeline, options)
        with containers.tuned(pipeline, options):
            return super().run_portable_pipeline(pipeline, options)

    def default_environment(self, options: PipelineOptions) -> Environment:
        portable = options.view_as(PortableOptions)
        if (
            portable.environment_type
            or not _is_local(portable.job_endpoint)
            or _is_for_flink(options)
        ):
            return super().default_environment(options)
        worker_options = options.view_as(WorkerOptions)
        # Python sends its defaults too, so only the flags tell whether the cache was switched off.
        is_set = worker_options.max_cache_memory_usage_mb or _was_given(options, "max_cache")
        if tuning.KNOWS_THIS_BEAM and not is_set:
            worker_options.max_cache_memory_usage_mb = _CACHE_MB
        # dill holds on to the main module, and a shared server may start workers days later.
        uses_dill = "dill" in options.view_as(SetupOptions).pickle_library
        may_fork = tuning.KNOWS_THIS_BEAM and not uses_dill and not portable.job_endpoint
        flags = nursery.start(_run_forked_worker) if may_fork else []
        return SubmitterEnvironment.staging_in(self._staging_folder, options, flags)

    def create_job_service(self, options: PipelineOptions) -> portable_runner.JobServiceHandle:
        if options.view_as(PortableOptions).job_endpoint:
            return super().create_job_service(options)
        return _PrivateHandle(private_server(), options)


class _PrivateHandle(portable_runner.JobServiceHandle):
    def __init__(self, server: PrivateServer, options: PipelineOptions) -> None:
        super().__init__(server.jobs, options)
        self._channel = server.channel

    def stage(self, proto_pipeline: beam_runner_api_pb2.Pipeline, *where: Any) -> None:
        """Stages over the existing channel, whose options a Unix socket needs."""
        _endpoint, token = where
        files = artifact_service.BeamFilesystemHandler(None).file_reader
        artifact_service.offer_artifacts(
            beam_artifact_api_pb2_grpc.ArtifactStagingServiceStub(self._channel),
            artifact_service.ArtifactRetrievalService(files),
            token,
        )


def _run_forked_worker(arguments: list[str]) -> None:
    from gantry_beam import worker

    worker.run(arguments[len(bootstrap([])) :])


def _was_given(options: PipelineOptions, flag_prefix: str) -> bool:
    return any(flag.startswith(f"--{flag_prefix}") for flag in options._flags or ())


def _is_for_flink(options: PipelineOptions) -> bool:
    # Declaring the option would clash with programs that have one of that name.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--engine", nargs="?")
    flag = parser.parse_known_args(options._flags or [])[0].engine
    experiment = options.view_as(DebugOptions).lookup_experiment("engine")
    return bool((experiment or options._all_options.get("engine") or flag) == "flink")


def _is_local(job_endpoint: str | None) -> bool:
    host = urllib.parse.urlsplit(f"//{job_endpoint or 'localhost'}").hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
