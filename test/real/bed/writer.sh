#!/bin/bash
# writer.sh HOST PORT: appends to /data/log what the ledger dictates, and answers only once the volume has it.
trap exit TERM
exec 3<>"/dev/tcp/$1/$2" || exit
echo "$JOURNAL $POD $NODE" >&3
while read -r order record <&3; do
  case $order in
    write) busybox dd of=/data/log oflag=append conv=notrunc,fsync status=none <<<"$record" ;;
    read) busybox dd if=/data/log iflag=direct bs=1M status=none >&3 ;;
    size) df --block-size=1 --output=size /data >&3 ;;
  esac
  printf '\nexit %s\n' $? >&3
done
