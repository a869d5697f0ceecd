{{- /* Makes no object. Refuses, with the remedy, what values.schema.json cannot or could only call invalid. */}}
{{- $replicated := .Values.replicated }}
{{- $local := .Values.local }}
{{- $backup := .Values.backup }}
{{- $problems := list }}

{{- if not (or $replicated.enabled $local.enabled $backup.enabled) }}
{{- $problems = append $problems "There is nothing to install. Set replicated.enabled or local.enabled to true." }}
{{- end }}

{{- $classes := list }}
{{- if $replicated.enabled }}
{{- $classes = $replicated.storageClasses | default list }}
{{- $spec := $replicated.cluster.spec | default dict }}
{{- if and $replicated.passphrase $spec.linstorPassphraseSecret }}
{{- $problems = append $problems "replicated.passphrase and replicated.cluster.spec.linstorPassphraseSecret are both set. Keep one." }}
{{- end }}

{{- /* lookup finds nothing under `helm template`, so these apply only where Helm sees the cluster. */}}
{{- $secret := dict }}
{{- if $replicated.passphrase }}{{ $secret = lookup "v1" "Secret" .Release.Namespace "linstor-passphrase" }}{{ end }}
{{- if and $secret (ne (($secret.data).MASTER_PASSPHRASE | default "") (b64enc $replicated.passphrase)) }}
{{- $problems = append $problems "replicated.passphrase differs from the Secret linstor-passphrase, and would not unlock LINSTOR. Give the earlier passphrase." }}
{{- end }}
{{- if .Capabilities.APIVersions.Has "piraeus.io/v1/LinstorCluster" }}
{{- if $replicated.cluster.enabled }}
{{- range (lookup "piraeus.io/v1" "LinstorCluster" "" "").items }}
{{- if and (.spec).linstorPassphraseSecret (not (or $replicated.passphrase (hasKey $spec "linstorPassphraseSecret"))) }}
{{- $problems = append $problems (printf "The LinstorCluster %s would lose its passphrase, which locks every encrypted volume. Give the earlier values again, as with --reset-then-reuse-values, or set replicated.cluster.spec.linstorPassphraseSecret to %s." .metadata.name .spec.linstorPassphraseSecret) }}
{{- end }}
{{- $isOurs := eq (get (.metadata.annotations | default dict) "meta.helm.sh/release-name") $.Release.Name }}
{{- if ne .metadata.name $replicated.cluster.name }}
{{- $problems = append $problems (printf "The LinstorCluster %s exists, and Zea runs only one. Set replicated.cluster.enabled to false, or replicated.cluster.name to that name." .metadata.name) }}
{{- else if and .spec (not $spec) (or $.Release.IsInstall (not $isOurs)) (omit .spec "imageSource" "linstorPassphraseSecret" | or (not $isOurs)) }}
{{- $problems = append $problems (printf "The LinstorCluster %s exists, and an empty replicated.cluster.spec could erase its settings. Copy its spec there, or set replicated.cluster.enabled to false." .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- else if and .Release.IsUpgrade (or $replicated.cluster.enabled $replicated.satelliteConfigurations $replicated.nodeConnections) (lookup "v1" "Namespace" "" "kube-system") }}
{{- $problems = append $problems "The piraeus.io CRDs are missing, and Helm adds none in an upgrade. First run: helm show crds CHART | kubectl apply --server-side -f -" }}
{{- end }}
{{- end }}

{{- /* Helm would delete TopoLVM's CRD unless this chart has the same, and TopoLVM's node pods then destroy the data. */}}
{{- if .Release.IsUpgrade }}
{{- if not (or (lookup "apps/v1" "Deployment" .Release.Namespace "zea-local-controller") (lookup "apps/v1" "Deployment" .Release.Namespace "zea-operator")) }}
{{- range (lookup "apps/v1" "DaemonSet" .Release.Namespace "").items }}
{{- if eq (get (.metadata.annotations | default dict) "meta.helm.sh/release-name") $.Release.Name }}
{{- range .spec.template.spec.containers }}
{{- if eq (.command | default (list "") | first | base) "topolvm-node" }}
{{- $problems = append $problems "This release is TopoLVM's, and upgrading it to this chart can destroy every volume. Follow docs/migrate/take-over-from-topolvm.md." }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Values.snapshotController.enabled .Values.snapshotController.crds }}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "volumesnapshots.snapshot.storage.k8s.io" }}
{{- if ne (get (.metadata.labels | default dict) "app.kubernetes.io/name") "zea" }}
{{- $problems = append $problems "The cluster has snapshot CRDs already, and so probably a snapshot controller. Set snapshotController.enabled to false, or if none runs, snapshotController.crds." }}
{{- end }}
{{- end }}
{{- end }}

