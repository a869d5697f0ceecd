# Makes `images` in an overlay change ZEA_IMAGE too, which the pods that copy volumes run.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
