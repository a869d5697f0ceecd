#!/bin/bash
# node.sh FOLDER NAME ADDRESS KUBELET KUBE_PROXY: process 1 of a node, in namespaces of its own.
set -eu
folder=$1 name=$2 address=$3 kubelet=$4 proxy=$5
own=$folder/disk/$name
hostname "$name"

# Mounted again, the hierarchies begin at this node's cgroup, so that each kubelet has its own `kubepods`.
hierarchies=$(grep -E '^\S+ /sys/fs/cgroup\S* cgroup2? ' /proc/mounts)
mount -t sysfs sysfs /sys
mount -t tmpfs cgroups /sys/fs/cgroup
while read -r _ path type options _; do
  mkdir -p "$path"
  mount -t "$type" -o "$options" cgroup "$path"
done <<<"$hierarchies"
if [ -e /sys/fs/cgroup/cgroup.procs ]; then
  # In cgroup v2, only leaves may hold processes.
  mkdir /sys/fs/cgroup/init
  echo $$ >/sys/fs/cgroup/init/cgroup.procs
fi

# Whatever the kubelet or a pod's hostPath writes stays on this node.
for path in /etc /usr; do
  mkdir -p "$own$path"/{upper,work}
  mount -t overlay -o "lowerdir=$path,upperdir=$own$path/upper,workdir=$own$path/work" overlay $path
done
for path in /run /var/lib /var/log /var/cache /mnt /srv; do
  mkdir -p "$own$path"
  mount --bind "$own$path" $path
done
mkdir -p /run/lock /etc/cni/net.d
cp "$folder/$name/pods.conflist" /etc/cni/net.d/
cp "$folder/$name/lvm.conf" /etc/lvm/

# The kubelet insists on these values, which are the whole machine's. It gets to see them, and the real ones stay.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p "$own")
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward

cd "$folder/$name"
containerd --config containerd.toml &>containerd.log &
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $!
  sleep 0.1
done
ctr --namespace k8s.io images import "$folder/images.tar"
until [ -e start ]; do sleep 0.1; done
"$kubelet" --config kubelet.json --kubeconfig kubelet.kubeconfig --node-ip "$address" &>kubelet.log &
"$proxy" --kubeconfig proxy.kubeconfig --proxy-mode nftables --cluster-cidr 10.244.0.0/16 --oom-score-adj 0 \
  --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 &>proxy.log &
wait -n
tail -n 5 ./*.log
exit 1
