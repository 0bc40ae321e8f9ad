# A small network to try pump on: see docs/deployment.md.
#   docker compose up --build                     a broker, an origin with a feeder, and one pump
#   docker compose --profile cluster up --build   the same, and three pumps that share PostgreSQL
name: pump

x-environment: &environment
  BROKER: amqp://pump:${BROKER_PASSWORD:-try-pump}@rabbitmq
  ORIGIN: http://origin/

x-container: &container
  build: .
  init: true # reaps what tasks leave behind, and passes SIGTERM on
  restart: unless-stopped
  stop_grace_period: 20s
  environment: *environment

x-healthcheck: &healthcheck
  test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8642/healthz')"]
  interval: 5s
  timeout: 5s
  start_period: 30s

services:
  rabbitmq:
    image: rabbitmq:4
    hostname: rabbitmq # it keeps its queues under this name
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: pump
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:-try-pump}
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      # Not rabbitmq-diagnostics: run as root before the server is up, it makes a cookie that the server cannot read.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 60s

  origin:
    image: nginx:stable
    restart: unless-stopped
    volumes:
      # nocopy leaves the volume to the feeder's user.
      - { type: volume, source: origin, target: /usr/share/nginx/html, read_only: true, volume: { nocopy: true } }

  feeder:
    <<: *container
    entrypoint: [sh, feeder.sh]
    volumes:
      - ./settings/compose/feeder.sh:/pump/feeder.sh:ro
      - ./settings/compose/feeder.toml:/pump/settings.toml:ro
      - origin:/pump/data
    depends_on:
      origin: { condition: service_started }
      pump: { condition: service_healthy }

  pump:
    <<: *container
    healthcheck: *healthcheck
    ports:
      - 127.0.0.1:8642:8642
    volumes:
      - ./settings/compose/pump.toml:/pump/settings.toml:ro
      - state:/pump/state
      - data:/pump/data
    depends_on:
      rabbitmq: { condition: service_healthy }

  postgresql:
    image: postgres:17
    profiles: [cluster]
    restart: unless-stopped
    environment:
      POSTGRES_USER: pump
      POSTGRES_PASSWORD: ${JOURNAL_PASSWORD:-try-pump}
    volumes:
      - postgresql:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pump]
      interval: 5s
      start_period: 60s

  cluster:
    <<: *container
    profiles: [cluster]
    deploy:
      replicas: 3
    healthcheck: *healthcheck
    environment:
      <<: *environment
      JOURNAL: postgresql://pump:${JOURNAL_PASSWORD:-try-pump}@postgresql/pump
    volumes:
      - ./settings/compose/cluster.toml:/pump/settings.toml:ro
      - cluster-data:/pump/data
    depends_on:
      rabbitmq: { condition: service_healthy }
      postgresql: { condition: service_healthy }

volumes:
  rabbitmq:
  origin:
  state:
  data:
  postgresql:
  cluster-data:
