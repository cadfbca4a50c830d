# Written by scripts/generate from the types in src/sliceway/api. Edit those, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multislicejobs.sliceway.dev
spec:
  group: sliceway.dev
  scope: Namespaced
  names:
    kind: MultisliceJob
    listKind: MultisliceJobList
    plural: multislicejobs
    singular: multislicejob
    shortNames:
    - msj
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Accelerator
      type: string
      jsonPath: .spec.accelerator
    - name: Slices
      type: integer
      jsonPath: .spec.slices
    - name: Queue
      type: string
      jsonPath: .spec.queue
    - name: Step
      type: integer
      jsonPath: .status.step
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
    - name: Goodput
      type: string
      jsonPath: .status.goodput
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: One training job across many accelerator slices, scheduled and recovered as a gang.
        required:
        - spec
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
          message: metadata.name must have at most 40 lower-case letters, digits and hyphens, start with a letter
            and not end with a hyphen, because the names of its pods and Services are made from it
        properties:
          spec:
            type: object
            properties:
              accelerator:
                description: One slice, such as v5e-256, v4-4x4x8, trn2-64, h100-8 or cpu-2. `sliceway shapes` lists
                  them.
                type: string
                maxLength: 63
                minLength: 1
              slices:
                description: How many slices. They start together. Can change while the job runs.
                type: integer
                default: 1
                maximum: 100000
                minimum: 1
              minSlices:
                description: The fewest slices that the job may shrink to; by default it does not shrink. Shrinking
                  changes some programs' global batch. Can change while the job runs.
                type: integer
                maximum: 100000
                minimum: 1
              spareSlices:
                description: Slices held to replace failed ones. They count against quota. Can change while the
                  job runs.
                type: integer
                default: 0
                maximum: 100000
                minimum: 0
              within:
                description: A network level, such as block or zone, of which one must hold the whole gang.
                type: string
                maxLength: 63
                minLength: 1
              queue:
                description: The Queue whose quota the job uses. Can change while the job runs.
                type: string
                default: default
                maxLength: 253
                minLength: 1
              priorityClassName:
                description: The job's PriorityClass; by default the template's. Can change while the job runs.
                type: string
                maxLength: 253
                minLength: 1
              timeLimit:
                description: The longest that the job may hold chips, starting and recovering included. It is enforced,
                  and lets the job backfill. Can change while the job runs.
                type: string
                maxLength: 40
                x-kubernetes-validations:
                - message: must be a duration longer than zero, such as 90s, 1h30m or 30d
                  rule: self.matches(r'^(?i:0|([0-9]+(\.[0-9]+)? *(ms|millisecond|milliseconds|s|sec|secs|second|seconds|m|min|mins|minute|minutes|h|hr|hrs|hour|hours|d|day|days|w|week|weeks)
                    *)+)$') && self.matches('[1-9]')
              after:
                description: Jobs of this namespace that must succeed first. The job waits for them, also for those
                  that do not exist yet, and fails if one of them fails, or is cancelled or deleted before it succeeds.
                type: array
                items:
                  type: string
                  maxLength: 40
                  pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                maxItems: 1000
              suspend:
                description: Save, give up the chips, and wait until this is false again. Can change while the job
                  runs.
                type: boolean
                default: false
              cancel:
                description: End the job for good, and keep its record. Can change while the job runs.
                type: boolean
                default: false
                x-kubernetes-validations:
                - rule: self || !oldSelf
                  message: a cancelled job cannot be brought back
              ttlSecondsAfterFinished:
                description: Delete the job and its pods this long after it ends. Can change while the job runs.
                type: integer
                maximum: 2147483647
                minimum: 0
              framework:
                description: Whose environment variables the workers get.
                type: string
                default: JAX
                enum:
                - JAX
                - PyTorch
                - None
              ray:
                description: If present, start a Ray cluster on the gang and run the command once, as driver.
                type: object
                properties:
                  runtimeEnv:
                    description: The driver's Ray runtime environment.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
              agent:
                description: Enabled restarts workers inside their pods, and needs each worker to have a command.
                  Disabled recreates the pods at every restart.
                type: string
                default: Enabled
                enum:
                - Enabled
                - Disabled
              compile:
                description: Compile in one CPU pod, with the worker's image, variables and mounts, while the job
                  waits.
                type: object
                properties:
                  command:
                    description: What the compile pod runs. It sees SLICEWAY_MODE=compile. Without it there is no
                      such pod, and the workers fill cacheDir. Can change while the job runs, but not be added or
                      removed.
                    type: array
                    items:
                      type: string
                    maxItems: 10000
                    minItems: 1
                  cacheDir:
                    description: A folder that the compile pod and the workers share, for compiled programs.
                    type: string
                    maxLength: 1024
                    minLength: 1
                  resources:
                    description: The compile container's requests and limits, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  nodeSelector:
                    description: Where the compile pod may run.
                    type: object
                    maxProperties: 1000
                    additionalProperties:
                      type: string
                  timeout:
                    description: A compile that takes longer has failed.
                    type: string
                    default: 1h
                    maxLength: 40
                    x-kubernetes-validations:
                    - message: must be a duration longer than zero, such as 90s, 1h30m or 30d
                      rule: self.matches(r'^(?i:0|([0-9]+(\.[0-9]+)? *(ms|millisecond|milliseconds|s|sec|secs|second|seconds|m|min|mins|minute|minutes|h|hr|hrs|hour|hours|d|day|days|w|week|weeks)
                        *)+)$') && self.matches('[1-9]')
                  onFailure:
                    description: Fail the job, or Continue and let the workers compile.
                    type: string
                    default: Fail
                    enum:
                    - Fail
                    - Continue
                x-kubernetes-validations:
                - rule: has(self.command) || has(self.cacheDir)
                  message: set it, or cacheDir for a cache alone
                  fieldPath: .command
                  reason: FieldValueRequired
              checkpoint:
                description: Where the program saves, so that every rank resumes from the same committed step.
                type: object
                properties:
                  dir:
                    description: 'Where the program saves: a mounted folder, or a gs:// or s3:// URL. Required unless
                      memory is set.'
                    type: string
                    maxLength: 1024
                    minLength: 1
                  format:
                    description: How to tell that a checkpoint is committed. DCP is PyTorch's format.
                    type: string
                    default: Orbax
                    enum:
                    - Orbax
                    - DCP
                  committed:
                    description: 'For any other layout, and instead of format: the path under dir that exists once
                      a step is committed, such as step_{step}/done. A * matches any part of one name, as in epoch=*-step={step}.ckpt.'
                    type: string
                    maxLength: 1024
                    minLength: 1
                    x-kubernetes-validations:
                    - message: must contain {step}, as in step_{step}/done
                      rule: self.contains('{step}')
                  interval:
                    description: 'How often to ask for a save: a duration, or auto for Daly''s optimum. The program
                      must use the helper to obey it. If unset, the program decides.'
                    type: string
                    maxLength: 40
                    x-kubernetes-validations:
                    - message: must be auto or a duration longer than zero, such as 90s, 1h30m or 30d
                      rule: self == 'auto' || self.matches(r'^(?i:0|([0-9]+(\.[0-9]+)? *(ms|millisecond|milliseconds|s|sec|secs|second|seconds|m|min|mins|minute|minutes|h|hr|hrs|hour|hours|d|day|days|w|week|weeks)
                        *)+)$') && self.matches('[1-9]')
                  memory:
                    description: Keep checkpoints in a RAM volume, so that a restart can resume from the workers
                      that survive.
                    type: object
                    properties:
                      size:
                        description: The size of each worker's RAM volume, such as 20Gi. It counts as memory in
                          placement.
                        type: string
                        maxLength: 32
                        x-kubernetes-validations:
                        - message: must be a size from 1Mi to 1Pi, such as 512Mi or 20Gi
                          rule: self.matches('^[0-9]{1,16}([.][0-9]{1,6})?(k|[MGTP]|[KMGTP]i)?$') && quantity(self).compareTo(quantity('1Mi'))
                            >= 0 && quantity(self).compareTo(quantity('1Pi')) <= 0
                      interval:
                        description: 'How often to save to memory: a duration, or auto. If neither this nor steps
                          is set, it is auto.'
                        type: string
                        maxLength: 40
                        x-kubernetes-validations:
                        - message: must be auto or a duration longer than zero, such as 90s, 1h30m or 30d
                          rule: self == 'auto' || self.matches(r'^(?i:0|([0-9]+(\.[0-9]+)? *(ms|millisecond|milliseconds|s|sec|secs|second|seconds|m|min|mins|minute|minutes|h|hr|hrs|hour|hours|d|day|days|w|week|weeks)
                            *)+)$') && self.matches('[1-9]')
                      steps:
                        description: 'Instead of interval: save every this many steps.'
                        type: integer
                        maximum: 1000000000
                        minimum: 1
                      mode:
                        description: Overlapped copies the state while the next step runs, which can take device
                          memory. Blocking holds the next step until the copy is done.
                        type: string
                        default: Overlapped
                        enum:
                        - Overlapped
                        - Blocking
                    required:
                    - size
                    x-kubernetes-validations:
                    - rule: '!has(self.interval) || !has(self.steps)'
                      message: set interval or steps, not both
                x-kubernetes-validations:
                - rule: has(self.dir) || has(self.memory)
                  message: is required, unless memory is set
                  fieldPath: .dir
                - rule: has(self.dir) || !has(self.interval) && !has(self.committed)
                  message: is required with interval or committed
                  fieldPath: .dir
              progress:
                description: How to see progress in a program without the helper.
                type: object
                properties:
                  logPattern:
                    description: A Python regular expression for the workers' output; its one group is the step.
                    type: string
                    maxLength: 1024
                    minLength: 1
              logs:
                description: Keep the workers' output where it outlives their pods.
                type: object
                properties:
                  dir:
                    description: 'Where agents keep each attempt''s output, by rank: a mounted folder, or a gs://
                      or s3:// URL. Jobs may share it.'
                    type: string
                    maxLength: 1024
                    minLength: 1
                    x-kubernetes-validations:
                    - message: must be an absolute path, or a gs:// or s3:// URL
                      rule: self.matches('^(/|(gs|s3)://[^/])')
                  maxSize:
                    description: 'The most that is kept of one rank in one attempt: its beginning and its end.'
                    type: string
                    default: 100Mi
                    maxLength: 32
                    x-kubernetes-validations:
                    - message: must be a size from 1Mi to 1Pi, such as 512Mi or 20Gi
                      rule: self.matches('^[0-9]{1,16}([.][0-9]{1,6})?(k|[MGTP]|[KMGTP]i)?$') && quantity(self).compareTo(quantity('1Mi'))
                        >= 0 && quantity(self).compareTo(quantity('1Pi')) <= 0
                required:
                - dir
              recovery:
                description: What happens when an attempt fails. Can change while the job runs.
                type: object
                properties:
                  maxRestarts:
                    description: Restarts allowed for the job's own failures. Hardware faults, maintenance and preemption
                      do not count.
                    type: integer
                    default: 3
                    maximum: 1000000
                    minimum: 0
                  startTimeout:
                    description: The longest wait for the job's pods to be ready, image pulls included; and then,
                      where progress can be seen, for an attempt's first progress.
                    type: string
                    default: 30m
                    maxLength: 40
                    x-kubernetes-validations:
                    - message: must be a duration longer than zero, such as 90s, 1h30m or 30d
                      rule: self.matches(r'^(?i:0|([0-9]+(\.[0-9]+)? *(ms|millisecond|milliseconds|s|sec|secs|second|seconds|m|min|mins|minute|minutes|h|hr|hrs|hour|hours|d|day|days|w|week|weeks)
                        *)+)$') && self.matches('[1-9]')
                  hangTimeout:
                    description: The longest wait for further progress, where progress can be seen.
                    type: string
                    default: 10m
                    maxLength: 40
                    x-kubernetes-validations:
                    - message: must be a duration longer than zero, such as 90s, 1h30m or 30d
                      rule: self.matches(r'^(?i:0|([0-9]+(\.[0-9]+)? *(ms|millisecond|milliseconds|s|sec|secs|second|seconds|m|min|mins|minute|minutes|h|hr|hrs|hour|hours|d|day|days|w|week|weeks)
                        *)+)$') && self.matches('[1-9]')
                  rules:
                    description: What a worker's failure leads to. The first rule that matches wins.
                    type: array
                    items:
                      type: object
                      properties:
                        action:
                          description: Fail the job, Restart it, or restart it without using up maxRestarts.
                          type: string
                          enum:
                          - Fail
                          - Restart
                          - RestartUncounted
                        onExitCodes:
                          description: The exit codes to which the rule applies.
                          type: object
                          properties:
                            operator:
                              description: Whether the code must be among the values.
                              type: string
                              default: In
                              enum:
                              - In
                              - NotIn
                            values:
                              description: Exit codes. Death by a signal is 128 plus its number.
                              type: array
                              items:
                                type: integer
                                maximum: 255
                                minimum: 0
                              maxItems: 256
                              minItems: 1
                          required:
                          - values
                      required:
                      - action
                      - onExitCodes
                    maxItems: 32
                  standby:
                    description: Keep a process waiting for the next attempt, with its imports done, in workers
                      and on spare slices.
                    type: boolean
                default: {}
              template:
                description: The pod template for every host. Containers that request chips are the workers; if
                  none does, the first is, and its chips are filled in. Can change while the job runs.
                type: object
                x-kubernetes-preserve-unknown-fields: true
                required:
                - spec
            required:
            - accelerator
            - template
            description: What to run, on which accelerators, and how to keep it running.
            x-kubernetes-validations:
            - rule: '!has(self.minSlices) || self.minSlices <= self.slices'
              message: must not exceed slices
              fieldPath: .minSlices
            - rule: '!has(self.ray) || self.agent == ''Enabled'''
              message: 'ray needs agent: Enabled'
              fieldPath: .agent
            - rule: '!has(self.logs) || self.agent == ''Enabled'''
              message: 'logs needs agent: Enabled'
              fieldPath: .agent
            - rule: '!has(self.checkpoint) || !has(self.checkpoint.memory) || self.agent == ''Enabled'''
              message: 'checkpoint.memory needs agent: Enabled'
              fieldPath: .agent
            - rule: '!has(self.recovery) || !has(self.recovery.standby) || !self.recovery.standby || self.agent
                == ''Enabled'''
              message: 'recovery.standby needs agent: Enabled'
              fieldPath: .agent
            - rule: 'has(self.accelerator) ? has(oldSelf.accelerator) && self.accelerator == oldSelf.accelerator
                : !has(oldSelf.accelerator)'
              message: cannot be changed; submit a new job instead
              fieldPath: .accelerator
            - rule: 'has(self.within) ? has(oldSelf.within) && self.within == oldSelf.within : !has(oldSelf.within)'
              message: cannot be changed; submit a new job instead
              fieldPath: .within
            - rule: 'has(self.after) ? has(oldSelf.after) && self.after == oldSelf.after : !has(oldSelf.after)'
              message: cannot be changed; submit a new job instead
              fieldPath: .after
            - rule: 'has(self.framework) ? has(oldSelf.framework) && self.framework == oldSelf.framework : !has(oldSelf.framework)'
              message: cannot be changed; submit a new job instead
              fieldPath: .framework
            - rule: 'has(self.ray) ? has(oldSelf.ray) && self.ray == oldSelf.ray : !has(oldSelf.ray)'
              message: cannot be changed; submit a new job instead
              fieldPath: .ray
            - rule: 'has(self.agent) ? has(oldSelf.agent) && self.agent == oldSelf.agent : !has(oldSelf.agent)'
              message: cannot be changed; submit a new job instead
              fieldPath: .agent
            - rule: 'has(self.compile) ? has(oldSelf.compile) && (has(self.compile.cacheDir) ? has(oldSelf.compile.cacheDir)
                && self.compile.cacheDir == oldSelf.compile.cacheDir : !has(oldSelf.compile.cacheDir)) && (has(self.compile.resources)
                ? has(oldSelf.compile.resources) && self.compile.resources == oldSelf.compile.resources : !has(oldSelf.compile.resources))
                && (has(self.compile.nodeSelector) ? has(oldSelf.compile.nodeSelector) && self.compile.nodeSelector
                == oldSelf.compile.nodeSelector : !has(oldSelf.compile.nodeSelector)) && (has(self.compile.timeout)
                ? has(oldSelf.compile.timeout) && self.compile.timeout == oldSelf.compile.timeout : !has(oldSelf.compile.timeout))
                && (has(self.compile.onFailure) ? has(oldSelf.compile.onFailure) && self.compile.onFailure == oldSelf.compile.onFailure
                : !has(oldSelf.compile.onFailure)) && has(self.compile.command) == has(oldSelf.compile.command)
                : !has(oldSelf.compile)'
              message: cannot be changed; submit a new job instead
              fieldPath: .compile
            - rule: 'has(self.checkpoint) ? has(oldSelf.checkpoint) && self.checkpoint == oldSelf.checkpoint : !has(oldSelf.checkpoint)'
              message: cannot be changed; submit a new job instead
              fieldPath: .checkpoint
            - rule: 'has(self.progress) ? has(oldSelf.progress) && self.progress == oldSelf.progress : !has(oldSelf.progress)'
              message: cannot be changed; submit a new job instead
              fieldPath: .progress
            - rule: 'has(self.logs) ? has(oldSelf.logs) && self.logs == oldSelf.logs : !has(oldSelf.logs)'
              message: cannot be changed; submit a new job instead
              fieldPath: .logs
          status:
            type: object
            properties:
              phase:
                description: Compiling, Queued, Starting, Running, Recovering, Suspended, Succeeded, Failed or Cancelled.
                  The last three are final. More may be added.
                type: string
              reason:
                description: Why, in one CamelCase word. More may be added.
                type: string
              message:
                description: What the job is doing or waiting for, for people.
                type: string
              observedGeneration:
                description: The generation that this status reflects.
                type: integer
              slices:
                description: The slices that the job runs on now.
                type: integer
              attempt:
                description: The number of the latest attempt, from 1.
                type: integer
              revision:
                description: 'Which template is in force: 1, and one more for each edit of it that has applied.'
                type: integer
              restarts:
                description: Attempts ended by a fault; one that ends the job is no restart.
                type: integer
              countedRestarts:
                description: Restarts held against maxRestarts.
                type: integer
              preemptions:
                description: Times that the job was evicted for another.
                type: integer
              step:
                description: The latest step reported; absent where unknown.
                type: integer
              checkpointStep:
                description: The latest committed step; absent where unknown.
                type: integer
              resumeStep:
                description: The step that the latest attempt resumed from.
                type: integer
              resumeSource:
                description: 'Where the latest attempt resumed from: Memory or Storage; absent at a fresh start.'
                type: string
              memoryStep:
                description: The newest step that memory could give.
                type: integer
              goodput:
                description: Kept work at full size over the time since startedAt; absent where unknown.
                type: string
              seconds:
                description: The job's time by activity, such as productive or lost.
                type: object
                additionalProperties:
                  type: integer
              startedAt:
                description: When the job first got chips.
                type: string
                format: date-time
              finishedAt:
                description: When the job reached a final phase.
                type: string
                format: date-time
              expectedStart:
                description: When a waiting job should start, if that is known.
                type: string
                format: date-time
              blockedBy:
                description: Jobs that this one waits for, as namespace/name.
                type: array
                items:
                  type: string
                maxItems: 10
              firstFailure:
                description: The job's first failure.
                type: object
                properties:
                  attempt:
                    description: The attempt that it ended.
                    type: integer
                  rank:
                    description: The worker that failed first.
                    type: integer
                  host:
                    description: That worker's node.
                    type: string
                  exitCode:
                    description: The exit code that ended the attempt.
                    type: integer
                  output:
                    description: That worker's traceback, or the end of its output.
                    type: string
                  stacks:
                    description: Stack dumps after a hang, where they could be had.
                    type: string
                  message:
                    description: What happened, for people.
                    type: string
              lastFailure:
                description: The job's latest failure.
                type: object
                properties:
                  attempt:
                    description: The attempt that it ended.
                    type: integer
                  rank:
                    description: The worker that failed first.
                    type: integer
                  host:
                    description: That worker's node.
                    type: string
                  exitCode:
                    description: The exit code that ended the attempt.
                    type: integer
                  output:
                    description: That worker's traceback, or the end of its output.
                    type: string
                  stacks:
                    description: Stack dumps after a hang, where they could be had.
                    type: string
                  message:
                    description: What happened, for people.
                    type: string
              attempts:
                description: The latest attempts.
                type: array
                items:
                  type: object
                  properties:
                    number:
                      description: From 1; never reused.
                      type: integer
                    slices:
                      description: The slices that it ran on.
                      type: integer
                    startedAt:
                      description: When it started.
                      type: string
                      format: date-time
                    endedAt:
                      description: When it ended.
                      type: string
                      format: date-time
                    cause:
                      description: Why it ended, in one word.
                      type: string
                    message:
                      description: Why it ended, for people.
                      type: string
                    resumeStep:
                      description: The step that it resumed from.
                      type: integer
                    lostSeconds:
                      description: Work that it did and that was not saved.
                      type: integer
                    resumeSource:
                      description: Memory or Storage; absent at a fresh start.
                      type: string
                    lostSteps:
                      description: Steps that it made and that had to be made again.
                      type: integer
                  required:
                  - number
                maxItems: 10
              warnings:
                description: Problems that do not stop the job. Each is also a Warning Event when it first appears.
                type: array
                items:
                  type: object
                  properties:
                    reason:
                      description: What is wrong, in one CamelCase word. More may be added.
                      type: string
                    message:
                      description: What is wrong, for people.
                      type: string
                  required:
                  - reason
                maxItems: 16
              stragglers:
                description: Hosts that are persistently slower than their peers, the slowest first.
                type: array
                items:
                  type: object
                  properties:
                    host:
                      description: The slow node.
                      type: string
                    rank:
                      description: The slow worker on it.
                      type: integer
                    ratio:
                      description: Its own part of a step, over that of its peers.
                      type: number
                  required:
                  - host
                maxItems: 10
              conditions:
                description: For `kubectl wait`.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: Admitted, Running, Succeeded, Failed or Finished.
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: Why, in one CamelCase word.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    lastTransitionTime:
                      description: When its status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The generation that it was set for.
                      type: integer
                  required:
                  - type
                  - status
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              placement:
                description: The controller's own record. Its format is private.
                type: string
              revisionTemplate:
                description: The controller's copy of the template that is in force. Its format is private.
                type: string
            description: What the controller last reported.
