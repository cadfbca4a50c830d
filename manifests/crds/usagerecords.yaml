# Written by scripts/generate from the types in src/sliceway/api. Edit those, not this.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagerecords.sliceway.dev
spec:
  group: sliceway.dev
  scope: Cluster
  names:
    kind: UsageRecord
    listKind: UsageRecordList
    plural: usagerecords
    singular: usagerecord
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: The chip time that was used on one day. Read it with `sliceway usage`.
        required:
        - format
        - data
        properties:
          format:
            description: The version of the data's format.
            type: integer
            minimum: 1
          data:
            description: The controller's own record. Its format is private.
            type: string
