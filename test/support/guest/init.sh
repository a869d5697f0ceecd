#!/busybox sh
# Process 1 of the guest. Its programs are the host's, read-only; all else is in memory, and lost at a reboot.
set -e
/busybox mkdir -p /proc /sys /dev /run/lock /tmp /usr /node /share /var/lib
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs dev /dev
# A driver for a processor feature that the guest lacks refuses to load.
for module in /modules/*; do /busybox insmod "$module" || true; done
for name in usr node share; do
  /busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose $name /$name
done
for name in bin sbin lib lib64; do /busybox ln -s usr/$name /$name; done
/busybox ln -s /proc/mounts /etc/mtab

# As on Talos and other immutable systems.
/busybox mount -o bind /etc/lvm /etc/lvm
/busybox mount -o remount,bind,ro /etc/lvm

/busybox ip link set lo up
/busybox ip address add 10.0.2.15/24 dev eth0
/busybox ip link set eth0 up
export PATH=/node:/usr/sbin:/usr/bin LVM_SUPPRESS_FD_WARNINGS=1
/node/node /agent.mjs
