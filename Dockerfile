# One image for every process of Corral. compose.yaml shows how to run them.
ARG PYTHON_IMAGE=python:3.15-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
RUN python3 -m venv /opt/corral
COPY . /source
RUN /opt/corral/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[s3]'

FROM ${PYTHON_IMAGE}
# The client programs are for `corral backup` and `corral restore`.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data corral \
    && install --directory --owner corral --group corral --mode 700 /data
COPY --from=build /opt/corral /opt/corral
ENV PATH=/opt/corral/bin:$PATH CORRAL_DATA_DIR=/data CORRAL_LOG_FORMAT=json PYTHONUNBUFFERED=1
USER corral
EXPOSE 8000
CMD ["corral", "web", "--host=0.0.0.0"]
