{{/* Written by `pgkeel chart`. Do not edit. */}}
{{- if ne .Release.Namespace "pgkeel-system" }}
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  labels:
    pod-security.kubernetes.io/enforce: restricted
  name: pgkeel-system
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: pgkeel-operator
  name: pgkeel-operator
  namespace: pgkeel-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: pgkeel-operator
  name: pgkeel-operator
rules:
- apiGroups:
  - pgkeel.io
  resources:
  - postgresclusters
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - pgkeel.io
  resources:
  - postgresaccesses
  verbs:
  - list
  - watch
  - patch
- apiGroups:
  - pgkeel.io
  resources:
  - postgresclusters/status
  - postgresaccesses/status
  - postgresbackups/status
  verbs:
  - patch
- apiGroups:
  - pgkeel.io
  resources:
  - postgresbackups
  verbs:
  - list
  - watch
  - create
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - create
  - patch
  - delete
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - 00-pgkeel
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - get
  - patch
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - secrets
  - serviceaccounts
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
{{- if .Values.cloudSql }}
- apiGroups:
  - cloudsql.cloud.google.com
  resources:
  - authproxyworkloads
  - authproxyworkloads/status
  verbs:
  - list
  - watch
  - patch
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: pgkeel-operator
  name: pgkeel-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pgkeel-operator
subjects:
- kind: ServiceAccount
  name: pgkeel-operator
  namespace: pgkeel-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: pgkeel-operator
  name: pgkeel-operator
  namespace: pgkeel-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - pgkeel-operator
  resources:
  - leases
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: pgkeel-operator
  name: pgkeel-operator
  namespace: pgkeel-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pgkeel-operator
subjects:
- kind: ServiceAccount
  name: pgkeel-operator
  namespace: pgkeel-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pgkeel-known-workloads
rules:
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  - daemonsets
  verbs:
  - get
  - list
  - patch
- apiGroups:
  - argoproj.io
  resources:
  - rollouts
  verbs:
  - get
  - list
  - patch
- apiGroups:
  - ""
  resources:
  - replicationcontrollers
  verbs:
  - get
  - list
- apiGroups:
  - apps
  resources:
  - replicasets
  verbs:
  - get
  - list
- apiGroups:
  - batch
  resources:
  - jobs
  - cronjobs
  verbs:
  - get
  - list
- apiGroups:
  - argoproj.io
  resources:
  - analysisruns
  - experiments
  - workflows
  - cronworkflows
  verbs:
  - get
  - list
- apiGroups:
  - serving.knative.dev
  resources:
  - services
  - configurations
  - revisions
  verbs:
  - get
  - list
- apiGroups:
  - apps.kruise.io
  resources:
  - clonesets
  - statefulsets
  - daemonsets
  verbs:
  - get
  - list
- apiGroups:
  - keda.sh
  resources:
  - scaledjobs
  verbs:
  - get
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pgkeel-known-workloads
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pgkeel-known-workloads
subjects:
- kind: ServiceAccount
  name: pgkeel-operator
  namespace: pgkeel-system
---
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      pgkeel.io/aggregate-to-workloads: "true"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pgkeel-workloads
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pgkeel-workloads
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pgkeel-workloads
subjects:
- kind: ServiceAccount
  name: pgkeel-operator
  namespace: pgkeel-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: pgkeel-view
rules:
- apiGroups:
  - pgkeel.io
  resources:
  - postgresclusters
  - postgresclusters/scale
  - postgresaccesses
  - postgresbackups
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
  name: pgkeel-edit
rules:
- apiGroups:
  - pgkeel.io
  resources:
  - postgresclusters
  - postgresclusters/scale
  - postgresaccesses
  - postgresbackups
  verbs:
  - create
  - update
  - patch
  - delete
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  name: pgkeel-agents-write-only-the-selector
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:[^:]+-pgkeel$')
    name: by-an-agent
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector:
      matchLabels:
        app.kubernetes.io/managed-by: pgkeel
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - services
      scope: "*"
  validations:
  - expression: >-
      object.spec.all(key, key in ['selector'] || (key in oldObject.spec &&
      object.spec[key] == oldObject.spec[key])) && oldObject.spec.all(key, key in ['selector']
      || (key in object.spec && oldObject.spec[key] == object.spec[key]))
    message: an agent may change only the selector, and only to one of its own cluster's pods
  - expression: >-
      object.metadata.all(key, key in ['resourceVersion', 'managedFields',
      'generation'] || (key in oldObject.metadata && object.metadata[key] ==
      oldObject.metadata[key])) && oldObject.metadata.all(key, key in ['resourceVersion', 'managedFields',
      'generation'] || (key in object.metadata && oldObject.metadata[key] ==
      object.metadata[key]))
    message: an agent may change only the selector, and only to one of its own cluster's pods
  - expression: >-
      has(object.spec.selector) && size(object.spec.selector) == 2 &&
      object.spec.selector[?'pgkeel.io/cluster'] ==
      optional.of(oldObject.metadata.labels['pgkeel.io/cluster']) && 'statefulset.kubernetes.io/pod-name' in object.spec.selector
    message: an agent may change only the selector, and only to one of its own cluster's pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  name: pgkeel-agents-write-only-the-selector
spec:
  policyName: pgkeel-agents-write-only-the-selector
  validationActions:
  - Deny
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: pgkeel-operator
  name: pgkeel-operator
  namespace: pgkeel-system
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: pgkeel-operator
  template:
    metadata:
      annotations:
        config.linkerd.io/skip-inbound-ports: "9443"
        traffic.sidecar.istio.io/excludeInboundPorts: "9443"
      labels:
        app.kubernetes.io/managed-by: pgkeel
        app.kubernetes.io/name: pgkeel-operator
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: pgkeel-operator
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - command:
        - /pgkeel
        - operator
        - --image
        - {{ required "set image to the operator's image" .Values.image | quote }}
{{- if .Values.cloudSql }}
        - --cloud-sql
{{- end }}
        image: {{ required "set image to the operator's image" .Values.image | quote }}
        name: operator
        ports:
        - containerPort: 9443
          name: webhook
        - containerPort: 9187
          name: metrics
        readinessProbe:
          httpGet:
            path: /readyz
            port: 9443
            scheme: HTTPS
          periodSeconds: 2
          timeoutSeconds: 5
{{- with .Values.resources }}
        resources: {{ toJson . }}
{{- end }}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
{{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.priorityClassName }}
      priorityClassName: {{ toJson . }}
{{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: pgkeel-operator
{{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/name: pgkeel-operator
  name: pgkeel-operator
  namespace: pgkeel-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: pgkeel-operator
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/name: pgkeel-operator
  name: pgkeel-webhook
  namespace: pgkeel-system
spec:
  ports:
  - name: https
    port: 443
    targetPort: 9443
  selector:
    app.kubernetes.io/name: pgkeel-operator
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: 00-pgkeel
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: pgkeel-webhook
      namespace: pgkeel-system
      path: /pods
      port: 443
  failurePolicy: Ignore
  name: pods.pgkeel.io
  objectSelector:
    matchExpressions:
    - key: app.kubernetes.io/managed-by
      operator: NotIn
      values:
      - pgkeel
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ""
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 2
