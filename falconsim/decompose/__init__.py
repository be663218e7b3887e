"""Cutting a run into sub-tasks, and deciding which of them must be executed and how far. See docs/exactness.md."""
