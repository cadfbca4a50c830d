description: Serving with a synthetic daily cycle and one peak on 80,000 chips, and elastic training on the rest.
# The size is that of Amazon's Rufus on Prime Day. Everything else is made up. Every half hour the service
# asks for 1500 + 500 sin(2 pi (h - 9) / 24) replicas, and from hour 30 to 46 for
# 2500 sin^2(pi (h - 30) / 16) more. Its quota covers the peak. The jobs together could fill all that the
# quietest hour leaves. The fault rate and the costs are those of rainier and tpu-v5e-50k-memory.
duration: 3d
seed: 1
fleet:
  - {domain: trn2-64, count: 1250, perBlock: 128}
queues:
  - {name: serving, quota: {trn2: 72000}}
  - {name: training, quota: {trn2: 8000}}
services:
  - name: assistant
    queue: serving
    accelerator: trn2-16
    replicas: [
      {at: 0h, count: 1146}, {at: 0.5h, count: 1103}, {at: 1h, count: 1067}, {at: 1.5h, count: 1038},
      {at: 2h, count: 1017}, {at: 2.5h, count: 1004}, {at: 3h, count: 1000}, {at: 3.5h, count: 1004},
      {at: 4h, count: 1017}, {at: 4.5h, count: 1038}, {at: 5h, count: 1067}, {at: 5.5h, count: 1103},
      {at: 6h, count: 1146}, {at: 6.5h, count: 1196}, {at: 7h, count: 1250}, {at: 7.5h, count: 1309},
      {at: 8h, count: 1371}, {at: 8.5h, count: 1435}, {at: 9h, count: 1500}, {at: 9.5h, count: 1565},
      {at: 10h, count: 1629}, {at: 10.5h, count: 1691}, {at: 11h, count: 1750}, {at: 11.5h, count: 1804},
      {at: 12h, count: 1854}, {at: 12.5h, count: 1897}, {at: 13h, count: 1933}, {at: 13.5h, count: 1962},
      {at: 14h, count: 1983}, {at: 14.5h, count: 1996}, {at: 15h, count: 2000}, {at: 15.5h, count: 1996},
      {at: 16h, count: 1983}, {at: 16.5h, count: 1962}, {at: 17h, count: 1933}, {at: 17.5h, count: 1897},
      {at: 18h, count: 1854}, {at: 18.5h, count: 1804}, {at: 19h, count: 1750}, {at: 19.5h, count: 1691},
      {at: 20h, count: 1629}, {at: 20.5h, count: 1565}, {at: 21h, count: 1500}, {at: 21.5h, count: 1435},
      {at: 22h, count: 1371}, {at: 22.5h, count: 1309}, {at: 23h, count: 1250}, {at: 23.5h, count: 1196},
      {at: 24h, count: 1146}, {at: 24.5h, count: 1103}, {at: 25h, count: 1067}, {at: 25.5h, count: 1038},
      {at: 26h, count: 1017}, {at: 26.5h, count: 1004}, {at: 27h, count: 1000}, {at: 27.5h, count: 1004},
      {at: 28h, count: 1017}, {at: 28.5h, count: 1038}, {at: 29h, count: 1067}, {at: 29.5h, count: 1103},
      {at: 30h, count: 1146}, {at: 30.5h, count: 1220}, {at: 31h, count: 1345}, {at: 31.5h, count: 1519},
      {at: 32h, count: 1737}, {at: 32.5h, count: 1990}, {at: 33h, count: 2272}, {at: 33.5h, count: 2571},
      {at: 34h, count: 2879}, {at: 34.5h, count: 3185}, {at: 35h, count: 3478}, {at: 35.5h, count: 3749},
      {at: 36h, count: 3987}, {at: 36.5h, count: 4186}, {at: 37h, count: 4338}, {at: 37.5h, count: 4438},
      {at: 38h, count: 4483}, {at: 38.5h, count: 4472}, {at: 39h, count: 4405}, {at: 39.5h, count: 4285},
      {at: 40h, count: 4117}, {at: 40.5h, count: 3906}, {at: 41h, count: 3661}, {at: 41.5h, count: 3391},
      {at: 42h, count: 3104}, {at: 42.5h, count: 2811}, {at: 43h, count: 2522}, {at: 43.5h, count: 2247},
      {at: 44h, count: 1996}, {at: 44.5h, count: 1776}, {at: 45h, count: 1595}, {at: 45.5h, count: 1459},
      {at: 46h, count: 1371}, {at: 46.5h, count: 1309}, {at: 47h, count: 1250}, {at: 47.5h, count: 1196},
      {at: 48h, count: 1146}, {at: 48.5h, count: 1103}, {at: 49h, count: 1067}, {at: 49.5h, count: 1038},
      {at: 50h, count: 1017}, {at: 50.5h, count: 1004}, {at: 51h, count: 1000}, {at: 51.5h, count: 1004},
      {at: 52h, count: 1017}, {at: 52.5h, count: 1038}, {at: 53h, count: 1067}, {at: 53.5h, count: 1103},
      {at: 54h, count: 1146}, {at: 54.5h, count: 1196}, {at: 55h, count: 1250}, {at: 55.5h, count: 1309},
      {at: 56h, count: 1371}, {at: 56.5h, count: 1435}, {at: 57h, count: 1500}, {at: 57.5h, count: 1565},
      {at: 58h, count: 1629}, {at: 58.5h, count: 1691}, {at: 59h, count: 1750}, {at: 59.5h, count: 1804},
      {at: 60h, count: 1854}, {at: 60.5h, count: 1897}, {at: 61h, count: 1933}, {at: 61.5h, count: 1962},
      {at: 62h, count: 1983}, {at: 62.5h, count: 1996}, {at: 63h, count: 2000}, {at: 63.5h, count: 1996},
      {at: 64h, count: 1983}, {at: 64.5h, count: 1962}, {at: 65h, count: 1933}, {at: 65.5h, count: 1897},
      {at: 66h, count: 1854}, {at: 66.5h, count: 1804}, {at: 67h, count: 1750}, {at: 67.5h, count: 1691},
      {at: 68h, count: 1629}, {at: 68.5h, count: 1565}, {at: 69h, count: 1500}, {at: 69.5h, count: 1435},
      {at: 70h, count: 1371}, {at: 70.5h, count: 1309}, {at: 71h, count: 1250}, {at: 71.5h, count: 1196}]
jobs:
  - name: train-a
    spec: &training
      queue: training
      accelerator: trn2-64
      slices: 125
      minSlices: 8
      compile: {}
      checkpoint:
        interval: 30m
        memory: {interval: auto, mode: Overlapped}
      recovery: {standby: true}
  - name: train-b
    spec: *training
  - name: train-c
    spec: *training
  - name: train-d
    spec: *training
  - name: train-e
    spec: *training
  - name: train-f
    spec: *training
  - name: train-g
    spec: *training
  - name: train-h
    spec: *training
failures: {perThousandHostDays: 2.34, repair: 4h}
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
