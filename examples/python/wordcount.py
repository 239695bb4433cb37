"""Counts the words of --input into files that start with --output."""

import argparse
import re

import apache_beam as beam

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--input", required=True)
parser.add_argument("--output", required=True)
files, flags = parser.parse_known_args()

with beam.Pipeline(argv=flags) as pipeline:
    (
        pipeline
        | beam.io.ReadFromText(files.input)
        | beam.FlatMap(lambda line: re.findall(r"[\w']+", line))
        | beam.combiners.Count.PerElement()
        | beam.MapTuple(lambda word, count: f"{word}: {count}")
        | beam.io.WriteToText(files.output)
    )
