"""Schedules that nobody wrote: chosen by rule, or found by measuring."""
