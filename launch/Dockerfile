# The image that gke.sh builds from a run's snapshot. Nothing is installed when a pod starts.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
WORKDIR /issnet
COPY issnet-source/ ./
COPY requirements.txt gke_pod.sh ./
# requirements.txt is empty at a run's first launch.
RUN python -m pip install --no-cache-dir --constraint requirements.txt '.[tpu]'
