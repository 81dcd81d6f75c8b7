"""The rules for filesystems, and the sandbox that they work in."""
