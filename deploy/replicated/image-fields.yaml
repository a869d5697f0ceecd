# Makes `images` in an overlay change ZEA_IMAGE too, which the operator gives to the fail-over agent.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
