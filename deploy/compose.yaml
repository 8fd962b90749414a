# A quick start, not for production. After scripts/package:
#   docker compose --file deploy/compose.yaml up --build --detach
#   docker compose --file deploy/compose.yaml exec keycloak keypulse tail keycloak-events --from earliest
# Then log in at http://localhost:8080 as admin, with the password admin.
name: keypulse

services:
  keycloak:
    build:
      context: ../dist
      dockerfile: ../deploy/Containerfile
      args:
        KC_DB: dev-file
    command: [start, --optimized, --http-enabled=true, --hostname-strict=false, --cache=local]
    environment:
      KC_BOOTSTRAP_ADMIN_USERNAME: admin
      KC_BOOTSTRAP_ADMIN_PASSWORD: admin
      KC_SPI_EVENTS_LISTENER__KEYPULSE__URL: pulsar://pulsar:6650
      KC_SPI_EVENTS_LISTENER__KEYPULSE__ALL_REALMS: "true"
    depends_on:
      pulsar:
        condition: service_healthy
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9000:9000
    volumes:
      - data:/opt/keycloak/data

  pulsar:
    image: apachepulsar/pulsar:5.0.2
    command: [bin/pulsar, standalone, --advertised-address, pulsar, --no-functions-worker, --no-stream-storage]
    healthcheck:
      test: [CMD, bin/pulsar-admin, topics, list, public/default]
      interval: 10s
      retries: 30

volumes:
  data:
