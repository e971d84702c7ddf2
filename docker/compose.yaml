# A fleet on one machine: PostgreSQL, Ray's head, the service, and a worker for each profile.
#
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f docker/compose.yaml run --rm service token create admin --role admin
#   docker compose -f docker/compose.yaml --profile nvidia up -d
name: tunery

x-ray: &ray
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?make one with openssl rand -hex 32}
  TUNERY_RAY: head:6379

x-node: &node
  environment: *ray
  init: true
  restart: unless-stopped
  shm_size: 256m
  stop_grace_period: 45s

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: tunery
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 16}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tunery]
      interval: 2s
      retries: 30
    restart: unless-stopped

  head:
    <<: *node
    build: { <<: *build, target: base }
    user: "1000"
    command: [worker, --head]

  service:
    <<: *node
    build: { <<: *build, target: service }
    environment:
      <<: *ray
      TUNERY_DB: postgresql://tunery:${POSTGRES_PASSWORD}@database/tunery
    # Tokens travel in the clear, so put a TLS proxy in front before you publish this further.
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      database: { condition: service_healthy }
      head: { condition: service_started }

  cpu:
    <<: *node
    profiles: [cpu]
    build: { <<: *build, target: cpu }
    hostname: cpu

  nvidia:
    <<: *node
    profiles: [nvidia]
    build: { <<: *build, target: nvidia }
    hostname: nvidia
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  # For these two, RENDER_GID is the group that owns /dev/dri/renderD128 on the host.
  intel:
    <<: *node
    profiles: [intel]
    build: { <<: *build, target: intel }
    hostname: intel
    devices: [/dev/dri]
    group_add: ["${RENDER_GID:-video}"]

  amd:
    <<: *node
    profiles: [amd]
    build: { <<: *build, target: amd }
    hostname: amd
    devices: [/dev/kfd, /dev/dri]
    group_add: ["${RENDER_GID:-video}"]

volumes:
  database:
