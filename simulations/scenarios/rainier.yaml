description: One job on 7,800 of 7,864 Trn2 UltraServers (499,200 chips) for 7 days.
# The size is about that of AWS's Project Rainier. No fault rate is published for Trn2, so this
# borrows the one that Meta measured on its RSC-2 GPU cluster. The rest are assumptions.
duration: 7d
seed: 1
fleet:
  - {domain: trn2-64, count: 7864, perBlock: 128}
jobs:
  - name: big
    work: 7d
    spec:
      accelerator: trn2-64
      slices: 7800
      minSlices: 7700
      spareSlices: 4
      compile: {}
      checkpoint: {interval: auto}
failures: {perThousandHostDays: 2.34, repair: 4h}
costs: {detect: 10s, podStart: 60s, workerStart: 30s, compile: 5m, restore: 60s, checkpoint: 5s}
