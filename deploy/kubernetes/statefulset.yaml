# Each pod has a volume of its own, which outlives it. After scaling down, deliver what a volume still
# holds with "keypulse drain". The Secret "keycloak" has KC_DB_URL, KC_DB_USERNAME and KC_DB_PASSWORD.
apiVersion: v1
kind: Service
metadata:
  name: keycloak
spec:
  clusterIP: None
  selector:
    app: keycloak
  ports:
    - { name: http, port: 8080 }
    - { name: management, port: 9000 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keycloak
spec:
  serviceName: keycloak
  replicas: 2
  selector:
    matchLabels:
      app: keycloak
  template:
    metadata:
      labels:
        app: keycloak
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        # Otherwise each start opens the spool's files to the group.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: keycloak
          image: example.com/keycloak-keypulse:0.1.0 # Built from deploy/Containerfile.
          args: [start, --optimized]
          envFrom:
            - secretRef:
                name: keycloak
          env:
            - { name: KC_HOSTNAME, value: "https://id.example.com" }
            - { name: KC_HTTP_ENABLED, value: "true" }
            - { name: KC_PROXY_HEADERS, value: xforwarded }
            - { name: KC_SPI_EVENTS_LISTENER__KEYPULSE__URL, value: "pulsar://pulsar-broker:6650" }
            - { name: KC_SPI_EVENTS_LISTENER__KEYPULSE__ALL_REALMS, value: "true" }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: management, containerPort: 9000 }
          readinessProbe:
            httpGet: { path: /health/ready, port: management }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: data, mountPath: /opt/keycloak/data }
            - { name: spool, mountPath: /opt/keycloak/data/keypulse }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: data, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: spool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 11Gi
