# The Operator offers no volume for each pod, so the pods share one. Each takes a slot in it, and a
# slot whose pod is gone is delivered by another. The file system must have working locks, as NFS 4 has.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: keypulse-spool
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 22Gi # spool-max-size for each instance, and a little more.
---
apiVersion: k8s.keycloak.org/v2alpha1
kind: Keycloak
metadata:
  name: keycloak
spec:
  instances: 2
  image: example.com/keycloak-keypulse:0.1.0 # Built from deploy/Containerfile.
  hostname:
    hostname: https://id.example.com
  http:
    httpEnabled: true
  proxy:
    headers: xforwarded
  db:
    vendor: postgres
    host: postgres
    usernameSecret: { name: keycloak-db, key: username }
    passwordSecret: { name: keycloak-db, key: password }
  additionalOptions:
    - { name: spi-events-listener--keypulse--url, value: "pulsar://pulsar-broker:6650" }
    - { name: spi-events-listener--keypulse--all-realms, value: "true" }
  unsupported:
    podTemplate:
      spec:
        securityContext:
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
        containers:
          - name: keycloak
            volumeMounts:
              - { name: spool, mountPath: /opt/keycloak/data/keypulse }
        volumes:
          - name: spool
            persistentVolumeClaim:
              claimName: keypulse-spool
