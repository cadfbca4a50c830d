description: The job and faults of tpu-v5e-50k, with in-memory checkpoints and standby processes.
# It still saves to storage every hour, for the faults that take every copy. All costs are assumptions;
# docs/simulation.md gives the basis of those for memory.
duration: 30d
seed: 1
fleet:
  - {domain: v5e-256, count: 205, perBlock: 32}
jobs:
  - name: big
    work: 30d
    spec:
      accelerator: v5e-256
      slices: 199
      minSlices: 190
      spareSlices: 1
      compile: {}
      checkpoint:
        interval: 1h
        memory: {interval: auto, mode: Overlapped}
      recovery: {standby: true}
failures: {perThousandHostDays: 0.8, repair: 4h}
costs:
  detect: 10s
  podStart: 60s
  workerStart: 30s
  compile: 5m
  restore: 60s
  checkpoint: 5s
  memorySave: 0.5s
  memoryRestore: 5s
  standbyStart: 15s
  step: 15s
