# In place of the images that the Compose file and the chart name: the same servers from conda-forge,
# with the users, folders and variables that those images document.
FROM bed.local/base:1 AS servers
COPY servers /opt/servers
ENV PATH=/opt/servers/bin:$PATH
RUN useradd --uid 999 postgres && useradd --uid 1000 seaweed && ln -s /bin/busybox /usr/local/bin/wget

FROM servers AS postgres
RUN install -d -o postgres /var/lib/postgresql/data /var/run/postgresql
COPY start-postgres /usr/local/bin/
ENV PGDATA=/var/lib/postgresql/data PGHOST=/var/run/postgresql
USER postgres
STOPSIGNAL SIGINT
ENTRYPOINT ["bash", "/usr/local/bin/start-postgres"]

FROM servers AS redis
USER 999

FROM servers AS seaweedfs
RUN install -d -o seaweed /data
WORKDIR /data

FROM servers AS prometheus
RUN install -d -o nobody /prometheus
USER nobody
ENTRYPOINT ["prometheus"]
CMD ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
