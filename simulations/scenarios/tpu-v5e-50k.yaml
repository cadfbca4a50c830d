description: One job on 199 of 205 v5e-256 pools (50,944 chips) for 30 days.
# The size is that of Google's multislice run of November 2023. The fault rate is the one that Google
# published for TPU v4 machines. The six extra pools, the repair time and the costs are assumptions.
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
      checkpoint: {interval: auto}
failures: {perThousandHostDays: 0.8, repair: 4h}
costs: {detect: 10s, podStart: 60s, workerStart: 30s, compile: 5m, restore: 60s, checkpoint: 5s}
