export const GiB = 2 ** 30;
export const idOf = (number) => `00000000-0000-4000-8000-${String(number).padStart(12, "0")}`;

export const recordOf = (number, more = {}) => ({
  name: `pvc-${number}`,
  handle: idOf(number),
  claim: { namespace: "shop", name: `data-${number}` },
  storageClass: "local",
  sizeBytes: GiB,
  accessModes: ["ReadWriteOnce"],
  volumeMode: "Filesystem",
  reclaimPolicy: "Delete",
  provisioned: true,
  ...more,
});
