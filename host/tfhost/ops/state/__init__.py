"""Variables, tables, lists, files and control flow."""
