"""The behaviour that every plugin should have, as rules that can be run on one."""
