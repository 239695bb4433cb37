"""What no job's result shows: a worker's status, its progress, and its answer to a bad instruction.

The test plays the runner.
"""

import queue
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from apache_beam import coders
from apache_beam.portability.api import beam_fn_api_pb2 as fn
from apache_beam.portability.api import (
    beam_fn_api_pb2_grpc,
    beam_provision_api_pb2,
    beam_provision_api_pb2_grpc,
)
from apache_beam.transforms.window import GlobalWindows

from harness import programs
from support.server import wait_for


class Stream:
    def __init__(self):
        self.outbound, self.opened = queue.Queue(), queue.Queue()

    def __call__(self, inbound, _context):
        self.opened.put(inbound)
        return iter(self.outbound.get, None)

    def ask(self, request):
        self.outbound.put(request)
        inbound = self.opened.get(timeout=30)
        self.opened.put(inbound)
        return next(inbound)


class Runner:
    def __init__(self, address):
        self.endpoint = {"url": address}
        self.Control, self.Data, self.WorkerStatus = Stream(), Stream(), Stream()

    def GetProvisionInfo(self, _, context):
        assert ("worker_id", "one") in context.invocation_metadata()
        info = {"control_endpoint": self.endpoint, "status_endpoint": self.endpoint}
        return beam_provision_api_pb2.GetProvisionInfoResponse(info=info)

    def GetProcessBundleDescriptor(self, *_):
        port = fn.RemoteGrpcPort(api_service_descriptor=self.endpoint, coder_id="windowed")
        source = {"urn": "beam:runner:source:v1", "payload": port.SerializeToString()}
        windowed = {"urn": "beam:coder:windowed_value:v1"}
        return fn.ProcessBundleDescriptor(
            transforms={"source": {"spec": source, "outputs": {"out": "words"}}},
            coders={
                "text": {"spec": {"urn": "beam:coder:string_utf8:v1"}},
                "window": {"spec": {"urn": "beam:coder:global_window:v1"}},
                "windowed": {"spec": windowed, "component_coder_ids": ["text", "window"]},
            },
        )

    def instruct(self, **request):
        return self.Control.ask(fn.InstructionRequest(instruction_id="question", **request))

    def send(self, data, is_last=False):
        chunk = {
            "instruction_id": "bundle",
            "transform_id": "source",
            "data": data,
            "is_last": is_last,
        }
        self.Data.outbound.put(fn.Elements(data=[chunk]))


@pytest.fixture
def runner():
    server = grpc.server(ThreadPoolExecutor(8))
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    runner = Runner(address)
    beam_provision_api_pb2_grpc.add_ProvisionServiceServicer_to_server(runner, server)
    for service in ("BeamFnControl", "BeamFnData", "BeamFnWorkerStatus"):
        getattr(beam_fn_api_pb2_grpc, f"add_{service}Servicer_to_server")(runner, server)
    server.start()
    with subprocess.Popen(
        [programs.CASES, "--id=one", f"--provision_endpoint={address}"]
    ) as worker:
        try:
            yield runner
            runner.Control.outbound.put(None)
            assert worker.wait(30) == 0
        finally:
            worker.kill()
            for stream in (runner.Control, runner.Data, runner.WorkerStatus):
                stream.outbound.put(None)
            server.stop(None)


def test_status_and_progress_of_a_bundle_whose_input_is_cut_short(runner):
    coder = coders.WindowedValueCoder(coders.StrUtf8Coder(), coders.coders.GlobalWindowCoder())
    element = coder.get_impl().encode_nested(GlobalWindows.windowed_value("word"))
    runner.Control.outbound.put(fn.InstructionRequest(instruction_id="bundle", process_bundle={}))
    runner.send(element * 2 + element[:5])
    runner.send(element[5:] + element[:-1])

    def progress():
        reply = runner.instruct(process_bundle_progress={"instruction_id": "bundle"})
        return {i.urn: i.payload for i in reply.process_bundle_progress.monitoring_infos}

    wait_for(lambda: progress().get("beam:metric:element_count:v1") == b"\x03")
    assert progress()["beam:metric:data_channel:read_index:v1"] == b"\x02"
    status = runner.WorkerStatus.ask(fn.WorkerStatusRequest(id="status")).status_info
    assert "Running bundles: 1\nbundle: for " in status and "at element 3" in status
    assert "does not take this kind of instruction" in runner.instruct(sample_data={}).error

    runner.send(b"", is_last=True)
    assert "ends in the middle of an element" in next(runner.Control.opened.get()).error
