"""What a plugin is written against. Import these names from `dgbench` itself."""
