#!/busybox sh
# Process 1 of a node's guest. Only /var/lib and the data disks outlast a power cut.
# The kernel's command line gives $node, $address, $router and $port.
set -e
/busybox mkdir -p /base /dev /images /memory /new
for module in /modules/*; do /busybox insmod "$module" 2>/dev/null || true; done
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose images /images
/busybox mount -t devtmpfs dev /dev
/busybox mount -t erofs -o ro /dev/vde /base
/busybox mount -t tmpfs memory /memory
/busybox mkdir /memory/upper /memory/work
/busybox mount -t overlay -o lowerdir=/images/node:/base,upperdir=/memory/upper,workdir=/memory/work root /new
for name in base images; do
  /busybox mkdir /new/$name
  /busybox mount -o bind /$name /new/$name
done
/busybox cp /busybox /new/busybox
exec /busybox switch_root /new /bin/sh -ec '
export PATH=/usr/local/bin:/usr/sbin:/usr/bin LVM_SUPPRESS_FD_WARNINGS=1
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t cgroup2 cgroup /sys/fs/cgroup
/busybox mount -t devtmpfs dev /dev
/busybox mount -t tmpfs run /run
/busybox mount -t ext4 /dev/vda /var/lib
/busybox mkdir -p /dev/pts /dev/shm /run/lock /run/udev /run/mount /var/lib/kubelet/plugins_registry
/busybox mount -t devpts devpts /dev/pts
/busybox ln -s /proc/self/fd /dev/fd
/busybox mount --make-rshared /
/busybox hostname "$node"
ip -batch - <<END
link set lo up
link add br0 address 02:00:00:00:00:02 type bridge
link set eth0 master br0 up
address add $address/24 dev br0
link set br0 up
route add default via $router
END
vgchange --activate y || true
[ ! -e /zfs-modules ] || sh -e /zfs.sh
node /agent.mjs "$address" "$port"'
