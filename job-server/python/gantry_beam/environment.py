"""Workers that start the way the submitting process did."""

import json
import os
import sys
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.runners.portability.stager import Stager
from apache_beam.transforms import environments
from apache_beam.transforms.resources import resource_hints_from_options

_URN = "gantry:env:command:v1"

# The path is set first, because Beam or this package may be importable only through it. The
# handler silences the warnings that importing Beam has already given in the submitter.
# Collecting garbage during imports finds none; the worker turns it back on.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv.pop(1).split('\\n'); "
    "import gc; gc.disable(); "
    "import logging; logging.root.addHandler(logging.NullHandler()); "
    "from gantry_beam.worker import main; main()"
)


def bootstrap(path: list[str]) -> list[str]:
    """The interpreter's arguments for a worker with this module path."""
    return ["-c", _BOOTSTRAP, "\n".join(map(str, path))]


class SubmitterEnvironment(environments.Environment):
    interpreter_flags: list[str]

    @classmethod
    def staging_in(
        cls, folder: str, options: PipelineOptions, interpreter_flags: list[str]
    ) -> SubmitterEnvironment:
        setup = options.view_as(SetupOptions)
        # The workers are on this machine, so downloading for them at each submission gains nothing.
        setup.requirements_cache = setup.requirements_cache or "skip"
        environment = cls(
            capabilities=environments.python_sdk_capabilities(),
            # The workers have this interpreter's packages, so `pip freeze` would only cost time.
            artifacts=Stager.create_job_resources(
                options, folder, log_submission_env_dependencies=False
            ),
            resource_hints=resource_hints_from_options(options),
        )
        environment.interpreter_flags = interpreter_flags
        return environment

    def to_runner_api_parameter(self, context: Any) -> tuple[str, bytes]:
        program = {
            # Not resolved: the target of a virtualenv's symlink is outside the virtualenv.
            "command": sys.executable,
            "args": [*self.interpreter_flags, *bootstrap(sys.path)],
            "cwd": os.getcwd(),
            "env": {name: value for name, value in os.environ.items() if _is_text(name + value)},
        }
        return _URN, json.dumps(program).encode()


def _is_text(variable: str) -> bool:
    """Python reads bytes that are not UTF-8 as lone surrogates, which JSON cannot carry."""
    return not any("\ud800" <= character <= "\udfff" for character in variable)
