"""The sidecars, tables and descriptions that go with released scans."""
