FROM python:3.11.14-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/streamapp \
    && /opt/streamapp/bin/pip install --no-cache-dir --constraint constraints.txt '.[mysql,otel]'

FROM python:3.11.14-slim-bookworm
RUN groupadd --gid 10001 streamapp \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/streamapp --no-create-home streamapp \
    && install --directory --owner streamapp --group streamapp /var/lib/streamapp
COPY --from=build /opt/streamapp /opt/streamapp

ARG STREAMAPP_BUILD_REV=unknown
ARG STREAMAPP_BUILD_TIME=unknown
ENV PATH=/opt/streamapp/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STREAMAPP_BUILD_REV=$STREAMAPP_BUILD_REV \
    STREAMAPP_BUILD_TIME=$STREAMAPP_BUILD_TIME \
    STREAMAPP_CONFIG=/etc/streamapp/streamapp.toml \
    STREAMAPP_MONITORING__ADDR=:6066 \
    STREAMAPP_WORKER__DATA_DIR=/var/lib/streamapp

# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /app
VOLUME /var/lib/streamapp
EXPOSE 6066
ENTRYPOINT ["streamapp"]
CMD ["worker"]
