description: Llama 3 405B on 16,384 H100s, for the 54 days that Meta reported on.
# Meta counted 419 unexpected interruptions, which is 3.79 per 1,000 host-days if all 2,048 hosts ran
# throughout. The MFU, the 32 extra hosts, the repair time and the costs are assumptions.
duration: 54d
seed: 1
fleet:
  - {domain: h100-8, count: 2080, perBlock: 384}
jobs:
  - name: llama3-405b
    work: {parameters: 405e9, tokens: 15.6e12, mfu: 0.4}
    spec:
      accelerator: h100-8
      slices: 2048
      spareSlices: 2
      compile: {}
      checkpoint: {interval: auto}
failures: {perThousandHostDays: 3.79, repair: 12h}
costs: {detect: 10s, podStart: 60s, workerStart: 30s, compile: 5m, restore: 60s, checkpoint: 5s}
