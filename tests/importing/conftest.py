import pytest


@pytest.fixture
def bring_in(dgbench):
    def command(*flags, sweep="sweep", name="old", exits=0):
        return dgbench("import", "domainbed", sweep, "--name", name, *flags, exits=exits)

    return command
