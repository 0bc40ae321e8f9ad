FROM python:3.13-slim AS build
RUN python -m venv /opt/pump
COPY pyproject.toml README.md /source/
COPY pump /source/pump
COPY settings/*.toml /source/settings/
COPY settings/plugins /source/settings/plugins
RUN /opt/pump/bin/pip install --no-cache-dir "/source[all]"

FROM python:3.13-slim
COPY --from=build /opt/pump /opt/pump
ENV PATH=/opt/pump/bin:$PATH

# A new named volume takes its owner from the directory that it is mounted on. Settings with no `state` keep their
# journal in settings.state, so that name leads to the volume.
RUN useradd --uid 10001 --user-group --create-home pump \
    && install --directory --owner pump --group pump /pump/state /pump/data \
    && ln --symbolic state /pump/settings.state
USER 10001:10001
WORKDIR /pump
VOLUME ["/pump/state", "/pump/data"]

# No shell stands in between, so SIGTERM reaches pump itself.
ENTRYPOINT ["pump"]
CMD ["run", "settings.toml"]
