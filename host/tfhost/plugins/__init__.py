"""Finds, checks and loads plugins, and adapts their C tables to Python objects."""

from tfhost.plugins.plugin_set import PluginSet
from tfhost.plugins.record import Library

__all__ = ["Library", "PluginSet"]
