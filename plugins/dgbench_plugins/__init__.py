"""The built-in plugins. They use only the public names of `dgbench`, like anyone else's."""
