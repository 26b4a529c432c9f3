# An application with gpuhsmd as its sidecar, for Kubernetes 1.29 or later. See docs/guide/container.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpuhsm-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: signer
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 90 # the daemon gives batches a minute to finish
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
    fsGroup: 10001 # lets the daemon write to a new volume, and the application read its PIN
    fsGroupChangePolicy: OnRootMismatch

  # With restartPolicy Always this is a sidecar: it starts before the application, and stops after it.
  initContainers:
    - name: gpuhsmd
      image: gpuhsm:local
      restartPolicy: Always
      env:
        - {name: GPUHSM_ALLOW_USE, value: "10002: web"}
      # resources:
      #   limits: {nvidia.com/gpu: 1}
      startupProbe:
        exec: {command: [gpuhsm, status]}
        timeoutSeconds: 30
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        exec: {command: [gpuhsm, status]}
        timeoutSeconds: 30
        periodSeconds: 30
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: store, mountPath: /var/lib/gpuhsm}
        - {name: socket, mountPath: /run/gpuhsm}

  containers:
    - name: app
      image: gpuhsm:local # put your own image and command here
      command: [sleep, infinity]
      env:
        - {name: GPUHSM_SOCKET, value: /run/gpuhsm/socket}
      securityContext:
        runAsUser: 10002
        runAsGroup: 10002
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/gpuhsm, readOnly: true} # so that it cannot replace the socket
        - {name: pin, mountPath: /run/secrets/gpuhsm, readOnly: true}

  volumes:
    - name: store
      persistentVolumeClaim: {claimName: gpuhsm-store}
    - name: socket
      emptyDir: {}
    - name: pin
      secret: {secretName: web-pin, defaultMode: 0440}
