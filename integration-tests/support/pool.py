"""A worker pool that starts nothing, so that a test can play the worker."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc


class Pool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    def __init__(self, error):
        self.error = error
        self.started = queue.Queue()
        self.stopped = queue.Queue()

    def StartWorker(self, request, context):
        self.started.put(request)
        return beam_fn_api_pb2.StartWorkerResponse(error=self.error)

    def StopWorker(self, request, context):
        self.stopped.put(request.worker_id)
        return beam_fn_api_pb2.StopWorkerResponse()


@contextlib.contextmanager
def idle_pool(error="", host="127.0.0.1", port=0):
    pool, server = Pool(error), grpc.server(ThreadPoolExecutor(2))
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
    pool.port = server.add_insecure_port(f"{host}:{port}")
    pool.address = f"{host}:{pool.port}"
    server.start()
    try:
        yield pool
    finally:
        server.stop(0)
