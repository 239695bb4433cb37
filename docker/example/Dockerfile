# A custom container: Beam's image for your Python and Beam versions, plus what your DoFns import.
#
#   docker build -t my-worker docker/example
#   python my_pipeline.py --runner=gantry_beam.GantryRunner \
#       --environment_type=DOCKER --environment_config=my-worker
ARG BEAM_IMAGE=apache/beam_python3.14_sdk:2.79.0
FROM ${BEAM_IMAGE}
# Anything goes here, such as `RUN pip install ...` or `RUN apt-get install ...`.
COPY pig_latin.py /opt/example/
ENV PYTHONPATH=/opt/example
