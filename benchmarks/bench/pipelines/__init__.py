"""Pipelines for the worker under test."""
