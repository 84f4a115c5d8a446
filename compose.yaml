# Corral in containers: `docker compose up --scale worker=4`. See docs/compose.md.
name: corral

x-corral: &corral
  image: ${CORRAL_IMAGE:-corral}
  pull_policy: never
  init: true
  restart: unless-stopped
  env_file:
    - path: corral.env
      required: false
  environment:
    DATABASE_URL: postgresql://corral@/corral?host=/run/postgresql
    REDIS_URL: unix:///run/redis/redis.sock
    CORRAL_URL: ${CORRAL_URL:-http://127.0.0.1:${CORRAL_PORT:-8000}}
    CORRAL_HEARTBEAT_FILE: /tmp/heartbeat
  volumes:
    - &data data:/data
    - &postgres-socket postgres-socket:/run/postgresql
    - &redis-socket redis-socket:/run/redis
  depends_on:
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test: find /tmp/heartbeat -newermt '-30 seconds' | grep -q .
    interval: 5s
    start_period: 5m

services:
  # Postgres and Redis have no network. Only containers that mount their sockets can reach them.
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15-bookworm}
    # A failed statement, and the detail of its error, can quote a prompt.
    command: >-
      postgres --listen_addresses= --max_connections=300
      --log_min_messages=log --log_min_error_statement=panic --log_error_verbosity=terse
    environment:
      POSTGRES_USER: corral
      POSTGRES_HOST_AUTH_METHOD: trust
    network_mode: none
    restart: unless-stopped
    shm_size: 256m
    stop_grace_period: 1m
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql
    healthcheck:
      # The server that first makes the database answers too, but it is not process 1.
      test: grep -qx postgres /proc/1/comm && pg_isready --username=corral
      interval: 2s
      start_period: 1m

  redis:
    image: ${REDIS_IMAGE:-redis:7-bookworm}
    command: [redis-server, --port, "0", --unixsocket, /data/redis.sock, --unixsocketperm, "777", --save, ""]
    network_mode: none
    restart: unless-stopped
    volumes:
      - redis-socket:/data
    healthcheck:
      test: redis-cli -s /data/redis.sock ping | grep -q PONG
      interval: 2s
      start_period: 1m

  migrate:
    <<: *corral
    build:
      context: .
      network: host
      args:
        - PYTHON_IMAGE
    command: corral prepare
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  web:
    <<: *corral
    ports:
      - 127.0.0.1:${CORRAL_PORT:-8000}:8000
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"
      interval: 10s
      start_period: 1m

  # The only service that sees the engine. It starts as root just to join the socket's group.
  worker:
    <<: *corral
    user: root
    command:
      - sh
      - -c
      - exec setpriv --reuid=corral --regid=corral --groups=$$(stat -c %g /run/docker.sock)
        env HOME=/data corral worker
    stop_grace_period: 30s
    volumes:
      - *data
      - *postgres-socket
      - *redis-socket
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/run/docker.sock

  control:
    <<: *corral
    command: corral worker --control

  beat:
    <<: *corral
    command: corral beat

volumes:
  data:
  postgres:
  postgres-socket:
  redis-socket:
