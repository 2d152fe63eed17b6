# The platform side: platform-server, rootnode-certs and rootnode. Build from the repository's root.
FROM rust:1.94-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p platform-server -p rootnode-certs

FROM debian:bookworm-slim
# To verify a database elsewhere.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A new volume takes its owner from the directory that it covers.
RUN useradd --uid 10001 --user-group rootnode \
 && install -d -m 700 -o rootnode -g rootnode /pki /gateway /var/lib/rootnode
COPY --from=build /src/target/release/platform-server /src/target/release/rootnode-certs \
  /src/target/release/rootnode /usr/bin/
COPY config/resource-policy.yaml deploy/platform/lab-hosts.seed.yaml /config/
ENV ROOTNODE_CONFIG_DIR=/config ROOTNODE_PKI_DIR=/pki
USER rootnode
WORKDIR /var/lib/rootnode
CMD ["platform-server", "serve"]
