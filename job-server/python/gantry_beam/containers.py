"""Takes the tuning of Gantry's own workers into any Python image, as a staged Beam plugin."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions, SetupOptions
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.stager import Stager

from gantry_beam import tuning

# The image may have another release of gantry_beam.
_PACKAGE = "gantry_tuning"
_PYTHON_SDK = "beam:version:sdk_base:apache/beam_python"


@contextlib.contextmanager
def tuned(pipeline: beam_runner_api_pb2.Pipeline, options: PipelineOptions) -> Iterator[None]:
    """Changes the pipeline for good, and the options while it is being submitted."""
    environments = [
        environment
        for environment in pipeline.components.environments.values()
        if any(name.startswith(_PYTHON_SDK) for name in environment.capabilities)
    ]
    setup = options.view_as(SetupOptions)
    plugins = setup.beam_plugins
    # Every Python worker of the job imports the plugin, and would warn if it could not.
    if (
        tuning.KNOWS_THIS_BEAM
        and {one.urn for one in environments} == {common_urns.environments.DOCKER.urn}
        and not options.view_as(DebugOptions).lookup_experiment("no_staged_dir_in_sys_path")
    ):
        for environment in environments:
            environment.dependencies.extend(
                Stager._create_file_stage_to_artifact(str(file), f"{_PACKAGE}/{file.name}")
                for file in sorted(Path(tuning.__file__).parent.glob("*.py"))
            )
        setup.beam_plugins = [f"{_PACKAGE}.plugin", *(plugins or ())]
    try:
        yield
    finally:
        setup.beam_plugins = plugins
