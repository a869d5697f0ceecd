# syntax=docker/dockerfile:1
ARG NODE_IMAGE=node:26-trixie-slim
ARG BASE_IMAGE=debian:trixie-slim

# The bundles are the same on every processor, so they are built without emulation.
FROM --platform=$BUILDPLATFORM $NODE_IMAGE AS build
WORKDIR /src
COPY package.json package-lock.json .npmrc ./
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund
COPY tsconfig.json LICENSE ./
COPY scripts scripts
COPY src src
RUN node scripts/build.mjs

FROM $NODE_IMAGE AS node

FROM $BASE_IMAGE
# Node.js needs the last two. Installing lvm2 and nvme-cli makes host identities, which all nodes would then share.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      drbd-utils lvm2 thin-provisioning-tools nvme-cli e2fsprogs xfsprogs btrfs-progs util-linux mount \
      libatomic1 libstdc++6 \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old /var/log/* /etc/nvme/host* \
 && useradd --uid 65532 --user-group --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin zea
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/LICENSE /usr/share/doc/node/LICENSE
COPY --from=build /src/dist /usr/local/lib/zea
COPY --from=build /src/LICENSE /usr/share/doc/zea/LICENSE
RUN --mount=from=build,source=/src/scripts,target=/mnt \
    echo '{"type":"module"}' > /usr/local/lib/zea/package.json \
 && ln -s ../lib/zea/zea.js /usr/local/bin/zea \
 && node /mnt/image-notices.mjs /usr/local/lib/zea /usr/share/doc/zea \
 && zea --version

LABEL org.opencontainers.image.title="Zea" \
      org.opencontainers.image.description="Storage for Kubernetes on the nodes' own disks"
# The pods that run on storage nodes ask for root themselves.
USER 65532:65532
ENTRYPOINT ["zea"]
