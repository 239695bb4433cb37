"""A Rust pipeline calls the transforms of expansion services."""

import sys
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import grpc
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_expansion_api_pb2_grpc, external_transforms_pb2
from apache_beam.runners.portability.expansion_service import ExpansionServiceServicer

from harness import programs


@beam.PTransform.register_urn(
    "python:total:v1", external_transforms_pb2.ExternalConfigurationPayload
)
def total(_, configuration, __):
    factor = beam.coders.RowCoder(configuration.schema).decode(configuration.payload).factor
    return (
        beam.Map(lambda row: (row.item, row.quantity * factor))
        | beam.CombinePerKey(sum)
        | beam.Map(lambda pair: beam.Row(quantity=int(pair[1]), item=str(pair[0])))
    )


@pytest.fixture
def python_service(tmp_path):
    """Beam's own service, but on loopback."""
    worker = tmp_path / "worker"
    worker.write_text(f'#!/bin/sh\nexec {sys.executable} -m gantry_beam.worker "$@"\n')
    worker.chmod(0o700)
    options = PipelineOptions(
        ["--environment_type=PROCESS", f"--environment_options=process_command={worker}"],
        experiments=["disable_logging_submission_environment"],
        sdk_location="container",
    )
    service = grpc.server(ThreadPoolExecutor(2))
    beam_expansion_api_pb2_grpc.add_ExpansionServiceServicer_to_server(
        ExpansionServiceServicer(options), service
    )
    port = service.add_insecure_port("127.0.0.1:0")
    service.start()
    yield f"127.0.0.1:{port}"
    service.stop(None)


def test_a_python_transform(case, python_service):
    assert case("crossing::calls_external", python_service, "python:total:v1").stdout


def test_a_transform_whose_files_are_fetched_and_staged(case):
    staged = ["--environment_type=PROCESS", f"--environment_config={programs.BOOT}"]
    with programs.expansion_service(programs.CASES, *staged) as address:
        assert case("crossing::calls_external", address, "cases:total:v1").stdout


def test_the_services_refusal_is_passed_on(case, python_service):
    errors = case("crossing::calls_external", python_service, "absent:v1", succeeds=False).stderr
    assert "cannot expand 'absent:v1'" in errors and "KeyError" in errors
