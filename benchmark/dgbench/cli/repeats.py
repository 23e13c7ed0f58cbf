"""Refuses a flag that takes one value and is given two. click would keep the last in silence."""

from collections.abc import Sequence

import click


def refuse_conflicts(
    name: str, command: click.Command, args: Sequence[str], parent: click.Context
) -> None:
    """Checks the arguments of a command, or of the subcommand that they name."""
    context = click.Context(command, parent, name)
    if isinstance(command, click.Group):
        if args and (subcommand := command.get_command(context, args[0])):
            refuse_conflicts(args[0], subcommand, args[1:], context)
        return
    options = [each for each in command.params if isinstance(each, click.Option)]
    collecting = click.Command(name, params=[_repeatable(each) for each in options])
    given = collecting.make_context(
        name, list(args), resilient_parsing=True, ignore_unknown_options=True
    ).params
    for option in options:
        typed = dict.fromkeys(given.get(option.name or "") or ())
        if option.multiple or len(typed) < 2:
            continue
        # Converted, since `--format CSV --format csv` is one value.
        if len({option.type_cast_value(context, each) for each in typed}) > 1:
            values = " and ".join(map(repr, typed))
            problem = f"{option.opts[0]} takes one value, but was given {values}"
            raise click.UsageError(problem, context)


def _repeatable(option: click.Option) -> click.Option:
    """An option that is spelt the same, and collects the text of every value."""
    spellings = [*option.opts, *option.secondary_opts]
    if option.is_flag or option.count:
        return click.Option(spellings, is_flag=True, expose_value=False)
    return click.Option([*spellings, option.name or ""], multiple=True, nargs=option.nargs)