{{- /* An upgrade with --set or --values forgets all earlier values, and local.enabled is false by default. */}}
{{- if and .Release.IsUpgrade (not $local.enabled) (lookup "apps/v1" "Deployment" .Release.Namespace "zea-local-controller") }}
{{- range $driver := list "topolvm.io" "topolvm.cybozu.com" }}
{{- if $.Capabilities.APIVersions.Has (print $driver "/v1/LogicalVolume") }}
{{- with (lookup (print $driver "/v1") "LogicalVolume" "" "").items }}
{{- $problems = append $problems (printf "local.enabled is false, which would remove the driver of %d local volume(s). Give the earlier values again, as with --reset-then-reuse-values, or if this is meant, first delete the Deployment zea-local-controller." (len .)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if $local.enabled }}
{{- $classes = concat $classes ($local.storageClasses | default list) }}
{{- $driver := include "zea.local.driver" . }}
{{- $other := $local.useLegacy | ternary "topolvm.io" "topolvm.cybozu.com" }}
{{- if and (lookup "storage.k8s.io/v1" "CSIDriver" "" $other) (not (lookup "storage.k8s.io/v1" "CSIDriver" "" $driver)) }}
{{- $problems = append $problems (printf "This cluster's driver is %s, and %s would not serve its volumes. Set local.useLegacy to %t, or if it has no volumes, delete that CSIDriver." $other $driver (not $local.useLegacy)) }}
{{- end }}

{{- $extender := "Zea has no scheduler extender and no pod webhook, and relies on Kubernetes' capacity tracking. Follow docs/migrate/leave-the-extender.md, then remove this value." }}
{{- $mounts := "Zea mounts what it needs by itself. Remove this value, and put your own in local.node.additionalVolumes and local.node.additionalVolumeMounts." }}
{{- range $row := list
  (list "scheduler.enabled" ($local.scheduler).enabled $extender)
  (list "webhook.podMutatingWebhook.enabled" (($local.webhook).podMutatingWebhook).enabled $extender)
  (list "controller.storageCapacityTracking.enabled" (eq (toString ($local.controller.storageCapacityTracking).enabled) "false") $extender)
  (list "node.volumes" $local.node.volumes $mounts)
  (list "node.volumeMounts.topolvmNode" ($local.node.volumeMounts).topolvmNode $mounts)
  (list "lvmd.volumes" $local.lvmd.volumes $mounts)
  (list "lvmd.volumeMounts" $local.lvmd.volumeMounts $mounts)
  (list "lvmd.args" $local.lvmd.args "lvmd runs inside the node's container. Move these to local.node.args.")
  (list "lvmd.additionalConfigs" (and (include "zea.local.usesSocket" .) $local.lvmd.additionalConfigs) "An lvmd on the host reads its own lvmd.yaml. Remove this value, or set local.lvmd.managed to true.")
  (list "node.updateStrategy.rollingUpdate.maxSurge" (not (has (toString (($local.node.updateStrategy).rollingUpdate).maxSurge) (list "<nil>" "0" "0%"))) "Two drivers must never serve one node. Use maxUnavailable.") }}
{{- if index $row 1 }}{{ $problems = append $problems (printf "local.%s: %s" (first $row) (last $row)) }}{{ end }}
{{- end }}

{{- $sets := include "zea.local.nodeSets" . | fromYamlArray }}
{{- range $index, $set := $sets }}
{{- $where := eq $index 0 | ternary "local.lvmd" (printf "local.lvmd.additionalConfigs[%d]" (sub $index 1)) }}
{{- $names := list }}
{{- $defaults := 0 }}
{{- if not (or $set.deviceClasses (include "zea.local.usesSocket" $)) }}
{{- $problems = append $problems (printf "%s.deviceClasses is empty. Give at least one class." $where) }}
{{- end }}
{{- range concat ($set.deviceClasses | default list) ($set.lvcreateOptionClasses | default list) }}
{{- $class := .name }}
{{- range get . "lvcreate-options" | default .options }}
{{- if regexMatch "^-[^=]*\\s" . }}
{{- $problems = append $problems (printf "%s: for %s, lvcreate would get %q as one argument. Write %s." $where $class . (regexSplit "\\s+" (trim .) -1 | toJson)) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $set.deviceClasses }}
{{- if has .name $names }}{{ $problems = append $problems (printf "%s.deviceClasses has %s twice. Rename one." $where .name) }}{{ end }}
{{- $names = append $names .name }}
{{- if .default }}{{ $defaults = add1 $defaults }}{{ end }}
{{- end }}
{{- if gt (int $defaults) 1 }}{{ $problems = append $problems (printf "%s.deviceClasses has several defaults. Keep one." $where) }}{{ end }}
{{- $selector := $set.nodeSelector | default dict }}
{{- range $key, $value := $selector }}
{{- if ne $value (dig $key $value ($local.node.nodeSelector | default dict)) }}
{{- $problems = append $problems (printf "%s.nodeSelector and local.node.nodeSelector disagree on %s. Remove it from one." $where $key) }}
{{- end }}
{{- end }}
{{- if and $set.affinity $local.node.affinity (not (deepEqual $set.affinity $local.node.affinity)) }}
{{- $problems = append $problems (printf "%s.affinity and local.node.affinity place the same pod. Keep one." $where) }}
{{- end }}
{{- range $otherIndex, $other := $sets }}
{{- $narrower := $other.nodeSelector | default dict }}
{{- if and (ne $index $otherIndex) (not $set.affinity) (deepEqual (merge dict $selector $narrower) (merge dict $narrower)) }}
{{- $problems = append $problems (printf "%s also selects the nodes of another set. Give it a nodeSelector or an affinity that leaves them out." $where) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* An lvmd on the host, or a file that local.node.args names, may have any class. */}}
{{- if not (or (include "zea.local.usesSocket" .) (toJson $local.node.args | contains "-config")) }}
{{- range $parameter, $key := dict "device-class" "deviceClasses" "lvcreate-option-class" "lvcreateOptionClasses" }}
{{- $offered := list }}
{{- range $sets }}
{{- range get . $key | default (get (.additionalLVMDYamlContent | default dict) (print $parameter "es")) | default list }}{{ $offered = append $offered (toString .name) }}{{ end }}
{{- end }}
{{- range $class := $local.storageClasses }}
{{- range $name, $wanted := ($class.storageClass).additionalParameters }}
{{- if and $wanted (eq (include "zea.local.expand" (list $ $name)) (print $driver "/" $parameter)) (not (has (toString $wanted) $offered)) }}
{{- $problems = append $problems (printf "local.storageClasses: %s asks for the %s %v, which no node gets. Add it to local.lvmd.%s, or name one of %s." $class.name $parameter $wanted $key (uniq $offered | toJson)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Containers and volumes from the values join Zea's own, so only the finished pods show whether they fit. */}}
{{- range $part := empty $problems | ternary (list "node" "controller") list }}
{{- range include (printf "%s/local/%s.yaml" $.Template.BasePath $part) $ | splitList "\n---\n" }}
{{- with (((fromYaml .).spec).template).spec }}
{{- $problems = concat $problems (include "zea.podProblems" (list (print "local." $part) .) | fromYamlArray) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- $seen := list }}
{{- range $classes }}
{{- if has .name $seen }}{{ $problems = append $problems (printf "Two storageClasses are called %s. Rename one." .name) }}{{ end }}
{{- $seen = append $seen .name }}
{{- end }}

{{- if $backup.enabled }}
{{- if eq (empty $backup.s3.url) (empty $backup.existingClaim) }}
{{- $problems = append $problems "A backup needs one place to go. Set either backup.s3.url or backup.existingClaim." }}
{{- end }}
{{- if and $backup.s3.url (not $backup.s3.credentialsSecret) }}
{{- $problems = append $problems "backup.s3.credentialsSecret is missing. Name a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY." }}
{{- end }}
{{- if and $backup.recipients $backup.passphraseSecret }}
{{- $problems = append $problems "backup.recipients and backup.passphraseSecret are both set. Keep one." }}
{{- end }}
{{- end }}

{{- with $problems }}{{ fail (print "\n- " (uniq . | join "\n- ")) }}{{ end }}
