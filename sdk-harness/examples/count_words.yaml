# Start `wordcount expansion-service`, and then:
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file=count_words.yaml --runner=gantry_beam.GantryRunner
pipeline:
  type: chain
  transforms:
    - type: CountWords
      config: { path: LICENSE }
    - type: Filter
      config: { language: python, keep: count > 60 }
    - type: LogForTesting

providers:
  - type: remote
    config: { address: "localhost:8097" }
    transforms: { CountWords: "gantry:example:count_words:v1" }
