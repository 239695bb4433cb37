"""A Python SDK worker that follows Beam's boot contract: provision, fetch artifacts, run."""

import argparse
import atexit
import ctypes
import gc
import hashlib
import io
import json
import logging
import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

import grpc
from apache_beam.portability import common_urns
from apache_beam.portability.api import (
    beam_artifact_api_pb2,
    beam_artifact_api_pb2_grpc,
    beam_provision_api_pb2,
    beam_provision_api_pb2_grpc,
    beam_runner_api_pb2,
)
from apache_beam.runners.worker import sdk_worker_main
from apache_beam.runners.worker.worker_id_interceptor import WorkerIdInterceptor
from google.protobuf import json_format, text_format

from gantry_beam import nursery, packages, tuning
from gantry_beam.environment import bootstrap

_CONTINUATION = "gantry:artifact:role:continuation:v1"


def main() -> None:
    run(sys.argv[1:])


def run(arguments: list[str]) -> NoReturn:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provision_endpoint", required=True)
    parser.add_argument("--semi_persist_dir", required=True, type=Path)
    parser.add_argument("--packages_key", default="", help="for a runner that does not give one")
    flags, _ = parser.parse_known_args(arguments)
    sys.argv[1:] = []
    # The Gantry server and its workers talk directly, whatever proxy the submitter uses.
    os.environ["no_grpc_proxy"] = ",".join(
        filter(None, [_no_proxy(), flags.provision_endpoint.rpartition(":")[0]])
    )
    metadata = _provision(flags.provision_endpoint, flags.semi_persist_dir)
    if packages_key := metadata.get("gantry_packages_key", flags.packages_key):
        installed = str(packages.install(packages_key, flags.semi_persist_dir / "staged"))
        # They may replace versions that Beam has already imported, so the worker starts over.
        if installed not in sys.path:
            os.execv(
                sys.executable, [sys.executable, *bootstrap([installed, *sys.path]), *arguments]
            )

    # Logs go over the Fn API. On standard error too, they would reach the submitter twice.
    logging.root.handlers.clear()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if tuning.is_for_this_runner():
        tuning.apply()
    gc.enable()
    sdk_worker_main.main(sys.argv)
    _exit()


def _exit() -> NoReturn:
    """Taking the interpreter apart costs a small job a tenth of its time, and only closes files."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    if any(os.path.isfile(f"/dev/fd/{number}") for number in nursery.open_descriptors()):
        # Unlike sys.exit, this does not unwind into the code of a submitter that was forked.
        ctypes.pythonapi.Py_Exit(0)
    os._exit(0)


def _no_proxy() -> str:
    return os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))


def _provision(endpoint: str, folder: Path) -> dict[str, str]:
    """Fetches the job's files, and describes the job in the variables that Beam's harness reads.

    Returns the runner's metadata.
    """
    identity = [("worker_id", os.environ["WORKER_ID"])]
    # Beam reads this when it is imported, which for a forked worker was in the submitter.
    WorkerIdInterceptor._worker_id = os.environ["WORKER_ID"]
    unlimited = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(endpoint, unlimited) as channel:
        request = beam_provision_api_pb2.GetProvisionInfoRequest()
        provision = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        info = provision.GetProvisionInfo(request, metadata=identity).info
    with grpc.insecure_channel(info.artifact_endpoint.url, unlimited) as channel:
        retrieval = beam_artifact_api_pb2_grpc.ArtifactRetrievalServiceStub(channel)
        for pieces in _files(info.dependencies):
            name = _staged_name(pieces[0])
            # A worker that has started over has them already.
            if name and not (path := folder / "staged" / name).exists():
                wanted = (beam_artifact_api_pb2.GetArtifactRequest(artifact=one) for one in pieces)
                answers = (retrieval.GetArtifact(one, metadata=identity) for one in wanted)
                _save(pieces[0], (chunk.data for answer in answers for chunk in answer), path)

    options_file = folder / "options.json"
    options = json.loads(json_format.MessageToJson(info.pipeline_options), parse_float=_number)
    options_file.write_text(json.dumps(options))
    os.environ.update(
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.logging_endpoint),
        STATUS_API_SERVICE_DESCRIPTOR=text_format.MessageToString(info.status_endpoint),
        PIPELINE_OPTIONS_FILE=str(options_file),
        RUNNER_CAPABILITIES=" ".join(info.runner_capabilities),
        SEMI_PERSISTENT_DIRECTORY=str(folder),
        JOB_ID=info.metadata["job_id"],
    )
    return dict(info.metadata)


def _number(text: str) -> float:
    """Other SDKs send integers as doubles, and Beam's parser refuses "2.0" for one."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _files(
    artifacts: Iterable[beam_runner_api_pb2.ArtifactInformation],
) -> list[list[beam_runner_api_pb2.ArtifactInformation]]:
    """Each file's pieces. On Flink, a large file has several."""
    files: list[list[beam_runner_api_pb2.ArtifactInformation]] = []
    for artifact in artifacts:
        if artifact.role_urn != _CONTINUATION:
            files.append([])
        files[-1].append(artifact)
    return files


def _staged_name(artifact: beam_runner_api_pb2.ArtifactInformation) -> str:
    if artifact.role_urn == common_urns.artifact_roles.PIP_REQUIREMENTS_FILE.urn:
        return packages.TRANSFORM_REQUIREMENTS
    if artifact.role_urn != common_urns.artifact_roles.STAGING_TO.urn:
        return ""
    role = beam_runner_api_pb2.ArtifactStagingToRolePayload.FromString(artifact.role_payload)
    return str(role.staged_name)


def _save(
    artifact: beam_runner_api_pb2.ArtifactInformation, chunks: Iterable[bytes], path: Path
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    expected = beam_runner_api_pb2.ArtifactFilePayload.FromString(artifact.type_payload).sha256
    # Flink gives no hash.
    if expected and digest.hexdigest() != expected:
        raise RuntimeError(f"The artifact {path.name} arrived damaged.")


if __name__ == "__main__":
    main()
