{{- /* Written by scripts/generate from manifests/. Edit those, not this. */}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.sliceway.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: sliceway.dev
  scope: Cluster
  names:
    kind: Queue
    listKind: QueueList
    plural: queues
    singular: queue
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Quota
      type: string
      jsonPath: .spec.quota
    - name: Used
      type: string
      jsonPath: .status.used
    - name: Running
      type: integer
      jsonPath: .status.running
    - name: Waiting
      type: integer
      jsonPath: .status.waiting
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A team's share of the fleet's chips.
        properties:
          spec:
            type: object
            properties:
              quota:
                description: 'Chips guaranteed, by family, such as v5e: 1024. Idle quota is lent to other queues,
                  and reclaimed by eviction.'
                type: object
                maxProperties: 64
                additionalProperties:
                  type: integer
                  maximum: 1000000000
                  minimum: 0
              limit:
                description: The most chips, borrowed ones included. A family that is not named has no limit.
                type: object
                maxProperties: 64
                additionalProperties:
                  type: integer
                  maximum: 1000000000
                  minimum: 0
              weight:
                description: The queue's share of the chips that are lent.
                type: number
                default: 1
                maximum: 1000000000
                minimum: 0
              namespaces:
                description: The namespaces whose jobs may use the queue; by default all.
                type: array
                items:
                  type: string
                  maxLength: 63
                  minLength: 1
                maxItems: 1000
              parent:
                description: Another Queue. Its children borrow from each other first, and its limit binds them
                  together.
                type: string
                maxLength: 253
                minLength: 1
              lendingLimit:
                description: The most of its idle quota that others may borrow. A family that is not named is all
                  lent.
                type: object
                maxProperties: 64
                additionalProperties:
                  type: integer
                  maximum: 1000000000
                  minimum: 0
            description: The queue's guarantee, its limit, and who may use it. Every field can change.
            default: {}
            x-kubernetes-validations:
            - rule: '!has(self.quota) || !has(self.limit) || self.quota.all(family, !(family in self.limit) || self.quota[family]
                <= self.limit[family])'
              message: must not exceed the limit for the same family
              fieldPath: .quota
          status:
            type: object
            properties:
              used:
                description: Chips that the queue's jobs hold, by family. A parent's figures include its children's.
                type: object
                additionalProperties:
                  type: integer
              borrowed:
                description: Of those, the chips beyond its quota.
                type: object
                additionalProperties:
                  type: integer
              running:
                description: Jobs that hold chips.
                type: integer
              waiting:
                description: Jobs that wait for chips.
                type: integer
              message:
                description: Why the spec is invalid, if it is. The queue then admits no jobs.
                type: string
              pastUse:
                description: 'With `fairShare`: its past borrowing.'
                type: array
                items:
                  description: What a queue has borrowed of one family.
                  type: object
                  properties:
                    family:
                      description: The family of accelerators.
                      type: string
                    chipSeconds:
                      description: Borrowed until `at`, with the older part faded by the half-life.
                      type: integer
                    chips:
                      description: Borrowed since then.
                      type: integer
                    at:
                      description: When it was last added up.
                      type: string
                      format: date-time
                    ownJobs:
                      description: 'For a parent: this counts only the jobs that name it.'
                      type: boolean
                  required:
                  - family
                  - chipSeconds
                  - chips
                  - at
            description: What the controller last reported.
