# SWARMGATE_KEY=$(swarmgate key) OPENAI_API_KEY=... docker compose -f deploy/compose.yaml up
services:
  swarmgate:
    build: ..
    command: [serve, --config, /etc/swarmgate.yaml, --host, 0.0.0.0, --workers, "2", --log-format, json]
    environment: [SWARMGATE_KEY, OPENAI_API_KEY]
    ports: ["127.0.0.1:4747:4747"]
    volumes:
      - ./gateway.yaml:/etc/swarmgate.yaml:ro
      - ledger:/home/swarmgate/data
    stop_grace_period: 40s
    depends_on: [valkey]
  valkey:
    image: valkey/valkey:8
    command: [valkey-server, --appendonly, "yes"]
    volumes: ["store:/data"]
volumes:
  ledger:
  store:
