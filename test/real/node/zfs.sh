#!/bin/sh -e
# Brings up the ZFS pool "tank", in a file that outlasts a power cut. It also makes the links that udev would.
if [ "$1" = link ]; then
  case $ACTION/$DEVNAME in
    add/zd* | change/zd*)
      link=/dev/zvol/$(/usr/lib/udev/zvol_id "/dev/$DEVNAME")
      mkdir -p "${link%/*}"
      ln -sfn "/dev/$DEVNAME" "$link"
      ;;
  esac
  exit
fi
mkdir -p /dev/zvol/tank
/busybox uevent sh /zfs.sh link &
for module in /zfs-modules/*.ko; do /busybox insmod "$module"; done
if [ -e /var/lib/tank ]; then
  zpool import -f -d /var/lib tank
else
  truncate --size=512M /var/lib/tank
  zpool create -m none tank /var/lib/tank
fi
