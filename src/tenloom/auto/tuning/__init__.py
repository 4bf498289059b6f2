"""Schedules found by measuring. docs/tuning.md describes the search and its log."""
