# Two pods train one model. The volume claim "epl-work" must be ReadWriteMany, and hold the bundle, the data and train.sh.
apiVersion: v1
kind: Service
metadata:
  name: epl-workers
spec:
  # A headless service gives each pod a name that leads to the pod's own address.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: epl-train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: epl-train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # One failure ends every worker, and each of their restarts counts.
  backoffLimit: 20
  template:
    spec:
      subdomain: epl-workers
      restartPolicy: OnFailure
      # Time to finish a step and save a checkpoint.
      terminationGracePeriodSeconds: 300
      containers:
        - name: worker
          # For GPUs, take an image with CUDA's libraries, and add nvidia.com/gpu to the limits.
          image: debian:stable-slim
          workingDir: /job
          command: ["./train.sh"]
          env:
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: WORLD_SIZE
              value: "2"
            - name: MASTER_ADDR
              value: epl-train-0.epl-workers
            - name: MASTER_PORT
              value: "29500"
          resources:
            limits:
              cpu: "8"
              memory: 16Gi
          volumeMounts:
            - name: work
              mountPath: /job
      volumes:
        - name: work
          persistentVolumeClaim:
            claimName: epl-work
