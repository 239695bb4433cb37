"""A Python pipeline that leaves reading and counting to the Rust program `wordcount`.

python count_words.py --program=target/release/examples/wordcount \\
    --input=LICENSE --output=counts --runner=gantry_beam.GantryRunner
"""

import argparse
import subprocess

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--program", "--input", "--output"):
        parser.add_argument(name, required=True)
    arguments, flags = parser.parse_known_args()

    command = [arguments.program, "expansion-service", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            assert service.stdout
            address = service.stdout.readline().split()[-1]
            with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
                (
                    pipeline
                    | beam.SchemaAwareExternalTransform(
                        "gantry:example:count_words:v1", address, path=arguments.input
                    )
                    | beam.Map(lambda row: f"{row.word}: {row.count}")
                    | beam.io.WriteToText(arguments.output)
                )
        finally:
            service.terminate()


if __name__ == "__main__":
    main()
