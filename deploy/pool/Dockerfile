# The host of the Compose file's SSH pool. Tasks run here, and never in a service's container.
ARG BASE=python:3.13-slim

FROM ${BASE}
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        openssh-server sudo procps rsync curl >/dev/null \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
    && useradd --create-home --shell /bin/bash --password '*' worker \
    && echo 'worker ALL=NOPASSWD: ALL' >/etc/sudoers.d/worker
COPY start /usr/local/sbin/start
EXPOSE 22
CMD ["bash", "/usr/local/sbin/start"]
