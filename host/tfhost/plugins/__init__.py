"""Finds, checks and loads plugins, and adapts their C tables to Python objects."""

from tfhost.plugins.discovery.record import Library
from tfhost.plugins.plugin_set import PluginSet

__all__ = ["Library", "PluginSet"]
