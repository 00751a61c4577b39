# Two images: `gateway`, the default, and `aegra`, a LangGraph server with Muster's graph. See docs/guides/deployment.md.

FROM python:3.12-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1


FROM base AS wheel
WORKDIR /src
COPY requirements-dev.lock ./
RUN python -m venv /opt/build && /opt/build/bin/pip install -c requirements-dev.lock hatchling
COPY pyproject.toml README.md config.yaml langgraph.json ./
COPY skills skills
COPY muster muster
COPY app app
RUN /opt/build/bin/hatchling build -t wheel -d /wheels


# In both, the dependencies come first, so that a change to the source does not install them again.
FROM base AS gateway-packages
COPY requirements.lock /src/
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-deps --only-binary :all: -r /src/requirements.lock
COPY --from=wheel /wheels /wheels
RUN /opt/venv/bin/pip install --no-deps /wheels/*.whl && /opt/venv/bin/pip check

FROM base AS aegra-packages
COPY deploy/aegra.lock /src/
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-deps --only-binary :all: -r /src/aegra.lock
COPY --from=wheel /wheels /wheels
RUN /opt/venv/bin/pip install --no-deps /wheels/*.whl && /opt/venv/bin/pip check


FROM base AS runtime
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin muster
# HOME, for a platform that runs the image under a uid of its own choosing.
ENV PATH=/opt/venv/bin:$PATH HOME=/home/muster
# A config.yaml, .env and skills/ that are mounted here are found. Without them the packaged config serves.
WORKDIR /config


FROM runtime AS aegra
COPY --from=aegra-packages /opt/venv /opt/venv
COPY --chown=10001:10001 deploy/aegra.json deploy/graph.py /opt/graph/
ENV AEGRA_CONFIG=/opt/graph/aegra.json
USER 10001:10001
EXPOSE 2026
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 2026); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
CMD ["uvicorn", "aegra_api.main:app", "--host", "0.0.0.0", "--port", "2026"]


FROM runtime AS gateway
COPY --from=gateway-packages /opt/venv /opt/venv
# A new named volume takes this folder's owner.
RUN install -d -o 10001 -g 10001 -m 700 /data
ENV MUSTER_DATA_DIR=/data
VOLUME /data
USER 10001:10001
EXPOSE 8000
# Not /ready: a supervisor that restarts unhealthy containers would restart this one whenever its upstream is down.
# Not urllib, which would ask through HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.getenv('PORT') or 8000)); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
CMD ["sh", "-c", "exec muster serve --host \"${HOST:-0.0.0.0}\" --port \"${PORT:-8000}\" ${CONFIG:+--config \"$CONFIG\"}"]
