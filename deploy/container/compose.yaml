# The platform side. docs/install.md gives the steps, and what .env must hold.
x-rootnode: &rootnode
  build: { context: ../.., dockerfile: deploy/container/Dockerfile }
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# PostgreSQL has no TLS here, since only this file's own network reaches it.
services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: rootnode
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set DATABASE_PASSWORD in .env}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=rootnode]
      interval: 2s
      retries: 30
    volumes: ["database:/var/lib/postgresql/data"]

  server:
    <<: *rootnode
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      DATABASE_URL: postgres://rootnode:${DATABASE_PASSWORD:?set DATABASE_PASSWORD in .env}@postgres/rootnode?sslmode=disable
      ROOTNODE_KEY: ${ROOTNODE_KEY:?set ROOTNODE_KEY in .env}
      ROOTNODE_GATEWAY_URL: ${ROOTNODE_GATEWAY_URL:?set ROOTNODE_GATEWAY_URL in .env}
      ROOTNODE_LISTEN: 0.0.0.0:7080
    ports: ["127.0.0.1:7080:7080"]
    volumes: ["./config:/config:ro", "pki:/pki", "gateway:/gateway", "bundles:/var/lib/rootnode"]

  gateway:
    <<: *rootnode
    command: [platform-server, gateway]
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      ROOTNODE_GATEWAY_DATABASE_URL: postgres://rootnode_gateway:${GATEWAY_PASSWORD:?set GATEWAY_PASSWORD in .env}@postgres/rootnode?sslmode=disable
      ROOTNODE_GATEWAY_URL: ${ROOTNODE_GATEWAY_URL:?set ROOTNODE_GATEWAY_URL in .env}
      ROOTNODE_GATEWAY_LISTEN: 0.0.0.0:7081
      ROOTNODE_PKI_DIR: /gateway
    ports: ["127.0.0.1:7081:7081"]
    volumes: ["gateway:/gateway"]

volumes:
  bundles:
  database:
  gateway:
  pki:
