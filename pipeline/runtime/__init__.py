"""Runs the stages as actors under a supervisor."""
