"""Plugins in a child process, behind the interfaces that they have in this one.

A worker contains crashes and hangs. It is no sandbox: it runs with its parent's rights.
"""
