"""The classes and functions that plugins use. Import these names from `dgbench` itself."""
