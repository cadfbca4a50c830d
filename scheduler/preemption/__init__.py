"""Choosing which workloads give up their chips, and evicting them."""
