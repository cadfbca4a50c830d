description: Three teams share TPU, Trainium and GPU hosts for a week, with quotas and priorities.
# Everything here is made up, to show lending, reclaim, priority, backfill and recovery together.
duration: 7d
seed: 1
fleet:
  - {domain: v5e-256, count: 16, perBlock: 8}
  - {domain: v4-16x16x16, count: 1, carve: cubes}
  - {domain: trn2-64, count: 16, perBlock: 8}
  - {domain: h100-8, count: 32, perBlock: 16}
queues:
  - {name: pretraining, quota: {v5e: 3072, v4: 2048}, weight: 2}
  - {name: research, quota: {v5e: 1024, v4: 2048, trn2: 512, h100: 64}}
  - {name: product, quota: {trn2: 512, h100: 192}, limit: {v5e: 1024}}
jobs:
  # Research borrows pretraining's idle v5e pools, until pretraining reclaims them.
  - name: scaling-law-a
    work: 30h
    spec: &research {queue: research, accelerator: v5e-256, slices: 4, compile: {}, checkpoint: {interval: auto}}
  - {name: scaling-law-b, submitAt: 1h, work: 30h, spec: *research}
  - {name: scaling-law-c, submitAt: 2h, work: 30h, spec: *research}
  - name: flagship
    submitAt: 10h
    work: {parameters: 32e9, tokens: 0.6e12, mfu: 0.55}
    priority: 100
    spec: &pretraining
      queue: pretraining
      accelerator: v5e-256
      slices: 12
      minSlices: 10
      compile: {}
      checkpoint: {interval: auto}
  - {name: anneal, submitAt: 4d, work: 2d, priority: 50, spec: {<<: *pretraining, slices: 8, minSlices: 8, within: block}}
  - {name: distil, submitAt: 3d, work: 20h, spec: {<<: *research, queue: product, slices: 2}}

  # A large slice waits for cubes, and short jobs with a time limit pass it.
  - {name: vision, work: 2d, spec: &cubes {<<: *research, accelerator: v4-8x16x16, slices: 1, timeLimit: 54h}}
  - {name: speech, submitAt: 3h, work: 40h, spec: {<<: *cubes, accelerator: v4-8x8x16, timeLimit: 44h}}
  - {name: mixture, submitAt: 12h, work: 3d, spec: {<<: *cubes, queue: pretraining, accelerator: v4-12x16x16, timeLimit: 4d}}
  - {name: probe-a, submitAt: 14h, work: 5h, spec: {<<: *cubes, accelerator: v4-4x4x8, timeLimit: 6h}}
  - {name: probe-b, submitAt: 20h, work: 3h, spec: {<<: *cubes, accelerator: v4-2x2x4, timeLimit: 4h}}
  - {name: retrieval, submitAt: 4d, work: 2d, spec: {<<: *cubes, accelerator: v4-8x8x8, slices: 3}}

  # An urgent job evicts a lower priority of its own queue.
  - {name: ranker, work: 5d, spec: &trainium {<<: *research, queue: product, accelerator: trn2-64, slices: 7, spareSlices: 1}}
  - {name: rewards, submitAt: 2h, work: 4d, spec: {<<: *research, accelerator: trn2-32, slices: 12}}
  - {name: hotfix, submitAt: 2d, work: 8h, priority: 1000, spec: {<<: *trainium, slices: 6, spareSlices: 0}}

  # Small GPU jobs share hosts. The notebooks never save.
  - {name: finetune-a, work: 3d, spec: &gpus {<<: *research, queue: product, accelerator: h100-8, slices: 16}}
  - {name: finetune-b, submitAt: 6h, work: 2d, spec: {<<: *gpus, slices: 12}}
  - {name: finetune-c, submitAt: 3d, work: 3d, spec: {<<: *gpus, slices: 20}}
  - {name: evals, submitAt: 1d, work: 12h, spec: {<<: *research, accelerator: h100-4, slices: 12}}
  - {name: notebook-a, submitAt: 9h, work: 8h, spec: {queue: research, accelerator: h100-1, timeLimit: 12h}}
  - {name: notebook-b, submitAt: 33h, work: 8h, spec: {queue: research, accelerator: h100-2, timeLimit: 12h}}
failures: {perThousandHostDays: 2.34, repair: 4h, burst: 1.5, badHosts: {share: 0.02, factor: 10}}
events:
  - {at: 30h, hang: {job: flagship}}
  - {at: 60h, notice: {job: flagship, slice: 3}, repair: 2h}
  - {at: 20h, crash: {job: ranker}}
