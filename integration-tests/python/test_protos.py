"""Our proto files, as reflection serves them, against the descriptors in Beam's wheel."""

import pytest
from apache_beam.portability import api  # noqa: F401 (loads Beam's descriptors)
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

FILES = ["pipeline", "metrics", "job", "fn_api", "schema", "expansion", "windows"]
BEAM = descriptor_pool.Default()


@pytest.fixture(scope="module")
def ours(server):
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(server.channel))
    return [pool.FindFileByName(f"beam/{name}.proto") for name in FILES]


def with_nested(messages):
    for message in messages:
        yield message
        yield from with_nested(message.nested_types)


def fields(message):
    proto = descriptor_pb2.DescriptorProto()
    message.CopyToProto(proto)
    oneofs = [oneof.name for oneof in proto.oneof_decl]
    return {
        field.number: (
            field.name,
            field.type,
            field.type_name,
            field.label,
            field.proto3_optional,
            oneofs[field.oneof_index] if field.HasField("oneof_index") else None,
        )
        for field in proto.field
    }


def methods(service):
    return {
        m.name: (
            m.input_type.full_name,
            m.output_type.full_name,
            m.client_streaming,
            m.server_streaming,
        )
        for m in service.methods
    }


def test_every_message_has_exactly_beams_fields(ours):
    messages = [m for file in ours for m in with_nested(file.message_types_by_name.values())]
    assert len(messages) > 150
    for message in messages:
        theirs = BEAM.FindMessageTypeByName(message.full_name)
        assert fields(message) == fields(theirs), message.full_name
        for enum in message.enum_types:
            their_values = BEAM.FindEnumTypeByName(enum.full_name).values
            assert {v.name: v.number for v in enum.values} == {
                v.name: v.number for v in their_values
            }


def test_every_service_has_exactly_beams_methods(ours):
    services = [service for file in ours for service in file.services_by_name.values()]
    assert len(services) == 11
    for service in services:
        assert methods(service) == methods(BEAM.FindServiceByName(service.full_name))


def test_health_and_the_list_of_services(server):
    job_service = "org.apache.beam.model.job_management.v1.JobService"
    for name in ("", job_service):
        reply = health_pb2_grpc.HealthStub(server.channel).Check(
            health_pb2.HealthCheckRequest(service=name)
        )
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert job_service in ProtoReflectionDescriptorDatabase(server.channel).get_services()
