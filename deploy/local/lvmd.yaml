device-classes:
- default: true
  file:
    directory: /var/lib/zea/local
    size-gb: 20
  name: files
  spare-gb: 0
  type: file
