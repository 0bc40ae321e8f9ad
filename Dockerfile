FROM python:3.13-slim AS build
RUN python -m venv /opt/pump
COPY pyproject.toml README.md /source/
COPY pump /source/pump
RUN /opt/pump/bin/pip install --no-cache-dir "/source[all]"

FROM python:3.13-slim
COPY --from=build /opt/pump /opt/pump
ENV PATH=/opt/pump/bin:$PATH

# A new named volume takes its owner from the directory that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home pump \
    && install --directory --owner pump --group pump /pump/state /pump/data
USER 10001:10001
WORKDIR /pump
VOLUME ["/pump/state", "/pump/data"]

# No shell stands in between, so SIGTERM reaches pump itself.
ENTRYPOINT ["pump"]
CMD ["run", "settings.toml"]
