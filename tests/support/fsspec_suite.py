"""fsspec's own test suite. Derive a `Test...` class, and give it `fs` and `fs_path` fixtures."""

from fsspec.tests import abstract


class FsspecSuite(
    abstract.AbstractFixtures,
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
):
    pass
