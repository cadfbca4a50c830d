"""Serving pods: placing them with the core, binding them and evicting them."""
