# Values for the chart: replicated and local volumes, both kept in sparse files, so that no spare disk is needed.
replicated:
  satelliteConfigurations:
    - name: file-pool
      spec:
        storagePools:
          - name: pool1
            fileThinPool: {}
  storageClasses:
    - name: replicated
      parameters:
        linstor.csi.linbit.com/storagePool: pool1
        linstor.csi.linbit.com/placementCount: 2
local:
  enabled: true
  node:
    createDirectories: true
  lvmd:
    deviceClasses:
      - name: files
        type: file
        default: true
        spare-gb: 0
        file:
          directory: /var/lib/zea/local
          size-gb: 20
  storageClasses:
    - name: local
      storageClass:
        fsType: xfs
        volumeBindingMode: WaitForFirstConsumer
        allowVolumeExpansion: true
