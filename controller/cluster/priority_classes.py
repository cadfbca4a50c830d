"""The cluster's PriorityClasses."""

from sliceway.kube.priority_classes import Priorities as Priorities
