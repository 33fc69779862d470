"""Runs that can be left alone: their configuration, callbacks and distribution."""
