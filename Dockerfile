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
RUN node scripts/build.mjs --without-sandbox

FROM $NODE_IMAGE AS node
RUN apt-get update && apt-get install --yes --no-install-recommends binutils && strip /usr/local/bin/node

# drbd-utils comes from its makers, as in LINSTOR's own images. Every Debian suite has 9.22, and `drbdsetup events2`,
# on which a fail-over is decided, had fixes up to 9.28. Only that package leaves this stage, so the image trusts no
# further key, and takes nothing else from LINBIT in place of Debian's.
FROM $BASE_IMAGE AS linbit
WORKDIR /packages
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates wget \
 && wget --output-document=/tmp/keyring.deb https://packages.linbit.com/public/linbit-keyring.deb \
 && apt-get install --yes --no-install-recommends /tmp/keyring.deb \
 && . /etc/os-release \
 && echo "deb http://packages.linbit.com/public $VERSION_CODENAME misc" > /etc/apt/sources.list.d/linbit.list \
 && apt-get update --error-on=any \
 && apt-get download drbd-utils \
 && dpkg --compare-versions "$(dpkg-deb --field drbd-utils_*.deb Version)" ge 9.34

FROM $BASE_IMAGE
# Node.js needs the last two packages. Python, ICU and systemd come only for xfs_scrub and for services that never run
# here; in an image built on this one, `apt-get --fix-broken install` brings them back. nvme-cli makes up a host
# identity, which all nodes would share.
RUN --mount=from=linbit,source=/packages,target=/mnt \
    apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      /mnt/drbd-utils_*.deb lvm2 thin-provisioning-tools nvme-cli e2fsprogs xfsprogs btrfs-progs util-linux mount \
      nftables restic ca-certificates libatomic1 libstdc++6 \
 && dpkg-query --show --showformat='${Package}\n' | grep -E 'python|^libicu|^libglib|^systemd$|^libsystemd-shared' \
    | xargs dpkg --purge --force-depends \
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
 && zea --version && lvm version && nvme version && mkfs.ext4 -V && mkfs.xfs -V && xfs_growfs -V && btrfs --version \
 && restic restore --help | grep --quiet exclude-xattr && find --version \
 && thin_check --version && nft --version && test -x /usr/sbin/drbdsetup && ! ldd /usr/sbin/drbdsetup | grep "not found"

LABEL org.opencontainers.image.title="Zea" \
      org.opencontainers.image.description="Storage for Kubernetes on the nodes' own disks"
# The pods that run on storage nodes ask for root themselves.
USER 65532:65532
ENTRYPOINT ["zea"]
