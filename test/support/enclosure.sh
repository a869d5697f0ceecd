#!/bin/bash
# enclosure.sh FOLDER [--net] COMMAND...: runs COMMAND as process 1 of new mount and process namespaces,
# then removes what outlives namespaces: loop devices, cgroups and FOLDER. It runs in a mount namespace itself.
set -u
folder=$1
shift

# Every backing file lies on this file system, so its device number tells our loop devices from other people's.
mkdir "$folder/disk"
mount -t tmpfs -o size=16g,mode=755 zea "$folder/disk" || exit
touch "$folder/cgroups"

unshare --mount --pid --fork --mount-proc --kill-child "$@"
status=$?

disk=$(mountpoint --fs-devno "$folder/disk")
losetup --list --noheadings --output NAME,BACK-MAJ:MIN | while read -r loop backing; do
  if [ "$backing" = "$disk" ]; then
    # The kernel keeps this flag for the device's next user.
    blockdev --setrw "$loop"
    losetup --detach "$loop"
  fi
done
while read -r cgroup; do
  # A cgroup stays busy for a moment after its last process.
  for _ in {1..50}; do
    [ -d "$cgroup" ] && ! find "$cgroup" -depth -type d -delete 2>/dev/null || break
    sleep 0.1
  done
done <"$folder/cgroups"
umount --lazy "$folder/disk"
rm -rf --one-file-system "$folder"
exit $status
