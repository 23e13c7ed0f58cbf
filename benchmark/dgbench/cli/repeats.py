"""Warns of a flag that takes one value and is given two. click keeps the last in silence.

It is not refused, since a script may rely on overriding an earlier flag.
"""

from collections.abc import Sequence

import click


def warn_of_conflicts(
    name: str, command: click.Command, args: Sequence[str], parent: click.Context
) -> None:
    """Checks the arguments of a command, or of the subcommand that they name."""
    context = click.Context(command, parent, name)
    if isinstance(command, click.Group):
        if args and (subcommand := command.get_command(context, args[0])):
            warn_of_conflicts(args[0], subcommand, args[1:], context)
        return
    options = [each for each in command.params if isinstance(each, click.Option)]
    collecting = click.Command(name, params=[_repeatable(each) for each in options])
    given = collecting.make_context(
        name, list(args), resilient_parsing=True, ignore_unknown_options=True
    ).params
    for option in options:
        typed = list(given.get(option.name or "") or ())
        if not option.multiple and len({str(each).casefold() for each in typed}) > 1:
            values = " and ".join(map(repr, typed))
            problem = f"{option.opts[0]} takes one value, but was given {values}"
            click.echo(f"Warning: {problem}. Only {typed[-1]!r} is used", err=True)


def _repeatable(option: click.Option) -> click.Option:
    """An option that is spelt the same, and collects the text of every value."""
    spellings = [*option.opts, *option.secondary_opts]
    if option.is_flag or option.count:
        return click.Option(spellings, is_flag=True, expose_value=False)
    return click.Option([*spellings, option.name or ""], multiple=True, nargs=option.nargs)
